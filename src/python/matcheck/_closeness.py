"""Compares what `torch.testing.assert_close` takes: tensors, numbers and containers of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from matcheck._any_dtypes import compare_any, needs_stand_in, sets_tolerance
from matcheck._compare import compare
from matcheck._conversions import Array, dtype_name, epsilon_of, to_dense, to_numpy
from matcheck._options import CompareOptions
from matcheck._reports import CompareReport
from matcheck._tensors import is_torch, require_tensor, view

# A Python float does not say how precisely it was computed. This is PyTorch's rtol for them.
_NUMBER_TOL = 1e-7


def _is_sequence(x: object) -> bool:
    return isinstance(x, Sequence) and not isinstance(x, str | bytes)


def _is_number(x: object) -> bool:
    return isinstance(x, int | float | complex) and not isinstance(x, np.generic)


def _parts(x: Any) -> Any:
    return x.unbind() if is_torch(x) and x.is_nested else x


def _have_rare_dtype(*pair: Any) -> bool:
    return any(needs_stand_in(dtype_name(getattr(x, "dtype", None))) for x in pair)


def _compare(output: Any, reference: Any, options: CompareOptions) -> CompareReport:
    if not _have_rare_dtype(output, reference):
        return compare(output, reference, **options)
    same_dtype = not options.get("allow_wider_reference")
    return compare_any(to_numpy(output), to_numpy(reference), dict(options), same_dtype)


def _device(x: Any) -> tuple[str, int]:
    return view("the tensor", x).device


def _strides(x: Any) -> tuple[int, ...]:
    if is_torch(x):
        return tuple(to_dense(x).stride())
    array = to_numpy(x)
    return tuple(stride // array.itemsize for stride in array.strides)


@dataclass(frozen=True, kw_only=True)
class Closeness:
    options: CompareOptions
    equal_nan: bool
    allow_subclasses: bool
    check_device: bool
    check_dtype: bool
    check_layout: bool
    check_stride: bool

    def first_failure(self, output: Any, reference: Any, path: str = "") -> str | None:
        """Says how the first items that are not close differ, and where they lie."""
        where = f"item {path}: " if path else ""
        output, reference = _parts(output), _parts(reference)
        keys: Sequence[object]
        if isinstance(output, Mapping) and isinstance(reference, Mapping):
            missing = [key for key in reference if key not in output]
            extra = [key for key in output if key not in reference]
            if missing or extra:
                return f"{where}fail: the keys differ: missing {missing}, unexpected {extra}"
            keys = list(reference)
        elif _is_sequence(output) and _is_sequence(reference):
            if len(output) != len(reference):
                return f"{where}fail: the length is {len(output)}; expected {len(reference)}"
            keys = range(len(reference))
        else:
            try:
                failure = self._failure_of_items(output, reference)
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"{where}{error}") from None
            return failure and where + failure
        failures = (self.first_failure(output[k], reference[k], f"{path}[{k!r}]") for k in keys)
        return next(filter(None, failures), None)

    def _failure_of_items(self, output: Any, reference: Any) -> str | None:
        if output is None or reference is None:
            kinds = type(output).__name__, type(reference).__name__
            return None if output is reference else "fail: got {}, expected {}".format(*kinds)
        if not self.allow_subclasses and type(output) is not type(reference):
            raise TypeError(
                f"output is a {type(output).__name__}; expected a {type(reference).__name__}, "
                "since allow_subclasses is False"
            )
        options = self.options.copy()
        are_scalars = all(_is_number(x) or isinstance(x, np.generic) for x in (output, reference))
        numbers = [x for x in (output, reference) if _is_number(x)]
        has_floats = not all(isinstance(x, int) for x in numbers)
        if len(numbers) == 2 and has_floats and not sets_tolerance(self.options):
            options["tol"] = _NUMBER_TOL
        output, reference = (np.asarray(x) if _is_number(x) else x for x in (output, reference))
        require_tensor("output", output)
        require_tensor("reference", reference)
        if failure := self._failure_of_storage(output, reference):
            return failure
        output, reference = to_dense(output), to_dense(reference)
        may_move = (numbers or not self.check_device) and not _have_rare_dtype(output, reference)
        if may_move and _device(output) != _device(reference):
            output, reference = to_numpy(output), to_numpy(reference)
        may_convert = bool(numbers) or are_scalars or not self.check_dtype
        if may_convert:
            options["allow_wider_reference"] = True
        report = _compare(output, reference, options)
        if report.mismatch == "dtype" and may_convert:
            output, reference = self._in_one_dtype(to_numpy(output), to_numpy(reference))
            report = _compare(output, reference, options)
        if report.mismatch == "non_finite" and self.equal_nan:
            pair = to_numpy(output), to_numpy(reference)
            are_nan = np.isnan(pair[0]) & np.isnan(pair[1])
            output, reference = (np.where(are_nan, np.zeros((), x.dtype), x) for x in pair)
            report = _compare(output, reference, options)
        return None if report else report.text

    def _failure_of_storage(self, output: Any, reference: Any) -> str | None:
        are_torch = is_torch(output) and is_torch(reference)
        if are_torch and self.check_device and output.device != reference.device:
            return f"fail: the device is {output.device}; expected {reference.device}"
        if are_torch and self.check_layout and output.layout != reference.layout:
            return f"fail: the layout is {output.layout}; expected {reference.layout}"
        if self.check_stride:
            got, expected = _strides(output), _strides(reference)
            if got != expected:
                return f"fail: the strides are {got}; expected {expected}"
        return None

    def _in_one_dtype(self, output: Array, reference: Array) -> tuple[Array, Array]:
        """Without a tolerance that is the coarser float, since the default follows from it."""
        pair = output, reference
        coarser = max(pair, key=epsilon_of)
        dtype = coarser.dtype
        if any(x.dtype.kind == "c" for x in pair):
            is_coarse = epsilon_of(coarser) > np.finfo(float).eps and not sets_tolerance(
                self.options
            )
            dtype = np.dtype(np.complex64 if is_coarse else np.complex128)
        elif not epsilon_of(coarser):
            dtype = np.dtype(np.int64)
        elif sets_tolerance(self.options):
            dtype = np.dtype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            cast = output.astype(dtype), reference.astype(dtype)
        # A number beyond the coarser range is not close to an infinity or a NaN.
        if any((np.isfinite(x) != np.isfinite(y)).any() for x, y in zip(pair, cast, strict=True)):
            wide = np.complex128 if dtype.kind == "c" else np.float64
            return output.astype(wide), reference.astype(wide)
        return cast
