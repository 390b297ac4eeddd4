"""Compares two tensors in any dtypes that files hold, through those that the library has."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

import matcheck
from matcheck._cli import dtypes
from matcheck._cli.wording import with_flags
from matcheck._conversions import Array, epsilon_of
from matcheck._reports import ComparedElement, CompareReport

Options = dict[str, Any]

_FP8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_FLOATS = ("float64", "float32", "float16", "bfloat16", *_FP8, "complex64", "complex128")
_LIBRARY_DTYPES = (*_FLOATS, "int8", "uint8", "int16", "int32", "int64", "bool")
_TOLERANCES = {"tol", "rtol", "atol"}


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
    return matcheck.compare(coarse, fine, allow_wider_reference=True, **options)


def _with_sides_swapped(report: CompareReport) -> CompareReport:
    text = re.sub(r"got (.+), expected (.+)", r"got \2, expected \1", report.text)
    text = text.replace("the reference is zero", "the output is zero")
    worst = report.worst_element
    if worst is not None:
        worst = replace(worst, got=worst.expected, expected=worst.got)
    return replace(report, text=text, worst_element=worst)


def _compare_mx(output: Array, reference: Array, options: Options) -> CompareReport:
    wide = max((np.dtype(np.float32), output.dtype, reference.dtype), key=lambda x: x.itemsize)
    got, expected = (_widened(x, wide, options.get("mask_value")) for x in (output, reference))
    report = matcheck.compare(got, expected, **options | {"max_bias_ulps": None})
    if report.worst_element is None:
        return report
    # It would be counted in last places of the wide type.
    if report and "max_bias_ulps" in options:
        raise ValueError("--max-bias-ulps cannot measure the bias of an MX type")
    return replace(report, bias_ulps=math.nan)


def _compare(output: Array, reference: Array, options: Options) -> CompareReport:
    if output.dtype.name == reference.dtype.name and output.dtype.name in _LIBRARY_DTYPES:
        return matcheck.compare(output, reference, **options)
    if output.shape != reference.shape:
        return _refuse(output, reference)
    exact = options if _TOLERANCES & options.keys() else options | {"tol": 0}
    if _kind(output) == "int":
        return matcheck.compare(*_as_integers(output, reference), **exact)
    coarse = max(output, reference, key=epsilon_of)
    # The MX types are so coarse that a default from their precision would pass anything.
    if coarse.dtype.name not in _FLOATS:
        return _compare_mx(output, reference, exact)
    if coarse is output:
        return _against_finer(output, reference, options)
    return _with_sides_swapped(_against_finer(reference, output, options))


def _refuse(output: Array, reference: Array) -> CompareReport:
    """The library's report on two shapes, or else on two dtypes, for which it reads no element."""
    got, expected = np.zeros((), np.int8), np.zeros((), np.float32)
    return matcheck.compare(
        np.broadcast_to(got, output.shape), np.broadcast_to(expected, reference.shape)
    )


def _in_stored_dtypes(report: CompareReport, output: Array, reference: Array) -> CompareReport:
    names = output.dtype.name, reference.dtype.name
    got, expected = map(dtypes.short_name, names)
    against = "" if got == expected or report.mismatch == "dtype" else f" with {expected}"
    text = re.sub(r"compare \w+(\[.*?\])", rf"compare {got}\1{against}", report.text, count=1)
    text = re.sub(r"has dtype \w+", f"has dtype {expected}", text)
    worst = report.worst_element
    if worst is not None and _kind(output) == "int":
        worst = ComparedElement(worst.index, int(output[worst.index]), int(reference[worst.index]))
        text = re.sub(r"got \S+, expected \S+", f"got {worst.got}, expected {worst.expected}", text)
    return replace(
        report, text=with_flags(text), dtype=names[0], reference_dtype=names[1], worst_element=worst
    )


def compare(output: Array, reference: Array, options: Options, same_dtype: bool) -> CompareReport:
    differ = output.dtype.name != reference.dtype.name
    if _kind(output) != _kind(reference) or (same_dtype and differ):
        report = _refuse(output, reference)
    else:
        with np.errstate(all="ignore"):
            report = _compare(output, reference, options)
    return _in_stored_dtypes(report, output, reference)
