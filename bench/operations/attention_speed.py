"""Times the check of attention beside PyTorch's f32 kernel, on one thread and in one run."""

import argparse
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

import torch
from attention_cases import DTYPES, KERNELS, Case, make_case

import matcheck

FLASH = KERNELS["PyTorch flash"][0]


def best_seconds(*calls: Callable[[], object], rounds: int = 4) -> list[float]:
    """The calls take turns, so that each finds the caches as the others left them."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def passes(case: Case, output: torch.Tensor, row_share: float = 1, exact: bool = False) -> None:
    depth: Literal["screen", "exhaustive"] = "exhaustive" if exact else "screen"
    assert matcheck.verify(case.operation(), output, row_share=row_share, depth=depth).ok


def print_row(name: str, case: Case, dtype: str = "f32") -> None:
    q, k, v = (x.to(DTYPES[dtype]) for x in (case.query, case.key, case.value))
    narrow = replace(case, query=q, key=k, value=v)
    check = partial(passes, narrow, FLASH(narrow))
    kernel, share, full, exact = best_seconds(
        partial(FLASH, case), partial(check, 1 / 256), check, partial(check, 1 / 256, True)
    )
    times = [f"{1e3 * kernel:.0f} ms", f"{full / kernel:.1f} x", f"{share / kernel:.1%}"]
    print("", name, dtype, *times, f"{exact / kernel:.0%}", "", sep=" | ")


def scaling_case(keys: int) -> Case:
    return make_case("normal", torch.float32, 256, keys, 64, heads=(4, 4))


def print_memory(keys: int) -> None:
    """What the check adds to the resident set, once the kernel has run."""

    def resident_kib() -> int:
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * resource.getpagesize() // 1024

    case = scaling_case(keys)
    output = FLASH(case)
    output[0, 0, 0, 0] += 1  # Only a row that is recomputed exactly uses all of the memory.
    before = resident_kib()
    assert matcheck.verify(case.operation(), output).finding_count == 1
    print(resident_kib() - before)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-at", type=int, help="print only the KiB at this many keys")
    keys = parser.parse_args().memory_at
    torch.set_num_threads(1)
    torch.manual_seed(1)
    if keys is not None:
        return print_memory(keys)
    print("| 2,048 queries and keys | dtype | PyTorch f32 | In full | 1/256 | 1/256, exact |")
    for width in (64, 128):
        case = make_case("normal", torch.float32, 2048, 2048, width, heads=(8, 8))
        print_row(f"width {width}", case)
        print_row(f"width {width}, causal", replace(case, is_causal=True))
        print_row(f"width {width}, causal", replace(case, is_causal=True), "bf16")
    print("| Keys | PyTorch f32 | In full | Memory |")
    for keys in (2048, 20480):
        case = scaling_case(keys)
        seconds = best_seconds(partial(FLASH, case), partial(passes, case, FLASH(case)))
        kib = int(subprocess.check_output([sys.executable, __file__, f"--memory-at={keys}"]))
        print("", keys, *(f"{1e3 * x:.1f} ms" for x in seconds), f"{kib} KiB", "", sep=" | ")
    return None


if __name__ == "__main__":
    main()
