"""The C++ context for a tensor: one for each thread, device and stream."""

import sys
import threading
from typing import Any, TypeAlias

import numpy as np

from matcheck import _core
from matcheck._quantized import Quantized
from matcheck._tensors import Tensor, is_torch, view

_Place = tuple[str, int, int]
_Source: TypeAlias = Tensor | Quantized | None
_Memory: TypeAlias = _core.View | _core.Quantized


class _Cache(threading.local):
    def __init__(self) -> None:
        self.contexts: dict[_Place, _core.Context] = {}


_cache = _Cache()


def _place(tensor: _Source, memory: _Memory) -> _Place:
    if isinstance(tensor, Quantized):
        tensor = tensor.codes
    device, index = memory.device
    # A DLPack producer makes the default stream wait for its own.
    if device == "cpu" or not is_torch(tensor):
        return device, index, 0
    torch: Any = sys.modules["torch"]
    if device == "cuda":
        return device, index, torch.cuda.current_stream(index).cuda_stream
    # Reading this also drains the queue in which torch_npu holds launches back.
    return device, index, torch.npu.current_stream(index).npu_stream


def new_context(tensor: _Source, memory: _Memory) -> _core.Context:
    device, index, stream = _place(tensor, memory)
    # Without torch_npu, the producer of an Ascend tensor has chosen the thread's device.
    if device != "ascend" or "torch_npu" not in sys.modules:
        return _core.make_context(device, index, stream)
    with sys.modules["torch"].npu.device(index):
        return _core.make_context(device, index, stream)


def context_for(tensor: _Source, memory: _Memory) -> _core.Context:
    place = _place(tensor, memory)
    context = _cache.contexts.get(place)
    if context is None:
        context = _cache.contexts[place] = new_context(tensor, memory)
    return context


def host_context() -> _core.Context:
    """The one that this thread's checks of host tensors use."""
    return context_for(None, view("", np.empty(0)))
