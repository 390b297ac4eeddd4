"""The reader of what `torch.save` writes. No code of the pickle runs."""

import pickle
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from matcheck._cli import dtypes
from matcheck._cli.formats import Entries
from matcheck._conversions import Array, dtype_name, to_dense, to_numpy

# Before it, a crafted file could get past weights_only (CVE-2025-32434).
_OLDEST_SAFE_TORCH = "2.6"


class _Inert:
    """Stands in for a class or function that a pickle names, and only keeps what it is given."""

    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


# What checkpoints often hold beside their tensors. PyTorch wants a class for each name.
_STAND_INS = [
    (type(name.rpartition(".")[2], (_Inert,), {}), name)
    for name in (
        "argparse.Namespace",
        "types.SimpleNamespace",
        *(f"datetime.{x}" for x in ("date", "datetime", "timedelta", "timezone")),
        *(f"pathlib.{x}{y}Path" for x in ("", "_local.") for y in ("Posix", "Windows")),
        "numpy.dtype",
        "numpy.ndarray",
        *(f"numpy.{x}core.multiarray.{y}" for x in ("", "_") for y in ("_reconstruct", "scalar")),
    )
]


def _is_numpy_array(value: object) -> bool:
    return isinstance(value, _Inert) and type(value).__name__ == "_reconstruct"


def _from_pickled_numpy(array: _Inert) -> Array:
    _, shape, element, is_fortran, data = array.state
    if not isinstance(data, bytes):
        raise ValueError("it is an array of Python objects")
    dtype = np.dtype(element.arguments[0]).newbyteorder(element.state[1])
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")


def _from_torch(x: Any) -> Array:
    if x.is_meta:
        raise ValueError("it is a meta tensor, which has no values")
    x = to_dense(x.detach())
    if x.is_complex():
        x = x.to(torch.promote_types(x.dtype, torch.complex64))
    name = dtype_name(x.dtype)
    if name not in dtypes.NAMES:
        raise ValueError(f"its dtype {name} is unknown")
    if name == dtypes.PACKED_FP4:
        return dtypes.unpacked(np.atleast_1d(x.view(torch.uint8).numpy()), dtypes.FP4)
    return to_numpy(x)


def _load(value: Any) -> Array:
    if isinstance(value, torch.Tensor):
        return _from_torch(value)
    if _is_numpy_array(value):
        return _from_pickled_numpy(value)
    kind = "a string" if isinstance(value, str) else f"no tensor ({type(value).__name__})"
    raise dtypes.NoTensor(f"it is {kind}")


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """A container without tensors is one leaf."""
    inner = value.state if isinstance(value, _Inert) and isinstance(value.state, dict) else value
    leaves = []
    if isinstance(inner, dict | list | tuple):
        items = inner.items() if isinstance(inner, dict) else enumerate(inner)
        leaves = [leaf for key, item in items for leaf in _leaves(item, (*path, str(key)))]
    if any(isinstance(x, torch.Tensor) or _is_numpy_array(x) for _, x in leaves):
        yield from leaves
    else:
        yield ".".join(path), value


def _unpickled(path: Path) -> Any:
    if torch.__version__ < _OLDEST_SAFE_TORCH:
        raise ValueError(f"only PyTorch {_OLDEST_SAFE_TORCH} or later reads a pickle safely")
    try:
        with torch.serialization.safe_globals([*_STAND_INS]), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError) as error:
        # PyTorch's own messages advise turning the protection off.
        if "weights_only" not in str(error):
            raise
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"loading it would run {wanted[1]}" if wanted else "it is no plain checkpoint"
        raise ValueError(
            f"{cause}; expected only tensors and plain values, as from "
            "torch.save(model.state_dict(), FILE)"
        ) from None


def read(path: Path) -> Entries:
    entries: Entries = {}
    for name, value in _leaves(_unpickled(path), ()):
        if name in entries:
            raise ValueError(f"two of its entries are named {name!r}")
        entries[name] = partial(_load, value)
    return entries
