"""The shortcuts that PyTorch's global settings allow its kernels."""

import sys
from typing import Any

import torch

_backends: Any = torch.backends

# torch_npu numbers its chips in order. Those before the Atlas A2 multiply f32 only in f16.
_FIRST_A2 = 220
# By cube_math_type. The other values keep f32's precision.
_CUBE_SHORTCUTS = {1: "hf32", 2: "fp16", 3: "hf32"}


def allowed_by_settings(x: torch.Tensor) -> str | None:
    """None where the default for the device and dtype holds."""
    if x.is_cuda and x.dtype is torch.float16:
        is_allowed = getattr(_backends.cuda.matmul, "allow_fp16_accumulation", False)
        return "fp16_accumulate+tensor_core+reduced_split_k" if is_allowed else None
    if x.dtype is not torch.float32:
        return None
    if x.device.type == "npu":
        return _allowed_on_npu()
    precision = _float32_precision(x.is_cuda)
    if precision == "bf16":
        # bf16 instructions on CPUs also flush subnormals.
        return "bf16+flush_to_zero+tensor_core" if x.is_cuda else "bf16+flush_to_zero"
    if precision == "bfx9":
        # Three bf16 parts keep every bit of a factor, but tensor cores sum their products.
        return "tensor_core"
    if precision not in ("none", "ieee", "tf32"):
        raise ValueError(f"fp32_precision is {precision!r}; expected ieee, tf32, bf16 or bfx9")
    return "tf32" if precision == "tf32" else None


def _allowed_on_npu() -> str | None:
    torch_npu = sys.modules["torch_npu"]
    if torch_npu._C._npu_get_soc_version() < _FIRST_A2:
        return "fp16"
    matmul = torch_npu.npu.matmul
    # Only some operators let cube_math_type override the other two settings, so all count.
    allowed = {_CUBE_SHORTCUTS.get(getattr(matmul, "cube_math_type", None) or 0)}
    if matmul.allow_hf32:
        allowed.add("hf32")
    elif torch_npu._C._npu_getOption("ACL_PRECISION_MODE") == b"allow_fp32_to_fp16":
        allowed.add("fp16")
    return "+".join(sorted(filter(None, allowed))) or None


def _float32_precision(is_cuda: bool) -> str:
    settings = getattr(_backends.cuda if is_cuda else _backends.mkldnn, "matmul", None)
    # Since PyTorch 2.9 each backend has its own setting, and the global getter may then raise.
    own: str | None = getattr(settings, "fp32_precision", None)
    if own is not None:
        return own
    levels = {"highest": "ieee", "high": "tf32", "medium": "tf32" if is_cuda else "bf16"}
    return levels[torch.get_float32_matmul_precision()]
