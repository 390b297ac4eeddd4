"""Prints how much of real models is checked, beside sdcguard, and exits with 1 on any alarm."""

import sys

import pretrained
import torch
from sdcguard import SDCGuard  # type: ignore[import-untyped]

import matcheck.torch

MODELS = ("resnet50", "vit", "whisper", "t5", "smollm2", "mixtral", "gpt2_training")


def work(watch: matcheck.torch.Watch) -> float:
    return sum(layer.multiply_adds for layer in watch.counters.values())


def rival_work(run: object, dtype: torch.dtype) -> float:
    """By its own count of what it sees. It checks neither f32 nor fused attention."""
    seen = SDCGuard().coverage(run)
    attention = seen["unchecked_multiply_adds_by_op"].get("attention", 0)
    return 0 if dtype is torch.float32 else float(seen["matmul_multiply_adds"] - attention)


def main() -> int:
    is_clean = True
    for name in sys.argv[1:] or MODELS:
        for dtype in (torch.float32, torch.bfloat16):
            torch.manual_seed(1)
            model, run = getattr(pretrained, name)(dtype)
            with matcheck.torch.watch(model, quiet=True) as watch:
                run()
            is_clean &= watch.ok
            with SDCGuard() as guard:
                run()
            print(f"{name}, {dtype}: {watch}\n  sdcguard: {len(guard.log.events)} alarms")
            if not model.training:
                print(
                    f"  sdcguard: coverage {rival_work(run, dtype) / work(watch):.1%}", flush=True
                )
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
