"""Times real models with and without a watch, and with sdcguard, on one thread.

Each way of checking runs in a fork of one loaded model. The forks take their steps in turn, so a
busy machine slows them alike. Checked and skipped steps each count with their median.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from statistics import median
from typing import Any

import pretrained
import torch
from sdcguard import SDCGuard  # type: ignore[import-untyped]
from sdcguard.serve import ServeGuard  # type: ignore[import-untyped]

import matcheck.torch

Step = Callable[[], object]
Timing = tuple[float, bool]
"""Seconds, and whether the step was checked."""
Checker = Callable[[Any, Step], Callable[[], Timing]]

# The first steps also prepare what only a run shows.
WARM_STEPS = 3
CONTEXT = 64
BUDGET = "overhead_budget=0.01"


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def unchecked(_: Any, step: Step) -> Callable[[], Timing]:
    return lambda: (seconds_of(step), False)


def watched(model: Any, step: Step, **options: Any) -> Callable[[], Timing]:
    watch = matcheck.torch.watch(model, quiet=True, **options).__enter__()
    checks = [0]

    def timed() -> Timing:
        seconds = seconds_of(step)
        assert watch.ok, watch
        checks.append(watch.counters["lm_head"].checked)
        return seconds, checks[-1] > checks[-2]

    return timed


def serve_guard(model: Any, step: Step, share: float) -> Callable[[], Timing]:
    guard = ServeGuard().attach(model, share=share)
    return lambda: (seconds_of(lambda: (step(), guard.poll())), True)


def training_guard(model: Any, step: Step, every: int) -> Callable[[], Timing]:
    guard, numbers = SDCGuard(every=every).protect(model), count()

    def timed() -> Timing:
        number = next(numbers)
        return seconds_of(guard.on_step(number)(step)), number % every == 0

    return timed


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


def serve(checker: Checker, run: pretrained.Run, pipe: Connection) -> None:
    timed = checker(*run)
    while pipe.recv():
        pipe.send(timed())


def compare(title: str, run: pretrained.Run, checkers: dict[str, Checker], steps: int) -> None:
    forking = multiprocessing.get_context("fork")
    pipes = {}
    for name, checker in {"unchecked": unchecked, **checkers}.items():
        pipes[name], theirs = forking.Pipe()
        forking.Process(target=serve, args=(checker, run, theirs), daemon=True).start()
    timings: dict[str, list[Timing]] = {name: [] for name in pipes}
    for _ in range(WARM_STEPS + steps):
        for name, pipe in pipes.items():
            pipe.send(True)
            timings[name].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    plain = [seconds for seconds, _ in timings.pop("unchecked")[WARM_STEPS:]]
    print(f"{title}: {1000 * median(plain):.0f} ms a step")
    for name, own in timings.items():
        ratios: dict[bool, list[float]] = {}
        for (seconds, is_checked), reference in zip(own[WARM_STEPS:], plain, strict=True):
            ratios.setdefault(is_checked, []).append(seconds / reference)
        slowdown = sum(median(x) * len(x) for x in ratios.values()) / steps - 1
        print(f"  {name}: {slowdown:+.1%}, {len(ratios.get(True, ()))} of {steps} steps checked")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["f32", "bf16", "train-f32", "train-bf16"])
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--steps", type=int, default=40, help="of training")
    parser.add_argument("--no-rival", action="store_true")
    flags = parser.parse_args()
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # Cores can differ by a tenth.
    for part in flags.parts:
        checkers: dict[str, Checker]
        dtype = torch.float32 if part.endswith("f32") else torch.bfloat16
        if part.startswith("train"):
            checkers = {
                "rate=0.05": partial(watched, rate=0.05),
                "sdcguard, every=20": partial(training_guard, every=20),
            }
            title, run, steps = f"GPT-2, {part}", pretrained.gpt2_training(dtype), flags.steps
        else:
            checkers = {
                "every call": watched,
                "rate=0.01": partial(watched, rate=0.01),
                BUDGET: watched,
                "sdcguard, every layer": partial(serve_guard, share=1),
                "sdcguard, share=0.01": partial(serve_guard, share=0.01),
            }
            run = decoding(dtype)
            title, steps = f"SmolLM2 decoding in {part}", flags.tokens
        wanted = {
            name: x for name, x in checkers.items() if not flags.no_rival or "sdc" not in name
        }
        if BUDGET in wanted:
            # Its clock also runs during the other forks' steps.
            wanted[BUDGET] = partial(watched, overhead_budget=0.01 / (len(wanted) + 1))
        compare(title, run, wanted, steps)


if __name__ == "__main__":
    main()
