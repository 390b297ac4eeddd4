"""Counts false alarms on correct convolutions, over all kinds of data and dtypes.

A row is one output pixel of one group. Anything but a pass is an alarm.
"""

import argparse
import random
import sys
from collections import Counter, defaultdict
from dataclasses import replace

import torch
from convolution_cases import (
    DATA,
    Case,
    by_nnpack,
    by_rounded_taps,
    by_winograd,
    make_case,
    random_case,
)

import matcheck as mc
from matcheck.torch import convolution_arithmetic

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def draw(rng: random.Random, data: str) -> tuple[str, Case, torch.Tensor, str | None]:
    """The kernel's name, a case, its output and the arithmetic to declare."""
    choice = rng.random()
    if choice < 0.75:
        case = random_case(rng, rng.choice(FLOATS), data, rng.choice((100, 400, 1000)))
        arithmetic = convolution_arithmetic(case.operation())
        return f"PyTorch, {arithmetic or 'ieee'}", case, case.run(), arithmetic
    inputs, side = rng.choice((1, 3, 16, 64)), rng.randrange(12, 48)
    dtype = rng.choice(FLOATS[2:]) if choice < 0.8 else torch.float32
    shapes = (2, inputs, side, side), (rng.choice((2, 24)), inputs, 3, 3)
    case = make_case(*shapes, dtype, data, rng.random() < 0.5, padding=rng.randrange(2))
    if choice < 0.8:
        return "model of rounded taps", case, by_rounded_taps(case), "rounded_taps"
    if data == "huge":
        # The transforms need room too.
        case = replace(case, x=case.x * 1e-3, bias=None if case.bias is None else case.bias * 1e-3)
    if choice < 0.85 and torch._nnpack_available():
        return "NNPACK", case, by_nnpack(case), "winograd+flush_to_zero"
    tile = rng.choice((2, 4, 6))
    return f"model of F({tile}, 3)", case, by_winograd(case, tile), "winograd"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    rng = random.Random(arguments.seed)

    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    while counts["all"]["rows"] < arguments.rows:
        data = rng.choice(DATA)
        kernel, case, output, arithmetic = draw(rng, data)
        report = mc.verify(
            case.operation(case.prepare() if rng.random() < 0.5 else None),
            output,
            arithmetic=arithmetic,
            depth="exhaustive" if rng.random() < 0.05 else "screen",
            seed=rng.getrandbits(32),
        )
        if not report:
            print(kernel, data, case.x.shape, case.weight.shape, case.options, report, flush=True)
        rows = output.numel() // output.shape[1] * case.options.get("groups", 1)
        for key in ("all", f"by {kernel}", f"on {data} data"):
            counts[key].update(checks=1, rows=rows, suspects=report.suspect_rows, alarms=not report)

    print(f"{'':32}{'checks':>8}{'rows':>12}{'suspects':>10}{'alarms':>8}")
    for key, x in sorted(counts.items()):
        share = x["suspects"] / x["rows"]
        print(f"{key:32}{x['checks']:8}{x['rows']:12,}{share:10.2%}{x['alarms']:8}")
    sys.exit(counts["all"]["alarms"] > 0)


if __name__ == "__main__":
    main()
