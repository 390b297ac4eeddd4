"""Seeded convolutions, and kernels that compute them. The studies and the tests share these."""

import math
import random
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F

import matcheck as mc

DATA = (
    "normal",
    "positive",
    "constant",
    "periodic",
    "sparse",
    "outliers",
    "cancelling",
    "equal_channels",
    "tiny",
    "huge",
)


@dataclass(frozen=True)
class Case:
    x: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def operation(self, weight: mc.PreparedWeights | None = None) -> mc.Operation:
        return mc.convolution(self.x, weight or self.weight, self.bias, **self.options)

    def prepare(self) -> mc.PreparedWeights:
        layout = {key: self.options[key] for key in ("groups", "transposed") if key in self.options}
        return mc.prepare_convolution(self.weight, bias=self.bias, **layout)

    def to(self, dtype: torch.dtype) -> Self:
        bias = None if self.bias is None else self.bias.to(dtype)
        return replace(self, x=self.x.to(dtype), weight=self.weight.to(dtype), bias=bias)

    def run(self) -> torch.Tensor:
        """By PyTorch."""
        options = dict(self.options)
        kind = "conv_transpose" if options.pop("transposed", False) else "conv"
        function = getattr(F, f"{kind}{self.weight.dim() - 2}d")
        output: torch.Tensor = function(self.x, self.weight, self.bias, **options)
        return output


def make_case(
    x_shape: tuple[int, ...],
    weight_shape: tuple[int, ...],
    dtype: torch.dtype = torch.float32,
    data: str = "normal",
    has_bias: bool = True,
    **options: Any,
) -> Case:
    """Draws from PyTorch's generator. `x_shape` has an axis of images."""
    x, weight = (torch.randn(shape, dtype=torch.float64) for shape in (x_shape, weight_shape))
    is_transposed = options.get("transposed", False)
    channels = weight_shape[1] * options.get("groups", 1) if is_transposed else weight_shape[0]
    depth = max(weight.numel() // max(channels, 1), 1)
    # Its first axis is the output's channels, and its second the input's.
    filters = weight.transpose(0, 1) if is_transposed else weight
    size = 1.0
    if data == "positive":
        x.abs_(), weight.abs_()
    elif data == "constant":
        x.fill_(0.1 + torch.rand(()).item()), weight.fill_(0.1 + torch.rand(()).item())
    elif data == "periodic":
        x.fill_(0.3)
        period = torch.tensor([0.1, 0.2, -0.3] if torch.rand(()) < 0.5 else [0.1, 0.2, 0.4, -0.7])
        weight = period.double()[torch.arange(weight.numel()) % len(period)].reshape(weight_shape)
    elif data == "sparse":
        x *= torch.rand(x_shape) < 0.05
        weight *= torch.rand(weight_shape) < 0.2
    elif data == "outliers":
        gain = 10 if dtype is torch.float16 else 1000
        x[:, 2::29] *= gain
        filters[1::31] *= gain
    elif data == "cancelling":
        # An edge filter on a smooth image.
        x = 1 + 0.1 * torch.rand_like(x)
        signs = torch.linspace(1, -1, weight_shape[2]).sign().reshape(-1, *[1] * (x.dim() - 3))
        weight = signs * (0.5 + 0.1 * torch.rand_like(weight))
    elif data == "equal_channels":
        x = 0.7 * x[:, :1].sign().expand(x_shape).contiguous()
        weight.fill_(0.1 + torch.rand(()).item())
    elif data in ("tiny", "huge"):
        limits = torch.finfo(dtype)
        # A huge sum has to stay finite in any order.
        size = limits.tiny * 4 if data == "tiny" else limits.max / (32 * depth)
        x *= math.sqrt(size)
        weight *= math.sqrt(size)
    bias = size * torch.randn(channels, dtype=torch.float64) if has_bias else None
    return Case(x, weight / math.sqrt(depth), bias, options).to(dtype)


def random_case(rng: random.Random, dtype: torch.dtype, data: str, pixels: int) -> Case:
    """Any dimensions, options and memory formats, with about this many inputs in a channel."""
    dimensions = rng.choice((1, 2, 2, 3))
    groups = rng.choice((1, 1, 1, 2, 5))
    inputs, outputs = rng.choice((1, 3, 16, 40)), rng.choice((1, 2, 7, 20, 48))

    def each(*choices: int) -> list[int]:
        return [rng.choice(choices) for _ in range(dimensions)]

    taps, stride, dilation = each(1, 2, 3, 3, 4), each(1, 1, 2, 3), each(1, 1, 1, 2)
    if rng.random() < 0.15:
        taps = each(1)
    options: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = each(0) if rng.random() < 0.3 else each(0, 1, 2, 3)
    side = round(pixels ** (1 / dimensions))
    extents = [max(side + shift, 7) for shift in each(-1, 0, 2)]
    channels = (groups * outputs, inputs)
    if rng.random() < 0.35:
        channels = (groups * inputs, outputs)
        extents = [max(x // step, 7) for x, step in zip(extents, stride, strict=True)]
        options |= {"transposed": True, "output_padding": [rng.randrange(x) for x in stride]}
    x_shape = (rng.choice((1, 1, 2, 3)), groups * inputs, *extents)
    case = make_case(x_shape, (*channels, *taps), dtype, data, rng.random() < 0.6, **options)
    x, weight = (channels_last(t) if rng.random() < 0.4 else t for t in (case.x, case.weight))
    return replace(case, x=x, weight=weight)


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def by_rounded_taps(case: Case) -> torch.Tensor:
    """Starts from the bias, and adds the taps from last to first in the tensors' dtype."""
    wide = replace(case, bias=None).to(torch.float64)
    output = torch.zeros_like(wide.run(), dtype=case.x.dtype)
    if case.bias is not None:
        output += case.bias.reshape(-1, *[1] * (case.weight.dim() - 2))
    for tap in reversed(list(np.ndindex(*case.weight.shape[2:]))):
        one = torch.zeros_like(wide.weight)
        one[:, :, *tap] = wide.weight[:, :, *tap]
        output += replace(wide, weight=one).run().to(output.dtype)
    return output


def winograd_matrices(tile: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A^T, G and B^T of F(tile, 3), on the usual points and infinity."""
    points = [Fraction(x) for x in (0, 1, -1, 2, -2, 0.5, -0.5)[: tile + 1]]
    outputs = [[p**i for p in points] + [Fraction(i == tile - 1)] for i in range(tile)]
    filters, inputs = [], []
    for p in points:
        others = [q for q in points if q != p]
        filters.append([p**i / math.prod(p - q for q in others) for i in range(3)])
        inputs.append([*np.poly(np.array(others, float))[::-1], 0])
    filters.append([Fraction(0), Fraction(0), Fraction(1)])
    inputs.append(list(np.poly(np.array(points, float))[::-1]))
    a, g, b = (torch.tensor(np.array(x, float)) for x in (outputs, filters, inputs))
    return a, g, b


def by_winograd(case: Case, tile: int) -> torch.Tensor:
    """F(tile, 3) on every axis, in the tensors' dtype. It adds one channel after the other."""
    a, g, b = (x.to(case.x.dtype) for x in winograd_matrices(tile))
    dimensions = case.x.dim() - 2
    padding = case.options.get("padding", 0)
    extents = [x + 2 * padding - 2 for x in case.x.shape[2:]]
    x = F.pad(case.x, [pad for n in extents[::-1] for pad in (padding, padding + -n % tile)])
    for axis in range(dimensions):
        x = x.unfold(2 + axis, tile + 2, tile)

    def transformed(values: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
        for _ in range(dimensions):
            values = values.movedim(-dimensions, -1) @ matrix.T
        return values

    x, weight = transformed(x, b), transformed(case.weight, g)
    weight = weight.reshape(*weight.shape[:2], *[1] * dimensions, *weight.shape[2:])
    total = x[:, :1] * weight[:, 0]
    for channel in range(1, x.shape[1]):
        total += x[:, channel : channel + 1] * weight[:, channel]
    output = transformed(total, a)
    for axis in range(dimensions):
        output = output.movedim(2 + dimensions, 3 + axis).flatten(2 + axis, 3 + axis)
        output = output.narrow(2 + axis, 0, extents[axis])
    return output if case.bias is None else output + case.bias.reshape(-1, *[1] * dimensions)


def by_nnpack(case: Case) -> torch.Tensor:
    """NNPACK chooses among Winograd's F(6, 3) and Fourier tiles of 8 and 16."""
    padding = [case.options.get("padding", 0)] * 2
    return torch._nnpack_spatial_convolution(case.x, case.weight, case.bias, padding)
