"""Checks in two steps, of which the first does not wait for the device."""

import threading
from typing import Any, Generic, TypeVar, Unpack, overload

from matcheck import _core
from matcheck._contexts import context_for
from matcheck._operations import Operation, lower
from matcheck._options import CheckOptions, CompareOptions
from matcheck._reports import CompareReport, Report
from matcheck._tensors import Tensor, view

_Outcome = TypeVar("_Outcome", Report, CompareReport)


class Pending(Generic[_Outcome]):
    """A check that was queued on a device. It refers to no tensor."""

    def __init__(self, queued: _core.PendingReport | _core.PendingComparison) -> None:
        self._queued = queued
        self._thread = threading.current_thread()


def enqueue_verify(
    operation: Operation, output: Tensor, **options: Unpack[CheckOptions]
) -> Pending[Report]:
    """Queues `verify` on the current stream. Later work on that stream may reuse the tensors.

    With host tensors it does the whole check.
    """
    result = view("output", output)
    context = context_for(output, result)
    return Pending(_core.enqueue_verify(lower(operation), result, options, context))


def enqueue_compare(
    output: Tensor, reference: Tensor, **options: Unpack[CompareOptions]
) -> Pending[CompareReport]:
    """The same for `compare`."""
    result = view("output", output)
    context = context_for(output, result)
    return Pending(_core.enqueue_compare(result, view("reference", reference), options, context))


@overload
def collect(pending: Pending[_Outcome], /) -> _Outcome: ...
@overload
def collect(pending: Pending[Report], operation: Operation, output: Tensor, /) -> Report: ...
@overload
def collect(
    pending: Pending[CompareReport], output: Tensor, reference: Tensor, /
) -> CompareReport: ...
def collect(
    pending: Pending[Any],
    first: Operation | Tensor | None = None,
    second: Tensor | None = None,
    /,
) -> Report | CompareReport:
    """Waits for a queued check and returns its report, in the thread that queued it.

    Pass the check's two arguments again if its tensors are unchanged. Suspects are then confirmed,
    where otherwise a small error is inconclusive.
    """
    if not isinstance(pending, Pending):
        raise TypeError(f"pending is a {type(pending).__name__}; expected a queued check")
    if pending._thread is not threading.current_thread():
        raise RuntimeError("another thread queued this check; expected it to collect it too")
    queued = pending._queued
    if first is None and second is None:
        return queued.collect()
    if first is None or second is None:
        raise TypeError("one argument of the check is given; expected both or none")
    if isinstance(queued, _core.PendingReport) and isinstance(first, Operation):
        result = view("output", second)
        return queued.collect_with(lower(first), result, context_for(second, result))
    if isinstance(queued, _core.PendingComparison) and not isinstance(first, Operation):
        result = view("output", first)
        return queued.collect_with(result, view("reference", second), context_for(first, result))
    raise TypeError("the arguments are those of another kind of check; expected the queued one's")
