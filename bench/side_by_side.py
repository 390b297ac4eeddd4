"""Shows the same results of a linear layer to four checkers, and prints how many each rejects.

The results are PyTorch's, and every checker has its default settings. Faults are transient, which
is the only kind that torch_npu's rule can confirm.
"""

import random
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from sdcguard import check_matmul  # type: ignore[import-untyped]
from torch import Tensor

import matcheck

ROWS, WIDTH, PRODUCTS = 32, 4096, 100


def add_to_one(size: float, c: Tensor) -> None:
    c[random.randrange(ROWS), random.randrange(WIDTH)] += size * c.float().square().mean().sqrt()


def swap_columns(c: Tensor) -> None:
    pair = random.sample(range(WIDTH), 2)
    c[:, pair] = c[:, pair[::-1]]


FAULTS: dict[str, Callable[[Tensor], None]] = {
    "none": lambda _: None,
    **{f"one element, {x} rms": partial(add_to_one, x) for x in (0.002, 0.1, 0.35, 1, 10)},
    "one NaN": partial(add_to_one, torch.nan),
    "two columns swapped": swap_columns,
}


def is_close(c: Tensor, reference: Tensor) -> bool:
    try:
        torch.testing.assert_close(c, reference)
    except AssertionError:
        return False
    return True


def count_rejections(dtype: torch.dtype) -> Counter[tuple[str, str]]:
    weight = (torch.randn(WIDTH, WIDTH) / WIDTH**0.5).to(dtype)
    prepared, wide = matcheck.prepare_linear(weight), weight.double()
    rejected: Counter[tuple[str, str]] = Counter()
    for _ in range(PRODUCTS):
        x = torch.randn(ROWS, WIDTH).to(dtype)
        right, reference = x @ weight.T, (x.double() @ wide.T).to(dtype)
        for fault, plant in FAULTS.items():
            plant(c := right.clone())
            guarded = check_matmul(x, weight.T, c)
            # Our form of the rule is inconclusive on a NaN, which the original passes.
            npu_rule = matcheck.torch_npu_checksum(x, weight.T, c, right.clone)
            for checker, rejects in (
                ("matcheck", not matcheck.verify(matcheck.linear(x, prepared), c)),
                ("sdcguard", guarded is not None and not guarded.ok),
                ("torch_npu", npu_rule.verdict == "fail"),
                ("assert_close", not is_close(c, reference)),
            ):
                rejected[fault, checker] += rejects
    return rejected


def main() -> None:
    random.seed(1)
    torch.manual_seed(1)
    for dtype in (torch.float32, torch.bfloat16):
        print(f"Rejected of {PRODUCTS} in {dtype}:")
        counts = count_rejections(dtype).items()
        for fault in FAULTS:
            print(f"  {fault}:", ", ".join(f"{who} {n}" for (x, who), n in counts if x == fault))


if __name__ == "__main__":
    main()
