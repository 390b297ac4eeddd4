"""Counts the layers that run without dispatching a product, as with a kernel launched directly."""

import threading
from contextlib import ExitStack
from math import prod
from typing import Any

import torch
from torch import nn

from matcheck.torch import _hooks, _interception
from matcheck.torch._interception import outside_dynamo
from matcheck.torch._sites import Site

_REASON = "its forward dispatched no product"


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.work_before: dict[int, int] = {}


_thread = _ThreadState()


def _depth_of(module: Any) -> int:
    """Multiply-adds for each element of the output, or 0 if it does not look like a layer."""
    if isinstance(module, nn.modules.conv._ConvNd):
        return int(module.in_channels // module.groups * prod(module.kernel_size))
    depth = getattr(module, "in_features", getattr(module, "nx", 0))
    return depth if isinstance(depth, int) else 0


@outside_dynamo
def _before_forward(module: nn.Module, _: object) -> None:
    if not torch.compiler.is_compiling() and _interception.is_on_in_this_thread():
        _thread.work_before[id(module)] = _interception.work_seen()


@outside_dynamo
def _after_forward(module: nn.Module, _: object, output: object) -> None:
    if torch.compiler.is_compiling():
        return
    result = _hooks.first_tensor(output)
    is_silent = _thread.work_before.pop(id(module), None) == _interception.work_seen()
    if not is_silent or result is None or result.is_meta or result.numel() == 0:
        return
    observers: list[Any] = list(_interception.observers)
    for observer in observers:
        if site := observer.sites.of(module):
            work = result.numel() * _depth_of(module)
            observer.watcher.leave_unchecked(site.layer, work, _REASON)


def follow(site: Site, cleanup: ExitStack) -> None:
    """Hooks cost time, so a layer that is known to dispatch its product gets none."""
    module = site.module
    is_stock = site.is_one_product and isinstance(module._parameters.get("weight"), nn.Parameter)
    is_stock = is_stock and type(module.weight).__module__.startswith("torch.nn.")
    is_leaf = site.stock_class is not None or not module._modules
    if is_leaf and not is_stock and _depth_of(module) > 0:
        _hooks.add_hook(cleanup, module._forward_pre_hooks, _hooks.SILENCE, _before_forward, False)
        _hooks.add_hook(cleanup, module._forward_hooks, _hooks.SILENCE, _after_forward, True)
