"""Checks attention kernels on the queries, keys and values of every layer of real models.

It exits with 1 if any check does not pass.
"""

import argparse
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from attention_cases import DTYPES, KERNELS, Case, Kernel
from attention_ggml import Ggml

import matcheck

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROSE = (Path(__file__).parents[2] / "LICENSE").read_text()
PROSE_TOKENS = 384
# Ordinary text, and one token over and over, which makes scores tie.
TEXTS = ((" ".join(PROSE.split()), PROSE_TOKENS), ("aaaa" * 1000, 128))
DECODED_ROWS = 8


def activations(name: str) -> list[Case]:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    model: Any = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    functional = torch.nn.functional
    attend = functional.scaled_dot_product_attention
    with mock.patch.object(functional, attend.__name__, wraps=attend) as spy, torch.no_grad():
        for text, tokens in TEXTS:
            model(**tokenizer(text, return_tensors="pt", truncation=True, max_length=tokens))
    return [
        replace(Case(*call.args[:3]), is_causal=True, scale=call.kwargs["scale"])
        for call in spy.call_args_list
    ]


def trials(case: Case, ggml: Ggml | None) -> Iterator[tuple[str, Case, Kernel, str]]:
    """A name, the inputs, the kernel and its arithmetic."""
    for dtype in ("f32", "f16", "bf16"):
        q, k, v = (x.to(DTYPES[dtype]) for x in (case.query, case.key, case.value))
        for name in ("PyTorch flash", "PyTorch math", "tiled", "eager"):
            yield f"{name}, {dtype}", replace(case, query=q, key=k, value=v), *KERNELS[name]
    if ggml is None:
        return
    prompt = replace(case, key=case.key.half(), value=case.value.half())
    yield "ggml, a prompt", prompt, ggml.attend, "ieee"
    # For a few queries ggml sums the values in f16.
    step = replace(prompt, query=case.query[..., -DECODED_ROWS:, :], causal_align="bottom_right")
    yield "ggml, decoding", step, ggml.attend, "fp16_accumulate"


def catches_hidden_key(case: Case, kernel: Kernel, arithmetic: str) -> bool:
    """Whether the check fails if the kernel overlooks the key before the last."""
    keys = case.key.shape[-2]
    output = kernel(replace(case, attn_mask=torch.arange(keys) != keys - 2))
    report = matcheck.verify(case.operation(), output, arithmetic=arithmetic, max_findings=1)
    return report.verdict == "fail"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ggml", type=Path, help="the folder of libggml-cpu.so")
    folder = parser.parse_args().ggml
    ggml = None if folder is None else Ggml(folder)
    torch.set_num_threads(1)
    reports: dict[str, list[matcheck.Report]] = defaultdict(list)
    caught: Counter[str] = Counter()
    for model in MODELS:
        for layer, activation in enumerate(activations(model)):
            for name, case, kernel, arithmetic in trials(activation, ggml):
                report = matcheck.verify(case.operation(), kernel(case), arithmetic=arithmetic)
                reports[name].append(report)
                # Among equal tokens, a hidden key may change nothing.
                if case.key.shape[-2] == PROSE_TOKENS:
                    caught[name] += catches_hidden_key(case, kernel, arithmetic)
                if not report.ok:
                    print(model, layer, name, *str(report).splitlines()[:2], file=sys.stderr)
    print("| Kernel | Passed | Suspect rows | Median limit / rms | Hidden key caught |")
    for name, group in reports.items():
        limit = statistics.median(x.detectable_error / x.output_rms for x in group)
        passed = f"{sum(x.ok for x in group)} of {len(group)}"
        suspects = sum(x.suspect_rows for x in group)
        print("", name, passed, suspects, f"{limit:.2g}", caught[name], "", sep=" | ")
    return int(not all(x.ok for group in reports.values() for x in group))


if __name__ == "__main__":
    sys.exit(main())
