"""Quantised tensors: codes with their scales."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from matcheck import _core
from matcheck._tensors import Tensor, is_torch, require_tensor, view

Packed: TypeAlias = Literal["int4", "uint4", "float4_e2m1fn"]
Parameter: TypeAlias = Tensor | float

# The code type of each dtype that only a quantised tensor can have, and whether a byte holds two.
_CODE_DTYPES = {
    "int4": ("int4", False),
    "uint4": ("uint4", False),
    "float4_e2m1fn": ("float4_e2m1fn", False),
    "float4_e2m1fn_x2": ("float4_e2m1fn", True),
    "float8_e8m0fnu": ("float8_e8m0fnu", False),
}


@dataclass(frozen=True, eq=False, repr=False)
class Quantized:
    """Serves as a factor, as weights to prepare, and as an output. It keeps its tensors alive."""

    codes: Tensor
    scales: Parameter
    zero_points: Parameter
    offsets: Parameter
    block: Sequence[int] | None
    packed: Packed | None
    high_first: bool
    _scale_type: str | None = None

    def _lower(self) -> _core.Quantized:
        return _core.make_quantized(
            _part("codes", self.codes, self.packed, is_packed=self.packed is not None),
            _parameter("scales", self.scales, self._scale_type),
            _parameter("zero_points", self.zero_points),
            _parameter("offsets", self.offsets),
            [] if self.block is None else self.block,
            self.high_first,
        )


def _part(name: str, x: Any, code_type: str | None, is_packed: bool = False) -> "_core._Part":
    dtype = str(getattr(x, "dtype", "")).removeprefix("torch.")
    if dtype in _CODE_DTYPES:
        code_type, is_packed = _CODE_DTYPES[dtype]
        x = x.view(sys.modules["torch"].uint8) if is_torch(x) else np.asarray(x).view(np.uint8)
    return view(name, x), code_type, is_packed


def _parameter(name: str, x: Any, code_type: str | None = None) -> "_core._Part | float":
    return float(x) if isinstance(x, Real) else _part(name, x, code_type)


def memory_of(name: str, x: Tensor | Quantized) -> _core.View | _core.Quantized:
    return x._lower() if isinstance(x, Quantized) else view(name, x)


def quantized(
    codes: Tensor,
    scales: Parameter = 1.0,
    zero_points: Parameter = 0,
    offsets: Parameter = 0.0,
    block: Sequence[int] | None = None,
    *,
    packed: Packed | None = None,
    high_first: bool = False,
) -> Quantized:
    """A tensor whose elements are `(code - zero_point) * scale + offset`.

    Each parameter is a number, or a tensor of the codes' rank with an entry for each block of them.
    `block` is needed only where the last block is incomplete. With `packed`, the integers hold
    4-bit codes along their contiguous axis, the low half of a byte first unless `high_first`.
    """
    require_tensor("codes", codes)
    for name, x in (("scales", scales), ("zero_points", zero_points), ("offsets", offsets)):
        if not isinstance(x, Real):
            require_tensor(name, x)
    if packed is not None and packed not in get_args(Packed):
        raise ValueError(f"packed is {packed!r}; expected one of {', '.join(get_args(Packed))}")
    return Quantized(codes, scales, zero_points, offsets, block, packed, high_first)


def mxfp4(codes: Tensor, scales: Tensor) -> Quantized:
    """Bytes of two e2m1 codes, with an e8m0 scale for each block of them, usually 32."""
    require_tensor("codes", codes)
    require_tensor("scales", scales)
    return Quantized(codes, scales, 0, 0.0, None, "float4_e2m1fn", False, "float8_e8m0fnu")
