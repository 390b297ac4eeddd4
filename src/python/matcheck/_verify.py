"""Checks of products."""

from collections.abc import Callable
from typing import Unpack

from matcheck import _core
from matcheck._contexts import context_for, new_context
from matcheck._operations import Factor, Operation, lower
from matcheck._options import ProbeOptions, VerifyOptions
from matcheck._quantized import memory_of
from matcheck._reports import Report, TorchNpuReport
from matcheck._tensors import Tensor, view


class Expectation:
    """The checksums that an output must have. It refers to none of the operands."""

    def __init__(self, checksums: _core.Expectation) -> None:
        self._checksums = checksums

    @property
    def size_bytes(self) -> int:
        return self._checksums.size_bytes


def verify(
    operation: Operation | Expectation, output: Factor, **options: Unpack[VerifyOptions]
) -> Report:
    """Tells whether `output` is the result of `operation`, and where it is not.

    `arithmetic` names the kernel's shortcuts, as in "tf32+reduced_split_k". `depth="exhaustive"`
    recomputes every element, and `diagnose=True` looks for the pattern of a failure.
    An invalid call raises ValueError or TypeError.
    """
    result = memory_of("output", output)
    if isinstance(operation, Expectation):
        if not isinstance(result, _core.View):
            raise TypeError("output is quantised; expected the operation, not an expectation")
        context = context_for(output, result)
        return _core.verify_expectation(operation._checksums, result, options, context)
    return _core.verify(lower(operation), result, options, context_for(output, result))


def expect(operation: Operation, **options: Unpack[ProbeOptions]) -> Expectation:
    """Call this before a kernel that may overwrite its operands, and `verify` after it."""
    product = lower(operation)
    context = context_for(operation.a, memory_of("a", operation.a))
    return Expectation(_core.expect(product, options, context))


def torch_npu_checksum(
    a: Tensor, b: Tensor, c: Tensor, rerun: Callable[[], Tensor]
) -> TorchNpuReport:
    """The rule of `torch_npu.matmul_checksum`, for those who migrate from it. Prefer `verify`.

    If a row is flagged, `rerun()` must compute `a @ b` again and return it in a new tensor.
    """
    if not callable(rerun):
        raise TypeError(f"rerun is a {type(rerun).__name__}; expected a function")
    result = view("c", c)

    def run_again() -> _core.View:
        second = view("the result of rerun", rerun())
        context_for(c, result)  # On an NPU this hands the new launch to the stream.
        return second

    # A context of its own, since rerun may itself run checks.
    context = new_context(c, result)
    return _core.torch_npu_checksum(view("a", a), view("b", b), result, run_again, context)
