import re
from pathlib import Path

import pytest

# How each example's output starts.
OUTPUTS = {
    "../README.md": [""],
    "attention.md": ["pass: attention"],
    "convolution.md": ["pass: convolution"],
    "python.md": ["fail: mm", "pass: sweep", "fail: mm", "pass: mm"],
    "watch.md": ["matcheck: ok, coverage 100.0%, 5 of 5 calls checked"],
}


@pytest.mark.parametrize("page", OUTPUTS)
def test_examples_run_and_print_their_results(page, capsys):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for example, start in zip(examples, OUTPUTS[page], strict=True):
        exec(example, {})
        assert capsys.readouterr().out.startswith(start)
