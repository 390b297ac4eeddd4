"""Between NumPy's arrays and other libraries' tensors, in every dtype that the checks take."""

import sys
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from matcheck._tensors import is_torch

Array: TypeAlias = npt.NDArray[Any]

# The names in reports, where they differ from NumPy's.
SHORT_NAMES = {
    "bfloat16": "bf16",
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float8_{x}": x for x in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")},
    **{f"float6_{x}": x for x in ("e2m3fn", "e3m2fn")},
    "float4_e2m1fn": "e2m1fn",
}


def dtype_name(dtype: object) -> str:
    """From a dtype of NumPy or PyTorch, or from its name."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype)
    return name.removeprefix("torch.")


def numpy_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, name))


def epsilon_of(x: Array) -> float:
    """The spacing of floats near 1; 0 for integers."""
    import ml_dtypes

    finfo: Any = ml_dtypes.finfo
    return 0.0 if x.dtype.kind in "biu" else float(finfo(x.dtype.type).eps)


def to_dense(x: Any) -> Any:
    """The plain form of PyTorch's sparse and quantised tensors."""
    if not is_torch(x):
        return x
    return x.dequantize() if x.is_quantized else x.to_dense()


def to_numpy(x: Any) -> Array:
    """Shares the memory of a host tensor, and downloads any other of PyTorch's."""
    if not is_torch(x):
        return np.asanyarray(x) if isinstance(x, np.ndarray | np.generic) else np.from_dlpack(x)
    x = x.detach().cpu().resolve_conj().resolve_neg()
    # PyTorch converts only NumPy's own dtypes.
    if x.is_floating_point():
        bits = x.view(getattr(sys.modules["torch"], f"int{8 * x.element_size()}"))
        return np.asarray(bits.numpy()).view(numpy_dtype(dtype_name(x.dtype)))
    return np.asarray(x.numpy())


def to_torch(x: Array) -> Any:
    """Shares the memory of an array of real numbers."""
    torch = sys.modules["torch"]
    return torch.from_numpy(x.view(f"int{8 * x.itemsize}")).view(getattr(torch, x.dtype.name))
