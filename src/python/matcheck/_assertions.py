"""One-line checks for tests."""

import warnings
from collections.abc import Callable
from typing import Unpack

from matcheck import _core
from matcheck._closeness import Closeness
from matcheck._contexts import context_for
from matcheck._operations import Factor, Operation, lower
from matcheck._options import CompareOptions, VerifyOptions
from matcheck._prepared import PreparedWeights
from matcheck._quantized import memory_of
from matcheck._verify import Expectation, verify

_ABSENT = object()


def assert_verified(
    operation: Operation | Expectation, output: Factor, **options: Unpack[VerifyOptions]
) -> None:
    """Raises AssertionError unless `verify` passes; an inconclusive check is no pass.

    Where the operands are at hand it recomputes every element, names the cause of a failure on
    the first line, and warns if they are too regular to show a transposition.
    """
    __tracebackhide__ = True
    if isinstance(operation, Expectation):
        report = verify(operation, output, **options)
        if not report:
            raise AssertionError(report.text)
        return
    product = lower(operation)
    if not (isinstance(operation.b, PreparedWeights) and operation.b.detached):
        options.setdefault("depth", "exhaustive")
        options.setdefault("diagnose", True)
    result = memory_of("output", output)
    passes, text = _core.assess(product, result, options, context_for(output, result))
    if not passes:
        raise AssertionError(text)
    if text:
        warnings.warn(f"matcheck: {text}", stacklevel=2)


def _one_of(**given: object) -> object:
    values = [value for value in given.values() if value is not _ABSENT]
    if len(values) != 1:
        raise TypeError(f"assert_close takes exactly one of {' and '.join(given)}")
    return values[0]


def assert_close(
    output: object = _ABSENT,
    reference: object = _ABSENT,
    *,
    actual: object = _ABSENT,
    expected: object = _ABSENT,
    msg: str | Callable[[str], str] | None = None,
    equal_nan: bool = False,
    allow_subclasses: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    **options: Unpack[CompareOptions],
) -> None:
    """Raises AssertionError unless `compare` passes on each pair of tensors or numbers.

    These may lie in nested sequences and mappings. The keywords are those of `compare` and of
    `torch.testing.assert_close`, which calls the two sides `actual` and `expected`.
    """
    __tracebackhide__ = True
    closeness = Closeness(
        options=options,
        equal_nan=equal_nan,
        allow_subclasses=allow_subclasses,
        check_device=check_device,
        check_dtype=check_dtype,
        check_layout=check_layout,
        check_stride=check_stride,
    )
    failure = closeness.first_failure(
        _one_of(output=output, actual=actual), _one_of(reference=reference, expected=expected)
    )
    if failure is not None:
        raise AssertionError(failure if msg is None else msg(failure) if callable(msg) else msg)
