"""Generates text with real models under a watch.

Prints false alarms, and how often a flipped output bit is caught. It exits with 1 on
a false failure, on changed text, or if more than 0.1% of the checks are inconclusive.
"""

import argparse
import json
import random
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import transformers

import matcheck
import matcheck.torch

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
DTYPES = {"f32": (torch.float32, torch.int32, 32), "bf16": (torch.bfloat16, torch.int16, 16)}
PROMPTS = (
    "The harbour was empty that morning, and",
    "def parse(line):\n    fields = line.split(",
    "To multiply two matrices by hand, first",
    "1, 1, 2, 3, 5, 8, 13,",
    "Der Zug nach Basel hatte eine Stunde",
    "aaaa aaaa aaaa aaaa aaaa aaaa",
    "Q: Why is the sky blue?\nA:",
    "The committee met on Tuesday to discuss the budget, the roof and the missing minutes. " * 3,
)
MOST_INCONCLUSIVE = 0.001


class Generator:
    def __init__(self, name: str, dtype: torch.dtype, tokens: int) -> None:
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
        self.model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        self.tokens = tokens

    def generate(self, turn: int) -> list[int]:
        prompt = self.tokenizer(PROMPTS[turn % len(PROMPTS)], return_tensors="pt")
        torch.manual_seed(turn)
        tokens = self.model.generate(
            **prompt,
            do_sample=True,
            min_new_tokens=self.tokens,
            max_new_tokens=self.tokens,
            pad_token_id=self.tokenizer.eos_token_id,
        )
        return list(tokens[0].tolist())


def measure_alarms(generator: Generator, checks: int) -> dict[str, Any]:
    watch = matcheck.torch.watch(generator.model, quiet=True)
    turn, is_same = 0, True
    while sum(layer.checked + layer.errors for layer in watch.counters.values()) < checks:
        plain = generator.generate(turn)
        with watch:
            is_same &= generator.generate(turn) == plain
        turn += 1
    for failure in watch.failures[:3]:
        print(failure.layer, failure.report, file=sys.stderr)
    totals = {
        key: sum(getattr(layer, key) for layer in watch.counters.values())
        for key in ("checked", "failed", "inconclusive", "errors")
    }
    return totals | {"same_text": is_same}


def record_calls(generator: Generator, texts: int) -> list[tuple[Any, torch.Tensor, torch.Tensor]]:
    """The module, input and output of each layer's calls."""
    calls: list[tuple[Any, torch.Tensor, torch.Tensor]] = []
    layers = [x for x in generator.model.modules() if type(x).__name__ in ("Linear", "Conv1D")]
    hooks = [
        layer.register_forward_hook(lambda m, x, y: calls.append((m, x[0].clone(), y.clone())))
        for layer in layers
    ]
    for turn in range(texts):
        generator.generate(turn)
    for hook in hooks:
        hook.remove()
    return calls


def measure_detection(generator: Generator, dtype: str, texts: int, flips: int) -> dict[str, Any]:
    _, integers, bits = DTYPES[dtype]
    calls = record_calls(generator, texts)
    weights = {
        module: matcheck.prepare_linear(
            module.weight if isinstance(module, torch.nn.Linear) else module.weight.T,
            bias=module.bias,
        )
        for module in dict.fromkeys(module for module, _, _ in calls)
    }
    correct = [matcheck.verify(matcheck.linear(x, weights[m], m.bias), y) for m, x, y in calls]
    choices = random.Random(1)
    caught: Counter[int] = Counter()
    for bit in range(bits):
        mask = torch.tensor(1 << bit).to(integers)
        for module, x, y in choices.choices(calls, k=flips):
            element = y.view(integers).view(-1)[choices.randrange(y.numel())]
            element ^= mask
            report = matcheck.verify(matcheck.linear(x, weights[module], module.bias), y)
            caught[bit] += report.verdict == "fail"
            element ^= mask
    return {
        "rows": sum(y.numel() // y.shape[-1] for _, _, y in calls),
        "suspect_rows": sum(report.suspect_rows for report in correct),
        "caught_percent_by_bit": [100 * caught[bit] / flips for bit in range(bits)],
    }


def is_acceptable(result: dict[str, Any]) -> bool:
    is_clean = result["same_text"] and result["failed"] == result["errors"] == 0
    return bool(is_clean and result["inconclusive"] < MOST_INCONCLUSIVE * result["checked"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--checks", type=int, default=27_000, help="for each model and dtype")
    parser.add_argument("--tokens", type=int, default=32, help="in each text")
    parser.add_argument("--texts", type=int, default=4, help="in which to count suspects")
    parser.add_argument("--flips", type=int, default=100, help="of each bit")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    flags = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    results = []
    for name in flags.models:
        for dtype, (floats, _, _) in DTYPES.items():
            generator = Generator(name, floats, flags.tokens)
            result = {"model": name, "dtype": dtype} | measure_alarms(generator, flags.checks)
            results.append(result | measure_detection(generator, dtype, flags.texts, flags.flips))
            print(json.dumps(results[-1]), flush=True)
    if flags.json is not None:
        flags.json.write_text(json.dumps(results, indent=1) + "\n")
    return 0 if all(map(is_acceptable, results)) else 1


if __name__ == "__main__":
    sys.exit(main())
