"""Compares two tensors in any two dtypes, through those that the library has."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from matcheck._compare import compare
from matcheck._conversions import SHORT_NAMES, Array, epsilon_of
from matcheck._reports import ComparedElement, CompareReport, Index

Options = dict[str, Any]

_FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_FLOATS = ("float64", "float32", "float16", "bfloat16", *_FP8, "complex64", "complex128")
_LIBRARY_DTYPES = (*_FLOATS, "int8", "uint8", "int16", "int32", "int64", "bool")


def sets_tolerance(options: Mapping[str, object]) -> bool:
    return any(options.get(name) is not None for name in ("tol", "rtol", "atol"))


def needs_stand_in(dtype: str) -> bool:
    """The wide unsigned integers and the MX types."""
    return dtype in SHORT_NAMES and dtype not in _LIBRARY_DTYPES


def _kind(x: Array) -> str:
    return next(kind for kind in ("float", "int", "complex", "bool") if kind in x.dtype.name)


def _widened(x: Array, dtype: Any, mask_value: float | None) -> Array:
    """Exact, except that the mask, which each dtype rounds in its own way, stays the mask."""
    if x.dtype == dtype:
        return x
    wide = x.astype(dtype)
    if mask_value is not None and x.dtype.name in _FLOATS:
        wide[x == np.float64(mask_value).astype(x.dtype)] = mask_value
    return wide


def _as_integers(output: Array, reference: Array) -> tuple[Array, Array]:
    pair = output, reference
    if all(x.dtype.name != "uint64" or x.max(initial=0) < 2**63 for x in pair):
        wide = np.int32 if max(x.itemsize for x in pair) <= 2 else np.int64
        return output.astype(wide, copy=False), reference.astype(wide, copy=False)
    # Only f64 has the range. Values that differ must still do so after their rounding.
    got, expected = (x.astype(np.float64) for x in pair)
    hidden = (got == expected) & (output.astype(np.uint64) != reference.astype(np.uint64))
    got[hidden] = np.nextafter(got[hidden], np.inf)
    return got, expected


def _against_finer(coarse: Array, fine: Array, options: Options) -> CompareReport:
    if fine.dtype.name not in _FLOATS or fine.itemsize <= coarse.itemsize:
        fine = _widened(fine, np.float32, options.get("mask_value"))
    widening: Options = options | {"allow_wider_reference": True}
    return compare(coarse, fine, **widening)


def _compare_mx(output: Array, reference: Array, options: Options) -> CompareReport:
    wide = max((np.dtype(np.float32), output.dtype, reference.dtype), key=lambda x: x.itemsize)
    got, expected = (_widened(x, wide, options.get("mask_value")) for x in (output, reference))
    report = compare(got, expected, **options | {"max_bias_ulps": None})
    if report.worst_element is None:
        return report
    # It would be counted in last places of the wide type.
    if report and options.get("max_bias_ulps") is not None:
        raise ValueError("max_bias_ulps cannot measure the bias of an MX type")
    return replace(report, bias_ulps=math.nan)


def _compare(output: Array, reference: Array, options: Options) -> CompareReport:
    if output.dtype.name == reference.dtype.name and output.dtype.name in _LIBRARY_DTYPES:
        return compare(output, reference, **options)
    if output.shape != reference.shape:
        return _refuse(output, reference)
    exact = options if sets_tolerance(options) else options | {"tol": 0}
    if _kind(output) == "int":
        return compare(*_as_integers(output, reference), **exact)
    coarse = max(output, reference, key=epsilon_of)
    # The MX types are so coarse that a default from their precision would pass anything.
    if coarse.dtype.name not in _FLOATS:
        return _compare_mx(output, reference, exact)
    if coarse is output:
        return _against_finer(output, reference, options)
    swapped = _against_finer(reference, output, options)
    return replace(swapped, text=swapped.text.replace("the reference is", "the output is"))


def _refuse(output: Array, reference: Array) -> CompareReport:
    """The library's report on two shapes, or else on two dtypes, for which it reads no element."""
    got, expected = np.zeros((), np.int8), np.zeros((), np.float32)
    return compare(np.broadcast_to(got, output.shape), np.broadcast_to(expected, reference.shape))


def _stored_value(x: Array, index: Index) -> int | float | complex:
    kind = {"int": int, "bool": int, "float": float, "complex": complex}[_kind(x)]
    value: int | float | complex = kind(x[index])
    return value


def _number_text(value: int | float | complex, x: Array) -> str:
    if isinstance(value, complex):
        return f"({_number_text(value.real, x.real)}, {_number_text(value.imag, x.real)})"
    # Nine digits tell any two floats apart.
    is_narrow = isinstance(value, float) and x.itemsize <= 4
    return f"{value:.9g}" if is_narrow else repr(value).removesuffix(".0")


def _in_stored_dtypes(report: CompareReport, output: Array, reference: Array) -> CompareReport:
    """The library saw stand-ins, so what its text says of types and values is written anew."""
    names = output.dtype.name, reference.dtype.name
    got, expected = (SHORT_NAMES.get(x, x) for x in names)
    finding = report.text.split(": ", 2)[2]
    against = "" if got == expected else f" with {expected}"
    if report.mismatch == "dtype":
        against, finding = "", f"the reference has dtype {expected}"
    text = f"{report.verdict}: compare {got}{list(output.shape)}{against}: {finding}"
    worst = report.worst_element
    if worst is not None:
        at = worst.index
        worst = ComparedElement(at, _stored_value(output, at), _stored_value(reference, at))
        values = _number_text(worst.got, output), _number_text(worst.expected, reference)
        clause = f"the worst is {list(at)}: got {values[0]}, expected {values[1]}"
        lines = (line.partition("the worst is ") for line in text.split("\n"))
        text = "\n".join(start + (clause if found else "") for start, found, _ in lines)
    return replace(report, text=text, dtype=names[0], reference_dtype=names[1], worst_element=worst)


def compare_any(
    output: Array, reference: Array, options: Options, same_dtype: bool
) -> CompareReport:
    differ = output.dtype.name != reference.dtype.name
    if _kind(output) != _kind(reference) or (same_dtype and differ):
        report = _refuse(output, reference)
    else:
        with np.errstate(all="ignore"):
            report = _compare(output, reference, options)
    return _in_stored_dtypes(report, output, reference)
