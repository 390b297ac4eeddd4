"""Finds the tensors in what `torch.save` writes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from matcheck._cli import dtypes, pickles
from matcheck._cli.formats import Entries
from matcheck._cli.pickles import Inert
from matcheck._conversions import Array, dtype_name, numpy_dtype, to_dense, to_numpy


def _is_numpy_array(value: object) -> bool:
    return isinstance(value, Inert) and type(value).__name__ == "_reconstruct"


def _from_pickled_numpy(array: Inert) -> Array:
    _, shape, element, is_fortran, data = array.state
    if not isinstance(data, bytes):
        raise ValueError("it is an array of Python objects")
    # NumPy gives its own types by a code, and those of ml_dtypes by their class.
    code = element.arguments[0]
    dtype = numpy_dtype(getattr(code, "__name__", code)).newbyteorder(element.state[1])
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")


def _from_torch(x: Any) -> Array:
    if x.is_meta:
        raise ValueError("it is a meta tensor, which has no values")
    if x.is_nested:
        raise ValueError("it is a nested tensor; expected a list of its parts")
    x = to_dense(x.detach())
    if x.is_complex():
        x = x.to(torch.promote_types(x.dtype, torch.complex64))
    name = dtype_name(x.dtype)
    if name not in dtypes.NAMES:
        raise ValueError(f"its dtype {name} is unknown")
    if name == dtypes.PACKED_FP4:
        return dtypes.reinterpreted(x.view(torch.uint8).numpy(), name)
    return to_numpy(x)


def _load(value: Any) -> Array:
    if isinstance(value, torch.Tensor):
        return _from_torch(value)
    if _is_numpy_array(value):
        return _from_pickled_numpy(value)
    kind = "a string" if isinstance(value, str) else f"no tensor ({type(value).__name__})"
    raise dtypes.NoTensor(f"it is {kind}")


def _contents(value: Any) -> list[tuple[Any, Any]]:
    """The items of a container, or the arguments and attributes of an object."""
    if isinstance(value, Inert) and not _is_numpy_array(value):
        state = value.state if isinstance(value.state, dict | None) else {"state": value.state}
        return [*enumerate(value.arguments), *_contents(state)]
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list | tuple) else []


def _leaves(value: Any, path: tuple[str, ...], above: set[int]) -> Iterator[tuple[str, Any]]:
    """A container without tensors is one leaf. An object may refer to one that holds it."""
    above = above | {id(value)}
    items = ((key, x) for key, x in _contents(value) if id(x) not in above)
    leaves = [leaf for key, x in items for leaf in _leaves(x, (*path, str(key)), above)]
    if any(isinstance(x, torch.Tensor) or _is_numpy_array(x) for _, x in leaves):
        yield from leaves
    else:
        yield ".".join(path), value


def read(path: Path) -> Entries:
    entries: Entries = {}
    for name, value in _leaves(pickles.load(path), (), set()):
        if name in entries:
            raise ValueError(f"two of its entries are named {name!r}")
        entries[name] = partial(_load, value)
    return entries
