"""Checks attention kernels on the queries, keys and values of every layer of real models.

It exits with 1 if any check does not pass.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from attention_cases import DTYPES, KERNELS, Case
from attention_ggml import Ggml

import matcheck

MODELS = ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")
PROSE = (Path(__file__).parents[2] / "LICENSE").read_text()
# Ordinary text, and one token over and over, which makes scores tie.
TEXTS = ((" ".join(PROSE.split()), 384), ("aaaa" * 1000, 128))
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
        Case(*call.args[:3], is_causal=True, scale=call.kwargs["scale"])
        for call in spy.call_args_list
    ]


def reports(case: Case, ggml: Ggml | None) -> Iterator[tuple[str, str, matcheck.Report]]:
    for dtype in ("f32", "f16", "bf16"):
        q, k, v = (x.to(DTYPES[dtype]) for x in (case.query, case.key, case.value))
        cast = replace(case, query=q, key=k, value=v)
        for name, (kernel, arithmetic) in KERNELS.items():
            yield name, dtype, matcheck.verify(cast.operation(), kernel(cast), arithmetic=arithmetic)
    if ggml is None:
        return
    prompt = replace(case, key=case.key.half(), value=case.value.half())
    yield "ggml, a prompt", "f32, f16", matcheck.verify(prompt.operation(), ggml.attend(prompt))
    # For a few queries ggml sums the values in f16.
    step = replace(prompt, query=case.query[..., -DECODED_ROWS:, :], causal_align="bottom_right")
    report = matcheck.verify(step.operation(), ggml.attend(step), arithmetic="fp16_accumulate")
    yield "ggml, decoding", "f32, f16", report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ggml", type=Path, help="the folder of libggml-cpu.so")
    folder = parser.parse_args().ggml
    ggml = None if folder is None else Ggml(folder)
    torch.set_num_threads(1)
    has_alarm = False
    print("| Model | Kernel | dtype | Passed | Least margin | Suspect rows | Median limit / rms |")
    for model in MODELS:
        found: dict[tuple[str, str], list[matcheck.Report]] = defaultdict(list)
        for layer, case in enumerate(activations(model)):
            for kernel, dtype, report in reports(case, ggml):
                found[kernel, dtype].append(report)
                if not report.ok:
                    has_alarm = True
                    print(model, layer, kernel, dtype, *str(report).splitlines()[:2], file=sys.stderr)
        for (kernel, dtype), group in found.items():
            limit = statistics.median(x.detectable_error / x.output_rms for x in group)
            passed = f"{sum(x.ok for x in group)} of {len(group)}"
            margin = f"{min(x.margin for x in group):.0%}"
            suspects = sum(x.suspect_rows for x in group)
            print("", model, kernel, dtype, passed, margin, suspects, f"{limit:.2g}", "", sep=" | ")
    return int(has_alarm)


if __name__ == "__main__":
    sys.exit(main())
