"""Prints how much of real models is checked, beside sdcguard, and exits with 1 on any alarm."""

import sys

import pretrained
import torch
from sdcguard import SDCGuard

import matcheck.torch

MODELS = ("resnet50", "vit", "whisper", "t5", "smollm2", "mixtral", "gpt2_training")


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
            work = sum(layer.multiply_adds for layer in watch.counters.values())
            theirs = guard.stats["checked_flops"] / 2 / work
            print(f"{name}, {dtype}: {watch}\n  sdcguard: {theirs:.1%}, {len(guard.log.events)} alarms")
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
