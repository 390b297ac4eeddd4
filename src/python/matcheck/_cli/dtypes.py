"""The element types of files."""

import numpy as np

from matcheck._conversions import SHORT_NAMES, Array, numpy_dtype

FP4 = "float4_e2m1fn"
PACKED_FP4 = "float4_e2m1fn_x2"
NAMES = (*SHORT_NAMES, PACKED_FP4, "bool", "complex64", "complex128")
ALIASES = {short: name for name, short in SHORT_NAMES.items()} | {
    f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)
}


class NoTensor(ValueError):
    """An entry such as a string, which leaves nothing unchecked if it is skipped."""


RAW_DTYPES = (
    *(x for x in SHORT_NAMES if "float" in x and numpy_dtype(x).itemsize <= 2),
    PACKED_FP4,
)
SUB_BYTE_BITS = {FP4: 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}


def unpacked(data: Array, name: str) -> Array:
    """The floats of 4 or 6 bits along the last axis of some bytes, which fill from the low bit."""
    if name == FP4:
        codes = np.stack((data & 15, data >> 4), axis=-1).reshape(
            *data.shape[:-1], 2 * data.shape[-1]
        )
        return codes.view(numpy_dtype(name))
    bits = np.unpackbits(data, axis=-1, bitorder="little")
    sixes = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 6, 6)
    return np.packbits(sixes, axis=-1, bitorder="little")[..., 0].view(numpy_dtype(name))


def reinterpreted(data: Array, name: str) -> Array:
    """The elements whose bits these are."""
    if name == PACKED_FP4:
        return unpacked(np.atleast_1d(data).view(np.uint8), FP4)
    # ml_dtypes would ignore the high bits, and a difference in them with it.
    if name in SUB_BYTE_BITS and data.view(np.uint8).max(initial=0) >> SUB_BYTE_BITS[name]:
        packed = f"; two to a byte are {PACKED_FP4}" if name == FP4 else ""
        raise ValueError(f"its bytes are too large to be one {name} each{packed}")
    return data.view(numpy_dtype(name))


def stored_size(name: str) -> int:
    return 1 if name == PACKED_FP4 else numpy_dtype(name).itemsize


def require_numbers(array: Array) -> Array:
    if array.dtype.kind in "SUT":
        raise NoTensor("it is a string" if array.ndim == 0 else "it holds strings")
    if array.dtype.name not in NAMES:
        raise ValueError(f"its dtype {array.dtype} is unknown")
    return array
