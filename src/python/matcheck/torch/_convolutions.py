"""A convolution and its two gradients, each as an operation, its output and its arithmetic."""

from torch import Tensor, unflatten
from torch.nn.functional import pad

from matcheck._convolution import convolution
from matcheck._operations import Operation
from matcheck._options import ConvolutionOptions
from matcheck.torch._arithmetic import convolution_arithmetic, gradient_arithmetic, on_axes

_Described = tuple[Operation, Tensor, str | None]


def forward(
    output: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, options: ConvolutionOptions
) -> _Described:
    operation = convolution(x, weight, bias, **options._asdict())
    return operation, output, convolution_arithmetic(operation)


def _excess(wide: Tensor, narrow: Tensor, weight: Tensor, options: ConvolutionOptions) -> list[int]:
    """How many places at the end of each padded axis of `wide` lie past the last window."""
    spacings = (on_axes(each, weight) for each in options[:3])
    return [
        size + 2 * padding - (windows - 1) * stride - (taps - 1) * dilation - 1
        for size, windows, taps, stride, padding, dilation in zip(
            wide.shape[2:], narrow.shape[2:], weight.shape[2:], *spacings, strict=True
        )
    ]


def _without_excess(
    wide: Tensor, narrow: Tensor, weight: Tensor, options: ConvolutionOptions
) -> Tensor:
    """`wide`, padded and cut so that the windows cover it exactly."""
    sides = zip(
        on_axes(options.padding, weight), _excess(wide, narrow, weight, options), strict=True
    )
    return pad(wide, [n for side, cut in reversed(list(sides)) for n in (side, side - cut)])


def input_gradient(
    result: Tensor, gradient: Tensor, weight: Tensor, options: ConvolutionOptions
) -> _Described:
    arithmetic = gradient_arithmetic(result, weight, options, is_of_weight=False)
    if options.transposed:
        gradient = _without_excess(gradient, result, weight, options)
        options = options._replace(transposed=False, padding=0, output_padding=0)
    else:
        excess = _excess(result, gradient, weight, options)
        options = options._replace(transposed=True, output_padding=excess)
    return convolution(gradient, weight, **options._asdict()), result, arithmetic


def weight_gradient(
    result: Tensor, gradient: Tensor, x: Tensor, options: ConvolutionOptions
) -> _Described:
    """The batch takes the place of the channels, and the stride that of the dilation."""
    wide, narrow = (gradient, x) if options.transposed else (x, gradient)
    wide = _without_excess(wide, narrow, result, options)
    operation = convolution(
        unflatten(wide, 1, (options.groups, -1)).transpose(0, 2).flatten(1, 2),
        narrow.transpose(0, 1),
        stride=options.dilation,
        dilation=options.stride,
        groups=options.groups,
    )
    arithmetic = gradient_arithmetic(x, result, options, is_of_weight=True)
    return operation, result.transpose(0, 1), arithmetic
