"""One-line checks for tests."""

from typing import Unpack

from matcheck._compare import compare
from matcheck._operations import Factor, Operation
from matcheck._options import CompareOptions, VerifyOptions
from matcheck._prepared import PreparedWeights
from matcheck._tensors import Tensor
from matcheck._verify import Expectation, verify


def assert_verified(
    operation: Operation | Expectation, output: Factor, **options: Unpack[VerifyOptions]
) -> None:
    """Raises AssertionError unless `verify` passes; an inconclusive check is no pass.

    Where the operands are at hand it recomputes every element and diagnoses a failure.
    """
    __tracebackhide__ = True
    if isinstance(operation, Operation) and not (
        isinstance(operation.b, PreparedWeights) and operation.b.detached
    ):
        options.setdefault("depth", "exhaustive")
        options.setdefault("diagnose", True)
    report = verify(operation, output, **options)
    if not report:
        raise AssertionError(report.text)


def assert_close(output: Tensor, reference: Tensor, **options: Unpack[CompareOptions]) -> None:
    """Raises AssertionError unless `compare` passes."""
    __tracebackhide__ = True
    report = compare(output, reference, **options)
    if not report:
        raise AssertionError(report.text)
