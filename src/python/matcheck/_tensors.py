"""Views of other libraries' tensors."""

import math
import sys
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from matcheck import _core


class SupportsDLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


Tensor: TypeAlias = SupportsDLPack | np.generic

# torch_npu's formats: NCHW, ND, NCDHW and NCL are plain, and the rest are private layouts.
_PLAIN_FORMATS = (0, 2, 30, 47)
_FRACTAL_NZ = 29
_FIXED_STRIP_COLUMNS = {50: 16, 51: 32, 52: 2, 53: 4, 54: 8}
_FRACTAL_ROWS = 16


def require_tensor(name: str, x: object) -> None:
    if not isinstance(x, np.generic) and not hasattr(x, "__dlpack__"):
        raise TypeError(
            f"{name} is a {type(x).__name__}; expected a NumPy array, a PyTorch tensor or "
            "another tensor with DLPack"
        )


def is_torch(x: object) -> bool:
    # A tensor of PyTorch cannot exist unless someone else has imported it.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def view(name: str, x: Tensor) -> _core.View:
    """Borrows the memory of `x`, and keeps it alive."""
    require_tensor(name, x)
    try:
        if is_torch(x):
            return _view_torch(x)
        if isinstance(x, np.ma.MaskedArray):
            raise TypeError("the mask would be ignored; expected a plain array, as from filled()")
        if isinstance(x, np.ndarray | np.generic):
            return _view_numpy(np.asarray(x))
        return _core.view_dlpack(x)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name}: {error}") from None


def view_if_given(name: str, x: Tensor | None) -> _core.View | None:
    return None if x is None else view(name, x)


def _view_numpy(x: npt.NDArray[Any]) -> _core.View:
    size = x.itemsize or 1
    # Views count strides in elements, and know only the machine's byte order.
    if not x.dtype.isnative or any(stride % size for stride in x.strides):
        x = x.astype(x.dtype.newbyteorder("="), order="C")
    strides = [stride // size for stride in x.strides]
    return _core.view_address(x, x.ctypes.data, x.dtype.name, x.shape, strides, "cpu", 0, 0)


def _view_torch(x: Any) -> _core.View:
    torch = sys.modules["torch"]
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError("the tensor is sparse or nested; expected a dense one")
    given = x
    # PyTorch keeps a lazy conjugate or negation as a flag, which only a copy can show.
    if x.is_conj() or x.is_neg():
        x = x.detach().resolve_conj().resolve_neg()
    device, index, strip_columns = "cpu", 0, 0
    if x.is_cuda and torch.version.hip is None:
        device, index = "cuda", x.device.index
    elif not x.is_cpu and not x.is_meta:
        if x.device.type != "npu":
            raise ValueError(f"the tensor is on {x.device}; expected cpu, NVIDIA's cuda or npu")
        device, index = "ascend", x.device.index
        strip_columns = _npu_strip_columns(x, given._base)
    # The view holds the storage, since the tensor may be given another. Meta tensors and freed
    # shards have a shape but no memory.
    storage = x.untyped_storage()
    address = x.data_ptr() if not x.is_meta and storage.nbytes() else 0
    dtype = str(x.dtype).removeprefix("torch.")
    return _core.view_address(
        storage, address, dtype, x.shape, x.stride(), device, index, strip_columns
    )


def _npu_strip_columns(x: Any, base: Any) -> int:
    """The width of the strips of a FRACTAL_NZ tensor, or 0 for a plain one."""
    torch_npu = sys.modules["torch_npu"]
    code = int(torch_npu.get_npu_format(x))
    if code in _PLAIN_FORMATS or x.numel() == 0:
        return 0
    advice = "as from torch_npu.npu_format_cast(tensor, 2)"
    if code != _FRACTAL_NZ and code not in _FIXED_STRIP_COLUMNS:
        raise ValueError(f"the tensor has the private format {code}; expected ND, {advice}")
    strip = _FIXED_STRIP_COLUMNS.get(code, max(16, 32 // x.element_size()))
    # A view's offset and strides count in the plain layout, so only whole matrices can be found.
    stored = _stored_shape(x)
    is_whole = len(stored) >= 2 and x.storage_offset() == 0
    if is_whole:
        *batch, rows, columns = stored
        padded = (rows + -rows % _FRACTAL_ROWS) * (columns + -columns % strip)
        is_whole = math.prod(batch) * padded == torch_npu.get_storage_size(x)
    if not is_whole or (base is not None and _stored_shape(base)[-2:] != stored[-2:]):
        raise ValueError(
            "the tensor is a slice or a reshaped view of FRACTAL_NZ storage; expected all of it, "
            f"its transpose, or ND, {advice}"
        )
    return strip


def _stored_shape(x: Any) -> tuple[int, ...]:
    """The shape, with a transposition of the last two axes undone."""
    shape = tuple(x.shape)
    is_transposed = len(shape) >= 2 and x.stride(-1) != 1
    return (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape
