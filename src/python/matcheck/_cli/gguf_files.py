"""The reader of GGUF files. Quantised tensors are decoded to f32."""

from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from matcheck._cli.formats import Entries
from matcheck._conversions import Array, numpy_dtype


class _Reader(gguf.GGUFReader):
    """The library's reader, which one unknown type does not stop, and the file's end does."""

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        types = {field.name: int(field.parts[4][0]) for field in fields}
        self.unknown_types = {x: y for x, y in types.items() if y not in gguf.GGML_QUANT_SIZES}
        super()._build_tensors(start_offs, [x for x in fields if x.name not in self.unknown_types])

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        if int(offset) + int(count) * np.dtype(dtype).itemsize > self.data.size:
            raise ValueError("the file is truncated or damaged")
        return super()._get(offset, dtype, count, override_order)


def _refuse(kind: object) -> Array:
    raise ValueError(f"the gguf package cannot decode its type {kind}")


def _load(tensor: gguf.ReaderTensor, is_swapped: bool) -> Array:
    if tensor.data.dtype != np.uint8:
        return tensor.data
    if is_swapped:
        return _refuse(f"{tensor.tensor_type.name} in a foreign byte order")
    if tensor.tensor_type == gguf.GGMLQuantizationType.BF16:
        return tensor.data.view(numpy_dtype("bfloat16"))
    try:
        with np.errstate(all="ignore"):
            return gguf.dequantize(np.asarray(tensor.data), tensor.tensor_type)
    except NotImplementedError:
        return _refuse(tensor.tensor_type.name)


def read(path: Path) -> Entries:
    reader = _Reader(path)
    entries: Entries = {x.name: partial(_load, x, reader.byte_order == "S") for x in reader.tensors}
    return entries | {name: partial(_refuse, kind) for name, kind in reader.unknown_types.items()}
