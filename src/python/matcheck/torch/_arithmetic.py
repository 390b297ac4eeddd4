"""The shortcuts that PyTorch's kernels take, or that its global settings allow them."""

import sys
from collections.abc import Iterable
from typing import Any

import torch

from matcheck._convolution import Convolution
from matcheck._operations import Operation, output_shape
from matcheck._options import ConvolutionOptions, Spacing

_backends: Any = torch.backends

# torch_npu numbers its chips in order. Those before the Atlas A2 multiply f32 only in f16.
_FIRST_A2 = 220
# By cube_math_type. The other values keep f32's precision.
_CUBE_SHORTCUTS = {1: "hf32", 2: "fp16", 3: "hf32"}


def allowed_by_settings(x: torch.Tensor, operator: str = "matmul") -> str | None:
    """None where the default for the device and dtype holds. `operator` may also be "conv"."""
    if x.is_cuda and x.dtype is torch.float16:
        is_allowed = getattr(_backends.cuda.matmul, "allow_fp16_accumulation", False)
        return "fp16_accumulate+tensor_core+reduced_split_k" if is_allowed else None
    if x.dtype is not torch.float32:
        return None
    if x.device.type == "npu":
        return _allowed_on_npu()
    is_conv = operator == "conv"
    precision = _conv_precision(x.is_cuda) if is_conv else _float32_precision(x.is_cuda)
    if precision == "bf16":
        # bf16 instructions on CPUs also flush subnormals.
        return "bf16+flush_to_zero+tensor_core" if x.is_cuda else "bf16+flush_to_zero"
    if precision == "bfx9":
        # Three bf16 parts keep every bit of a factor, but tensor cores sum their products.
        return "tensor_core"
    if precision not in ("none", "ieee", "tf32"):
        raise ValueError(f"fp32_precision is {precision!r}; expected ieee, tf32, bf16 or bfx9")
    return "tf32" if precision == "tf32" else None


def convolution_arithmetic(operation: Operation) -> str | None:
    """The presets for the kernel with which PyTorch computes this `matcheck.convolution`.

    None where the default for the device and dtype holds. The weight must be a tensor.
    """
    x, weight = operation.a, operation.b
    if not (
        isinstance(operation, Convolution)
        and isinstance(x, torch.Tensor)
        and isinstance(weight, torch.Tensor)
    ):
        raise TypeError("expected a convolution of PyTorch's tensors, with an unprepared weight")
    output_shape(operation)  # Its errors name the argument.
    kernel = _convolution_kernel(x, weight, operation.bias, operation.options)
    return _presets_of(kernel, x, "rounded_taps" if kernel.startswith("SlowTranspose") else None)


def gradient_arithmetic(
    x: torch.Tensor, weight: torch.Tensor, options: ConvolutionOptions, is_of_weight: bool
) -> str | None:
    """The same for a gradient of the convolution of `x`."""
    kernel = _convolution_kernel(x, weight, None, options)
    if kernel in ("NnpackSpatial", "Winograd3x3Depthwise"):
        kernel = "Slow2d"  # They have no backward pass of their own.
    # PyTorch's own kernels add each image's part, or each tap's, to the stored result.
    rounding = "reduced_split_k" if is_of_weight else None if options.transposed else "rounded_taps"
    return _presets_of(kernel, x, rounding if kernel.startswith("Slow") else None)


def scaled_mm_arithmetic(x: torch.Tensor, use_fast_accum: bool) -> str | None:
    if not x.is_cuda:
        return None
    return "tensor_core_fp8" if use_fast_accum else "tensor_core_fp8_promoted"


def _presets_of(kernel: str, x: torch.Tensor, rounding_in_16_bits: str | None) -> str | None:
    presets = [allowed_by_settings(x, "conv")]
    if x.device.type == "npu" and x.dtype is torch.float32:
        presets.append("hf32" if sys.modules["torch_npu"].npu.conv.allow_hf32 else None)
    if rounding_in_16_bits is not None and x.dtype.itemsize == 2:
        # Naming a preset replaces the device's default.
        presets += [rounding_in_16_bits, "tensor_core+reduced_split_k" if x.is_cuda else None]
    # The libraries of GPUs choose for themselves. Under TF32 no allowance for Winograd is of use.
    may_choose = kernel.startswith(("Cudnn", "Miopen")) and x.dtype.itemsize > 2
    if kernel in ("NnpackSpatial", "Winograd3x3Depthwise") or (may_choose and not any(presets)):
        presets.append("winograd")
    if kernel == "NnpackSpatial":
        presets.append("flush_to_zero")  # It sets that mode while it runs.
    return "+".join(filter(None, presets)) or None


def on_axes(spacing: Spacing, weight: torch.Tensor) -> list[int]:
    values = list(spacing) if isinstance(spacing, Iterable) else [spacing]
    return values * ((weight.dim() - 2) // len(values))


def _convolution_kernel(
    x: torch.Tensor, weight: torch.Tensor, bias: object, options: ConvolutionOptions
) -> str:
    select: Any = torch._C._select_conv_backend
    backend = select(
        x if x.dim() == weight.dim() else x[None],
        weight,
        bias,
        *(on_axes(spacing, weight) for spacing in options[:3]),
        options.transposed,
        on_axes(options.output_padding, weight),
        options.groups,
        None,
    )
    return str(backend.name)


def _conv_precision(is_cuda: bool) -> str:
    settings = getattr(_backends.cudnn if is_cuda else _backends.mkldnn, "conv", None)
    own: str | None = getattr(settings, "fp32_precision", None)
    if own is not None:
        return own
    return "tf32" if is_cuda and _backends.cudnn.allow_tf32 else "ieee"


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
