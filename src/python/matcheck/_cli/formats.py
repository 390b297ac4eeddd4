"""Readers of NumPy, safetensors and raw files. Each lists a file's entries, to be loaded later."""

import json
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors

from matcheck._cli import dtypes
from matcheck._conversions import Array, numpy_dtype

Entries = dict[str, Callable[[], Array]]
UNNAMED = ""
"""The entry of a file that is a tensor, and no archive."""

_SAFETENSORS_DTYPES = {
    **{x.upper(): dtypes.ALIASES[x] for x in ("f64", "f32", "f16", "bf16")},
    **{f"{x.upper()}{n}": dtypes.ALIASES[f"{x}{n}"] for x in "iu" for n in (8, 16, 32, 64)},
    "BOOL": "bool",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": dtypes.FP4,
}


def _mapped(path: Path, first: int, end: int) -> Array:
    if first == end:
        return np.empty(0, np.uint8)
    return np.memmap(path, np.uint8, "r", offset=first, shape=end - first)


def _from_numpy(array: object, raw_dtype: str | None) -> Array:
    """NumPy's files have no name for the narrow floats: they hold raw bytes, or integers."""
    if not isinstance(array, np.ndarray):
        raise dtypes.NoTensor("it is no array")
    is_raw = array.dtype.type is np.void and array.dtype.names is None
    fits = raw_dtype is not None and dtypes.stored_size(raw_dtype) == array.itemsize
    if raw_dtype is not None and fits and (is_raw or array.dtype.kind in "iu"):
        return dtypes.reinterpreted(
            array.astype(array.dtype.newbyteorder("="), copy=False), raw_dtype
        )
    # ml_dtypes has no other type of two bytes.
    if is_raw and array.itemsize == 2:
        return array.view(numpy_dtype("bfloat16"))
    if is_raw and array.itemsize == 1:
        raise ValueError("its elements are raw bytes; name their type with --raw-dtype")
    return array


def read_npy(path: Path, raw_dtype: str | None) -> Entries:
    def load() -> Array:
        array = np.lib.format.open_memmap(path, mode="r")
        # As when np.save is called twice on an open file: the second array would go unchecked.
        magic = np.lib.format.MAGIC_PREFIX
        rest = np.fromfile(path, np.uint8, len(magic), offset=array.offset + array.nbytes)
        if rest.tobytes() == magic:
            raise ValueError("a second array follows its first; expected one, or an .npz")
        return _from_numpy(array, raw_dtype)

    return {UNNAMED: load}


def read_npz(path: Path, raw_dtype: str | None) -> Entries:
    archive = np.lib.npyio.NpzFile(cast(Any, path), allow_pickle=False)

    def load(name: str) -> Array:
        return _from_numpy(archive[name], raw_dtype)

    return {name: partial(load, name) for name in archive.files}


def read_safetensors(path: Path) -> Entries:
    """The library checks the file. It would copy each tensor, and has no NumPy form of the narrow
    floats, so the bytes are mapped here."""
    try:
        safetensors.safe_open(path, framework="np")
    except safetensors.SafetensorError as error:
        # One entry of a newer dtype must not cost the others.
        if "unknown variant" not in str(error):
            raise
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()

    def load(entry: dict[str, Any]) -> Array:
        name = _SAFETENSORS_DTYPES.get(entry["dtype"])
        if name is None:
            raise ValueError(f"its dtype {entry['dtype']} is unknown")
        data = _mapped(path, *(start + offset for offset in entry["data_offsets"]))
        is_packed = name in dtypes.SUB_BYTE_BITS
        flat = dtypes.unpacked(data, name) if is_packed else data.view(numpy_dtype(name))
        return flat.reshape(entry["shape"])

    return {name: partial(load, x) for name, x in header.items() if name != "__metadata__"}


def read_shard_index(path: Path) -> dict[str, Path]:
    """The file of each tensor."""
    try:
        index = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise ValueError(f"it is no valid JSON ({error})") from None
    if not isinstance(index, dict) or not isinstance(index.get("weight_map"), dict):
        raise ValueError('it has no "weight_map"; expected the index of a sharded model')
    return {name: path.parent / shard for name, shard in index["weight_map"].items()}


def read_raw(path: Path, dtype: str | None, shape: tuple[int, ...] | None) -> Entries:
    def load() -> Array:
        if dtype is None:
            raise ValueError("as a raw file it needs --dtype, and --shape to have rows")
        if not path.is_file():
            raise ValueError("it is no regular file")
        size = path.stat().st_size
        if size % dtypes.stored_size(dtype) != 0:
            raise ValueError(f"its {size} bytes are no whole number of elements of --dtype {dtype}")
        flat = dtypes.reinterpreted(_mapped(path, 0, size), dtype)
        if shape is None:
            return flat
        try:
            return flat.reshape(shape)
        except ValueError:
            wanted = f"{'a multiple of ' if -1 in shape else ''}{abs(math.prod(shape))}"
            raise ValueError(
                f"its {size} bytes are {flat.size} elements of --dtype {dtype}, "
                f"but --shape has {wanted}"
            ) from None

    return {UNNAMED: load}
