"""Counts false alarms on correct attention, over all kinds of data, masks, dtypes and kernels.

It exits with 1 if any check does not pass.
"""

import argparse
import itertools
import random
import sys
from collections import Counter, defaultdict
from typing import Literal

import torch
from attention_cases import DATA, DTYPES, VARIANTS, kernels_for, make_case

import matcheck

# Queries, keys, width and batch. Most rows come from the small shapes, which cost least.
SHAPES = [(64, 8, 8, 16), (48, 48, 16, 8), (96, 80, 32, 2), (24, 300, 64, 1), (4, 2000, 128, 1)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e7, help="of those that see a key")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--exhaustive", action="store_true", help="skip the f32 pass")
    arguments = parser.parse_args()
    depth: Literal["screen", "exhaustive"] = "exhaustive" if arguments.exhaustive else "screen"
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    random.seed(arguments.seed)
    mixes = list(itertools.product(DATA, VARIANTS, DTYPES, SHAPES))
    random.shuffle(mixes)

    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for kind, variant, dtype, (queries, keys, width, batch) in itertools.cycle(mixes):
        if sum(total["rows"] for total in totals.values()) >= arguments.rows:
            break
        case = VARIANTS[variant](make_case(kind, DTYPES[dtype], queries, keys, width, batch=batch))
        sees_key = (case.added(torch.float32) > -1e4).any(-1)
        rows = int(sees_key.expand(case.query.shape[:-1]).sum())
        for name, (kernel, arithmetic) in kernels_for(case).items():
            output = kernel(case)
            report = matcheck.verify(case.operation(), output, arithmetic=arithmetic, depth=depth)
            totals[dtype].update({"rows": rows, report.verdict: 1})
            if not report.ok:
                print(kind, variant, dtype, keys, name, *str(report).splitlines()[:2], sep=" | ")

    print("| dtype | Rows | Checks passed | Failed | Inconclusive |")
    for dtype, total in sorted(totals.items()):
        counts = [f"{total[key]:,}" for key in ("rows", "pass", "fail", "inconclusive")]
        print("", dtype, *counts, "", sep=" | ")
    return int(any(total["fail"] + total["inconclusive"] for total in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
