"""The description of a convolution, and its prepared weights."""

from dataclasses import dataclass
from typing import Literal

from matcheck import _core
from matcheck._operations import Operation, Weights, operand
from matcheck._options import ConvolutionOptions, PrepareOptions, Spacing
from matcheck._prepared import PreparedWeights
from matcheck._tensors import Tensor, require_tensor, view, view_if_given


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Convolution(Operation):
    input: Tensor
    options: ConvolutionOptions

    def _lower(self) -> _core.Product:
        views = (
            view("input", self.input),
            operand("weight", self.b),
            view_if_given("bias", self.bias),
        )
        return _core.make_convolution(views, self.options)


def convolution(
    input: Tensor,
    weight: Weights,
    bias: Tensor | None = None,
    *,
    stride: Spacing = 1,
    padding: Spacing = 0,
    dilation: Spacing = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: Spacing = 0,
) -> Operation:
    """PyTorch's `conv1d` to `conv3d`, or with `transposed` its `conv_transpose1d` to `3d`.

    `weight` may come from `prepare_convolution`.
    """
    require_tensor("input", input)
    if not isinstance(weight, PreparedWeights):
        require_tensor("weight", weight)
    options = ConvolutionOptions(stride, padding, dilation, transposed, output_padding, groups)
    return Convolution("convolution", input, weight, bias, input=input, options=options)


def prepare_convolution(
    weight: Tensor,
    *,
    bias: Tensor | None = None,
    groups: int = 1,
    transposed: bool = False,
    checksum_groups: int | None = None,
    seed: int | None = None,
    probe: Literal["random", "row_sum"] | None = None,
    activation_rms: float | None = None,
) -> PreparedWeights:
    """Prepares `weight` for convolutions with these `groups`. Pass a `bias` with huge entries.

    `checksum_groups` is what the other functions call `groups`.
    """
    options = PrepareOptions(
        groups=checksum_groups, seed=seed, probe=probe, activation_rms=activation_rms
    )
    layout = ConvolutionOptions(groups=groups, transposed=transposed)
    return PreparedWeights(weight, layout, bias, options)
