"""Plants one fault in a run of a real model, and prints how often a watch and sdcguard find it.

A fault changes one random element of the result of one random operator, by a multiple of that
result's rms. The models keep their first layers and words only, to save time.
"""

import argparse
import random
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pretrained
import torch
from sdcguard import SDCGuard  # type: ignore[import-untyped]
from torch.utils._python_dispatch import TorchDispatchMode

import matcheck.torch

SIZES = (0.01, 0.1, 1, 10)
SMOLLM2 = partial(pretrained.smollm2, words=1024, num_hidden_layers=2)
RESNET = partial(pretrained.resnet50, pixels=32)
GPT2 = partial(pretrained.gpt2_training, length=16, words=1024, n_layer=1)
KINDS: dict[str, tuple[Callable[[torch.dtype], pretrained.Run], str]] = {
    "linear layer": (SMOLLM2, "mm"),
    "attention": (SMOLLM2, "_scaled_dot_product_flash_attention_for_cpu"),
    "convolution": (RESNET, "convolution"),
    "experts": (pretrained.mixtral, "_grouped_mm"),
    "gradient": (GPT2, "mm"),
}
Checker = Callable[[Any], Any]


def is_inside_a_check() -> bool:
    """sdcguard's own products come through a mode too."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return any(file.endswith("sdcguard/checksum.py") for file in files)


class Fault(TorchDispatchMode):
    def __init__(self, operator: str, only_backward: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.operator, self.only_backward = operator, only_backward
        self.calls, self.target, self.size = 0, -1, 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        is_backward = torch._C._current_autograd_node() is not None
        is_target = func.overloadpacket.__name__ == self.operator
        if is_target and is_backward == self.only_backward and not is_inside_a_check():
            if self.calls == self.target:
                result = output[0] if isinstance(output, tuple) else output
                index = tuple(random.randrange(extent) for extent in result.shape)
                result[index] += self.size * result.float().square().mean().sqrt()
            self.calls += 1
        return output


@contextmanager
def watched(model: Any) -> Iterator[Callable[[], int]]:
    with matcheck.torch.watch(model, quiet=True) as watch:
        yield lambda: sum(layer.failed for layer in watch.counters.values())


@contextmanager
def guarded(_: Any) -> Iterator[Callable[[], int]]:
    with SDCGuard(attention=True, immediate=True) as guard:
        yield lambda: len(guard.log.events)


def percent_found(run: pretrained.Run, checker: Checker, fault: Fault, trials: int) -> str:
    model, step = run
    with fault:
        fault.calls, fault.target = 0, -1
        step()
        calls, shares = fault.calls, []
        with checker(model) as alarms:
            random.seed(1)
            for fault.size in (0, *SIZES):
                found = 0
                for _ in range(trials):
                    fault.calls, fault.target, before = 0, random.randrange(calls), alarms()
                    step()
                    found += alarms() > before
                shares.append(f"{100 * found // trials}")
    return " / ".join(shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=25, help="of each size")
    flags = parser.parse_args()
    print("Percent found at", " / ".join(map(str, (0, *SIZES))), "times the rms")
    for kind, (make, operator) in KINDS.items():
        for dtype in (torch.float32, torch.bfloat16):
            fault = Fault(operator, only_backward=kind == "gradient")
            torch.manual_seed(1)
            run = make(dtype)
            ours, theirs = (percent_found(run, x, fault, flags.trials) for x in (watched, guarded))
            print(f"{kind}, {dtype}: watch {ours}; sdcguard {theirs}", flush=True)


if __name__ == "__main__":
    main()
