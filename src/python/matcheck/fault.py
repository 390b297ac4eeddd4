"""Plants faults in a host tensor, in place, to see that a check finds them.

    matcheck.fault.flip_bit(c, (3, 7), 30)
    matcheck.fault.fill(c, numpy.s_[:, 5::32], 0)

A region is written as an index of integers and slices. Values are rounded to the dtype, and
integers wrap. On an error nothing is written.
"""

import operator as _operator
from types import EllipsisType as _EllipsisType
from typing import SupportsIndex as _SupportsIndex
from typing import TypeAlias as _TypeAlias

import numpy as _np

from matcheck import _conversions, _core, _tensors

__all__ = ["add", "fill", "flip_bit", "scale", "swap"]

_Axis: _TypeAlias = _SupportsIndex | slice | _EllipsisType
_Region: _TypeAlias = _Axis | tuple[_Axis, ...]
# The first index, the counts and the steps.
_Box: _TypeAlias = tuple[list[int], list[int], list[int]]


def _is_mask(axis: object) -> bool:
    """Indexing takes True as a mask, not as 1."""
    return isinstance(axis, bool) or str(getattr(axis, "dtype", "")).endswith("bool")


def _box(region: _Region, shape: tuple[int, ...]) -> _Box:
    axes = list(region) if isinstance(region, tuple) else [region]
    gap = next((place for place, axis in enumerate(axes) if axis is ...), len(axes))
    del axes[gap : gap + 1]
    if len(axes) > len(shape):
        raise ValueError(f"the region has {len(axes)} axes; expected at most {len(shape)}")
    axes[gap:gap] = [slice(None)] * (len(shape) - len(axes))
    box: _Box = [], [], []
    for axis, extent in zip(axes, shape, strict=True):
        if isinstance(axis, slice):
            taken = range(extent)[axis]
        elif isinstance(axis, _SupportsIndex) and not _is_mask(axis):
            index = _operator.index(axis)
            first = index + extent if -extent <= index < 0 else index
            taken = range(first, first + 1)
        else:
            raise TypeError(
                f"the region holds a {type(axis).__name__}; expected integers and slices"
            )
        step = taken.step if len(taken) > 1 else 1
        for part, value in zip(box, (taken.start, len(taken), step), strict=True):
            part.append(value)
    return box


def _ascending(box: _Box) -> _Box:
    _, counts, steps = box
    lowest = [i + min(0, (count - 1) * step) for i, count, step in zip(*box, strict=True)]
    return lowest, counts, [abs(step) for step in steps]


def _writable(tensor: _tensors.Tensor) -> tuple[_core.View, tuple[int, ...]]:
    """The tensor's memory and its shape."""
    memory = _tensors.view("tensor", tensor)
    if memory.device[0] != "cpu":
        raise ValueError(f"tensor is on {memory.device[0]}; expected it on the host")
    array = _conversions.to_numpy(tensor)
    is_copy = isinstance(tensor, _np.generic) or memory.address != array.ctypes.data
    if is_copy or not array.flags.writeable:
        raise ValueError("tensor cannot be written in place; expected a plain, writable one")
    return memory, array.shape


def _locate(tensor: _tensors.Tensor, region: _Region) -> tuple[_core.View, _Box]:
    memory, shape = _writable(tensor)
    return memory, _ascending(_box(region, shape))


def fill(tensor: _tensors.Tensor, region: _Region, value: float) -> None:
    _core.fault_fill(*_locate(tensor, region), value)


def add(tensor: _tensors.Tensor, region: _Region, error: float) -> None:
    _core.fault_add(*_locate(tensor, region), error)


def scale(tensor: _tensors.Tensor, region: _Region, factor: float) -> None:
    _core.fault_scale(*_locate(tensor, region), factor)


def flip_bit(tensor: _tensors.Tensor, region: _Region, bit: int) -> None:
    """Bit 0 is the lowest."""
    _core.fault_flip_bit(*_locate(tensor, region), bit)


def swap(tensor: _tensors.Tensor, region: _Region, other: _Region) -> None:
    """Exchanges two regions of one size, which may not overlap."""
    memory, shape = _writable(tensor)
    own, second = _box(region, shape), _box(other, shape)
    if second[1:] != own[1:]:
        raise ValueError(
            f"other has counts {second[1]} and steps {second[2]}; expected {own[1]} and {own[2]}"
        )
    _core.fault_swap(memory, _ascending(own), _ascending(second)[0])
