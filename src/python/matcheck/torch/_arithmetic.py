"""The shortcuts that PyTorch's global settings allow its kernels."""

from typing import Any

import torch

_backends: Any = torch.backends


def allowed_by_settings(x: torch.Tensor) -> str | None:
    """None where the default for the device and dtype holds."""
    if x.is_cuda and x.dtype is torch.float16:
        is_allowed = getattr(_backends.cuda.matmul, "allow_fp16_accumulation", False)
        return "fp16_accumulate+tensor_core+reduced_split_k" if is_allowed else None
    if x.dtype is not torch.float32:
        return None
    if x.device.type == "npu":
        return "hf32" if vars(torch)["npu"].matmul.allow_hf32 else None
    precision = _float32_precision(x.is_cuda)
    if precision == "bf16":
        # bf16 instructions on CPUs also flush subnormals.
        return "bf16+flush_to_zero+tensor_core" if x.is_cuda else "bf16+flush_to_zero"
    return "tf32" if precision == "tf32" else None


def _float32_precision(is_cuda: bool) -> str:
    settings = getattr(_backends.cuda if is_cuda else _backends.mkldnn, "matmul", None)
    # Since PyTorch 2.9 each backend has its own setting, and the global getter may then raise.
    own: str | None = getattr(settings, "fp32_precision", None)
    if own is not None:
        return own
    levels = {"highest": "ieee", "high": "tf32", "medium": "tf32" if is_cuda else "bf16"}
    return levels[torch.get_float32_matmul_precision()]
