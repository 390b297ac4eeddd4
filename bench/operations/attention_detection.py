"""Plants bugs in attention, and counts how often matcheck and `assert_close` each object.

`torch.testing.assert_close` runs at its defaults, against the exact result rounded to the dtype.
"""

import torch
from attention_cases import BUGS, DTYPES, KERNELS, Case, Kernel, exact, make_case
from rival import is_close

import matcheck

TRIALS = 10
QUERIES, WIDTH = 16, 64
COLUMNS = [(dtype, keys) for dtype in ("f32", "f16", "bf16") for keys in (128, 2048)]


def objections(case: Case, kernel: Kernel) -> tuple[bool, bool]:
    output = kernel(case)
    fails = matcheck.verify(case.operation(), output, max_findings=1).verdict == "fail"
    return fails, not is_close(output, exact(case))


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(1)
    causal = BUGS["no rescaling"][0]
    rows = {f"none: {name}": (causal, KERNELS[name][0]) for name in ("PyTorch flash", "tiled")}
    print("| Bug", *(f"{dtype}, {keys}" for dtype, keys in COLUMNS), "", sep=" | ")
    for name, (ask, kernel) in (rows | BUGS).items():
        cells = []
        for dtype, keys in COLUMNS:
            cases = (
                make_case("normal", DTYPES[dtype], QUERIES, keys, WIDTH) for _ in range(TRIALS)
            )
            ours, theirs = zip(*(objections(ask(case), kernel) for case in cases), strict=True)
            cells.append(f"{sum(ours)} / {sum(theirs)}")
        print("", name, *cells, "", sep=" | ")


if __name__ == "__main__":
    main()
