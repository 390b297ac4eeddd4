"""Times real models with and without a watch, and with sdcguard, on one thread.

Short blocks of steps with and without a checker alternate, so that a busy machine slows both alike.
Checked and skipped steps each count with their median ratio. Attaching a checker is not timed.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from statistics import median
from typing import Any

import pretrained
import torch
from sdcguard import SDCGuard  # type: ignore[import-untyped]
from sdcguard.serve import ServeGuard  # type: ignore[import-untyped]

import matcheck.torch

CheckedStep = Callable[[], bool]
"""Takes a step, and says whether it was checked."""
Checker = Callable[[], AbstractContextManager[CheckedStep]]

CONTEXT = 64


def watched(model: Any, step: Callable[[], object], **options: Any) -> Checker:
    watch = matcheck.torch.watch(model, quiet=True, **options)
    spent = [0.0]

    def checked_step() -> bool:
        step()
        spent.append(watch._watcher.seconds)
        # Reading the counters would take longer than a skipped step's whole cost.
        return spent[-1] - spent[-2] > (0.05 if model.training else 0)

    @contextmanager
    def block() -> Iterator[CheckedStep]:
        with watch:
            if model.training:
                watch.forget_weights()  # As after the optimiser's step.
            spent.append(watch._watcher.seconds)
            yield checked_step
        assert watch.ok, watch

    return block


def serve_guard(model: Any, step: Callable[[], object], share: float) -> Checker:
    @contextmanager
    def block() -> Iterator[CheckedStep]:
        guard = ServeGuard().attach(model, share=share)
        yield lambda: bool((step(), guard.poll()))
        guard.detach()

    return block


def training_guard(model: Any, step: Callable[[], object], every: int) -> Checker:
    guard, numbers = SDCGuard(every=every), count()

    def checked_step() -> bool:
        with guard.on_step(next(numbers)) as is_checked:
            step()
        return bool(is_checked)

    @contextmanager
    def block() -> Iterator[CheckedStep]:
        guard.protect(model)
        yield checked_step
        guard.unprotect()

    return block


def decoding(dtype: torch.dtype) -> pretrained.Run:
    model, _ = pretrained.smollm2(dtype)
    ids = pretrained.tokens(pretrained.SMOLLM2, CONTEXT + 1)
    with torch.no_grad():
        cache = model(ids[:, :-1]).past_key_values

    @torch.no_grad()
    def step() -> None:
        model(ids[:, -1:], past_key_values=cache)
        cache.crop(-1)

    return model, step


def timed(step: Callable[[], object], warm: int, steps: int) -> list[tuple[float, bool]]:
    timings = []
    for _ in range(warm + steps):
        start = time.perf_counter()
        is_checked = bool(step())
        timings.append((time.perf_counter() - start, is_checked))
    return timings[warm:]


def slowdown(step: Callable[[], object], checker: Checker, warm: int, size: int, steps: int) -> str:
    """A block has `warm` steps that do not count, and `size` that do."""
    ratios: dict[bool, list[float]] = {False: [], True: []}
    before = timed(step, 1, size)
    for _ in range(steps // size):
        with checker() as checked_step:
            block = timed(checked_step, warm, size)
        after = timed(step, min(warm, 1), size)
        plain = median(seconds for seconds, _ in before + after)
        for seconds, is_checked in block:
            ratios[is_checked].append(seconds / plain)
        before = after
    total = sum(median(x) * len(x) for x in ratios.values() if x) / steps - 1
    checked = f"{len(ratios[True])} of {steps} steps checked"
    return f"{total:+.1%}; {checked}" + (
        f", at {median(x) - 1:+.0%}" if (x := ratios[True]) else ""
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["f32", "bf16", "train-f32", "train-bf16"])
    parser.add_argument("--tokens", type=int, default=120, help="a multiple of 4")
    parser.add_argument("--steps", type=int, default=20, help="of training")
    parser.add_argument("--only", default="", help="a part of the checkers' names")
    flags = parser.parse_args()
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Cores can differ by a tenth.
    for part in flags.parts:
        dtype = torch.float32 if part.endswith("f32") else torch.bfloat16
        if part.startswith("train"):
            run, blocks = pretrained.gpt2_training(dtype), (0, 1, flags.steps)
            checkers = {
                "watch, rate=0.05": watched(*run, rate=0.05),
                "sdcguard, every=20": training_guard(*run, every=20),
            }
        else:
            # The first step in a watch shows it which layer each product belongs to.
            run, blocks = decoding(dtype), (2, 4, flags.tokens)
            checkers = {
                "watch, every call": watched(*run),
                "watch, rate=0.01": watched(*run, rate=0.01),
                "watch, overhead_budget=0.01": watched(*run, overhead_budget=0.01),
                "sdcguard, every layer": serve_guard(*run, share=1),
                "sdcguard, share=0.01": serve_guard(*run, share=0.01),
            }
        for name, checker in checkers.items():
            if flags.only in name:
                print(f"{part}, {name}: {slowdown(run[1], checker, *blocks)}", flush=True)


if __name__ == "__main__":
    main()
