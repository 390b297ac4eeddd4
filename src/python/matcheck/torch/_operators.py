"""PyTorch's operators that have a check: how much each multiplies, and which products it holds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

import matcheck as mc
from matcheck._operations import Factor, Operation
from matcheck._options import ConvolutionOptions
from matcheck.torch import _convolutions, _packing
from matcheck.torch._arithmetic import allowed_by_settings, scaled_mm_arithmetic

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class Product(NamedTuple):
    operation: Operation
    output: Tensor
    arithmetic: str | None = None
    stored: tuple[Tensor, ...] = ()
    """The tensors that hold the second factor, if it is not a plain one."""
    unpack: Callable[[], Factor] | None = None
    """Makes the second factor from them, if the operation has only a placeholder."""

    def second_factor(self) -> Any:
        return self.operation.b if self.unpack is None else self.unpack()


def _no_obstacle(*_: object, **__: object) -> None:
    return None


@dataclass(frozen=True)
class Operator:
    """Its functions take the output, if they need it, and then the operator's arguments."""

    work: Callable[..., int]
    """Multiply-adds."""
    products: Callable[..., Iterator[Product]] | None = None
    weights_at: int | None = None
    """The argument that may be a parameter."""
    obstacle: Callable[..., str | None] = _no_obstacle
    """Why this call has no check."""
    adds_to_first: bool = False
    takes_integers: bool = False
    is_attention: bool = False
    plain_kind: str | None = None
    """The operation, if it is input x weights + bias whenever it has no keywords but `out`."""


def _plain(operation: Operation, output: Tensor) -> Product:
    return Product(operation, output, allowed_by_settings(operation.a))  # type: ignore[arg-type]


def _depth_of(position: int) -> Callable[..., int]:
    return lambda output, *args, **_: int(output.numel() * args[position].size(-1))


def _matmul(output: Tensor, a: Tensor, b: Tensor, *_: object, **__: object) -> Iterator[Product]:
    kind = "matmul" if a.dim() != b.dim() or a.dim() == 1 else "mm" if a.dim() == 2 else "bmm"
    yield _plain(Operation(kind, a, b), output)


def _vdot(output: Tensor, a: Tensor, b: Tensor, **_: object) -> Iterator[Product]:
    return _matmul(output, a.conj(), b)


def _add_product(
    output: Tensor, bias: Tensor, a: Tensor, b: Tensor, *_: object, **scalars: Any
) -> Iterator[Product]:
    kind = "addmm" if a.dim() == 2 else "baddbmm"
    alpha, beta = scalars.get("alpha", 1), scalars.get("beta", 1)
    yield _plain(Operation(kind, a, b, bias, alpha, beta), output)


def _addmv(output: Tensor, bias: Tensor, a: Tensor, b: Tensor, **more: Any) -> Iterator[Product]:
    # As a row times the transposed matrix, which can then be prepared.
    return _add_product(output[None], bias, b[None], a.T, **more)


def _addbmm(output: Tensor, bias: Tensor, a: Tensor, b: Tensor, **more: Any) -> Iterator[Product]:
    return _add_product(output, bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **more)


def _addbmm_obstacle(bias: Tensor, *_: object, **__: object) -> str | None:
    return "it rounds its sum after each matrix" if bias.dtype.itemsize == 2 else None


def _addmm_activation(
    output: Tensor, *args: Tensor, use_gelu: bool = False, **more: Any
) -> Iterator[Product]:
    (inner,) = _add_product(output, *args, **more)
    gelu: Any = "gelu_tanh" if output.is_cuda else "gelu"
    yield inner._replace(operation=mc.activated(inner.operation, gelu if use_gelu else "relu"))


def _linear(
    output: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None, **_: object
) -> Iterator[Product]:
    yield _plain(mc.linear(x, weight, bias), output)


def _linear_obstacle(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, **_: object
) -> str | None:
    is_usual = weight.dim() == 2 and (bias is None or bias.dim() == 1)
    return None if is_usual else "its weight or bias has an unusual rank"


def _grouped_work(output: Tensor, a: Tensor, b: Tensor, *_: object, **__: object) -> int:
    return prod(a.shape[0 if b.dim() == 3 else -2 :]) * b.shape[-1]


def _grouped_mm(
    output: Tensor, a: Tensor, b: Tensor, offsets: Tensor | None = None, *_: object
) -> Iterator[Product]:
    if offsets is None:
        yield from _matmul(output, a, b)
    elif b.dim() == 3:
        yield _plain(mc.grouped_mm(a, b, offsets), output)
    else:
        for group, (start, end) in enumerate(pairwise([0, *offsets.tolist()])):
            if a.dim() == 3:
                yield from _matmul(output[:, start:end], a[group], b[:, start:end])
            else:
                yield from _matmul(output[group], a[:, start:end], b[start:end])


def _scale_of(scales: Tensor, shape: tuple[int, int]) -> Tensor:
    return scales if scales.dim() == 2 else scales.reshape(shape)


def _scaled_mm(
    output: Tensor,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: object = None,
    use_fast_accum: bool = False,
    **_: object,
) -> Iterator[Product]:
    left = mc.quantized(a, _scale_of(scale_a, (-1, 1)))
    right = mc.quantized(b, _scale_of(scale_b, (1, -1)))
    operation = mc.mm(left, right) if bias is None else mc.addmm(bias, left, right)
    yield Product(operation, output, scaled_mm_arithmetic(a, use_fast_accum), (b, scale_b))


def _scaled_mm_obstacle(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: object = None,
    scale_result: object = None,
    out_dtype: torch.dtype | None = None,
    *_: object,
    **__: object,
) -> str | None:
    if scale_a.dtype is not torch.float32 or scale_b.dtype is not torch.float32:
        return "its block scales are swizzled"
    return "its output is scaled to 8 bits" if (out_dtype or a.dtype).itemsize == 1 else None


def _as_first_version(function: Callable[..., Any]) -> Callable[..., Any]:
    """For `_scaled_mm_v2`, whose scales come in lists, each with its recipes and swizzles."""

    def call(*args: Any, **_: object) -> Any:
        start = next(index for index, x in enumerate(args) if isinstance(x, list))
        scale_a, _a, _a, scale_b, _b, _b, bias, out_dtype, *rest = args[start:]
        is_fast = len(rest) == 2 and rest[1]
        return function(*args[:start], scale_a[0], scale_b[0], bias, None, out_dtype, is_fast)

    return call


def _int8_weights(output: Tensor, x: Tensor, codes: Tensor, scales: Tensor) -> Iterator[Product]:
    yield Product(mc.linear(x, mc.quantized(codes, scales[:, None])), output, None, (codes, scales))


def _int4_weights(
    output: Tensor, x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor
) -> Iterator[Product]:
    def unpack() -> Factor:
        scales, zeros = scales_and_zeros.permute(2, 1, 0)
        return mc.quantized(_packing.unpack_int4(packed), scales, 8, zeros, packed="uint4")

    yield Product(mc.linear(x, packed), output, None, (packed, scales_and_zeros), unpack)


def _convolution_work(output: Tensor, x: Tensor, weight: Tensor, *rest: Any, **_: object) -> int:
    is_transposed = rest[4]
    return (x if is_transposed else output).numel() * prod(weight.shape[1:])


def _convolution(
    output: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any, **_: object
) -> Iterator[Product]:
    yield Product(*_convolutions.forward(output, x, weight, bias, ConvolutionOptions(*rest[:6])))


def _convolution_backward_work(_: object, gradient: Tensor, *args: Any, **__: object) -> int:
    return _convolution_work(gradient, *args) * sum(args[-1][:2])


def _convolution_backward(
    outputs: tuple[Tensor, ...], gradient: Tensor, x: Tensor, weight: Tensor, *rest: Any
) -> Iterator[Product]:
    options, wanted = ConvolutionOptions(*rest[1:7]), rest[7]
    if wanted[0]:
        yield Product(*_convolutions.input_gradient(outputs[0], gradient, weight, options))
    if wanted[1]:
        yield Product(*_convolutions.weight_gradient(outputs[1], gradient, x, options))


def attention_work(
    _: object, query: Tensor, key: Tensor, value: Tensor, *__: object, **___: object
) -> int:
    return prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])


def _attention(overload: Any, causal_align: Any = "top_left") -> Operator:
    """The kernels order their arguments differently, and name them alike."""
    names = [argument.name for argument in overload._schema.arguments]

    def products(outputs: tuple[Tensor, ...], *args: Any, **kwargs: Any) -> Iterator[Product]:
        given = dict(zip(names, args, strict=False)) | kwargs
        operation = mc.attention(
            args[0],
            args[1],
            args[2],
            given.get("attn_mask", given.get("attn_bias")),
            is_causal=given.get("is_causal", False),
            causal_align=causal_align,
            scale=given.get("scale"),
        )
        yield _plain(operation, outputs[0])

    dropout_at = names.index("dropout_p")

    def obstacle(*args: Any, **_: object) -> str | None:
        return "it drops weights at random" if any(args[dropout_at : dropout_at + 1]) else None

    return Operator(attention_work, products, obstacle=obstacle, is_attention=True)


def checked_operators() -> dict[Any, Operator]:
    """By overload."""
    aten: Any = torch.ops.aten
    added = Operator(_depth_of(1), _add_product, 2, adds_to_first=True)
    by_name = {
        "linear": Operator(_depth_of(0), _linear, 1, _linear_obstacle, plain_kind="linear"),
        "mm": Operator(_depth_of(0), _matmul, 1, plain_kind="mm"),
        "bmm mv dot": Operator(_depth_of(0), _matmul, 1),
        "_int_mm": Operator(_depth_of(0), _matmul, 1, takes_integers=True),
        "vdot": Operator(_depth_of(0), _vdot),
        "addmm": Operator(_depth_of(1), _add_product, 2, adds_to_first=True, plain_kind="addmm"),
        "addmm_ baddbmm baddbmm_": added,
        "addmv addmv_": Operator(_depth_of(1), _addmv, 1, adds_to_first=True),
        "addbmm addbmm_": Operator(
            lambda output, _, a, *__, **___: output.numel() * a.shape[0] * a.shape[2],
            _addbmm,
            obstacle=_addbmm_obstacle,
            adds_to_first=True,
        ),
        "_addmm_activation": Operator(_depth_of(1), _addmm_activation, 2, adds_to_first=True),
        "_grouped_mm": Operator(_grouped_work, _grouped_mm, 1),
        "_scaled_mm": Operator(_depth_of(0), _scaled_mm, 1, _scaled_mm_obstacle),
        "_scaled_mm_v2": Operator(
            _depth_of(0), _as_first_version(_scaled_mm), 1, _as_first_version(_scaled_mm_obstacle)
        ),
        "_weight_int8pack_mm": Operator(_depth_of(0), _int8_weights, 1),
        "_weight_int4pack_mm_for_cpu": Operator(_depth_of(0), _int4_weights, 1),
        "convolution _convolution": Operator(_convolution_work, _convolution, 1),
    }
    # Releases of PyTorch differ in which of these they have.
    operators = {
        getattr(packet, overload): operator
        for names, operator in by_name.items()
        for packet in (getattr(aten, name) for name in names.split() if hasattr(aten, name))
        for overload in ("default", "out", "dtype", "dtype_out")
        if overload in packet.overloads()
    }
    operators[aten.convolution_backward.default] = Operator(
        _convolution_backward_work, _convolution_backward, 2
    )
    for kernel, causal_align in (
        ("flash_attention_for_cpu", "top_left"),
        ("flash_attention", "bottom_right"),
        ("efficient_attention", "top_left"),
        ("cudnn_attention", "top_left"),
        ("fused_attention_overrideable", "top_left"),
    ):
        if packet := getattr(aten, f"_scaled_dot_product_{kernel}", None):
            operators[packet.default] = _attention(packet.default, causal_align)
    return operators
