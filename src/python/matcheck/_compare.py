"""Comparisons, norms and tolerances."""

from typing import Unpack

from matcheck import _core
from matcheck._contexts import context_for
from matcheck._conversions import dtype_name
from matcheck._options import CompareOptions
from matcheck._reports import CompareReport
from matcheck._tensors import Tensor, view


def compare(output: Tensor, reference: Tensor, **options: Unpack[CompareOptions]) -> CompareReport:
    """Tells whether `output` is close to `reference`, as a whole and row by row.

    `tol` bounds the relative L2 error, and by default follows from the dtype. `rtol` and `atol`
    test each element. With none of the three, one element that is far off fails too.
    `max_bias_ulps` bounds the mean error toward zero. A NaN, another shape or another dtype fails.
    """
    result = view("output", output)
    return _core.compare(result, view("reference", reference), options, context_for(output, result))


def relative_l2(output: Tensor, reference: Tensor) -> float:
    """|output - reference| / |reference| in the L2 norm."""
    result = view("output", output)
    return _core.relative_l2(result, view("reference", reference), context_for(output, result))


def asum(x: Tensor, *, n: int | None = None, incx: int | None = None) -> float:
    """The sum of |re| + |im|: of all elements, or as in BLAS of `n` that lie `incx` apart."""
    values = view("x", x)
    if n is not None:
        return _core.asum_strided(n, values, 1 if incx is None else incx, context_for(x, values))
    if incx is not None:
        raise TypeError("incx is given without n; expected both")
    return _core.asum(values, context_for(x, values))


def rounding_error(x: Tensor, narrow: object) -> float:
    """The relative L2 error of rounding `x` to a float dtype, given as such or by its name."""
    return _core.rounding_error(view("x", x), dtype_name(narrow))


def query_precision_bound(
    err: float, factor: float, floor: float, cap: float, slack: float = 0.0
) -> float:
    """A tolerance from a measured error: min(cap, max(floor, factor * err + slack))."""
    return _core.query_precision_bound(err, factor, floor, cap, slack)
