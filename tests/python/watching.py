"""What the tests of the watch share."""

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import matcheck.torch


def watch(model, **options):
    return matcheck.torch.watch(model, quiet=True, **options)


def damage(x):
    """Makes the last element clearly wrong."""
    x = x.detach()
    x[(-1,) * x.dim()] += 1 + 4 * x.abs().max()


class Faulty(TorchDispatchMode):
    """Damages one result of the operators with these names."""

    def __init__(self, *names, result=0):
        super().__init__()
        self.names, self.result, self.planted = names, result, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        output = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in self.names:
            target = output[self.result] if isinstance(output, tuple) else output
            if target is not None:
                damage(target)
                self.planted += 1
        return output


class Calls(nn.Module):
    """A module around a function of its parameters."""

    def __init__(self, function, *tensors):
        super().__init__()
        self.function = function
        for index, x in enumerate(tensors):
            self.register_parameter(f"p{index}", nn.Parameter(x, x.dtype in FLOATS))

    def forward(self):
        return self.function(*self.parameters())


FLOATS = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


def counted_work(watched):
    return sum(layer.multiply_adds for layer in watched.counters.values())
