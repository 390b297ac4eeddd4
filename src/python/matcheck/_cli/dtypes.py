"""The element types of files."""

import numpy as np

from matcheck._conversions import Array, numpy_dtype

# The names in reports, where they differ from NumPy's.
_SHORT_NAMES = {
    "bfloat16": "bf16",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float8_{x}": x for x in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")},
    **{f"float6_{x}": x for x in ("e2m3fn", "e3m2fn")},
    "float4_e2m1fn": "e2m1fn",
}
FP4 = "float4_e2m1fn"
PACKED_FP4 = "float4_e2m1fn_x2"
NAMES = (*_SHORT_NAMES, PACKED_FP4, "bool", "complex64", "complex128")
ALIASES = {short: name for name, short in _SHORT_NAMES.items()} | {
    f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)
}


class NoTensor(ValueError):
    """An entry such as a string, which leaves nothing unchecked if it is skipped."""


def short_name(name: str) -> str:
    return _SHORT_NAMES.get(name, name)


RAW_DTYPES = tuple(x for x in _SHORT_NAMES if "float" in x and numpy_dtype(x).itemsize <= 2)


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


def require_numbers(array: Array) -> Array:
    if array.dtype.kind in "SUT":
        raise NoTensor("it is a string" if array.ndim == 0 else "it holds strings")
    if array.dtype.name not in NAMES:
        raise ValueError(f"its dtype {array.dtype} is unknown")
    return array
