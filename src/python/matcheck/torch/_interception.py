"""Which threads' products are intercepted, and who hears of them.

A TorchDispatchMode would run Python for every operator, and make PyTorch take other paths. So the
products alone get a kernel, under a dispatch key that is off unless a thread turns it on. PyTorch
reserves DeferredInit for a library outside it. That key comes before autocast, autograd and every
mode, so what is checked is what the model gets.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from matcheck import _core
from matcheck.torch._operators import Arguments, Keywords, Operator

_C: Any = torch._C
KEY_NAME = "DeferredInit"
KEY = _C._parse_dispatch_key(KEY_NAME)

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Call(NamedTuple):
    operator: Operator
    args: Arguments
    kwargs: Keywords
    output: Any
    work: int
    first_node: int
    """Autograd's nodes for this call have this sequence number or a later one."""
    obstacle: str | None = None

    @property
    def weights(self) -> Tensor | None:
        position = self.operator.weights_at
        return None if position is None else self.args[position]


class Observer(Protocol):
    watcher: _core.Watcher

    def saw(self, call: Call, /) -> None: ...
    def saw_tracing(self) -> None: ...


class _ThreadState(threading.local):
    work_seen = 0


observers: list[Observer] = []
_thread = _ThreadState()


def outside_dynamo(function: _Function) -> _Function:
    """Keeps torch.compile from compiling a function that compiled code happens to call."""
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "skip_code"):  # Before PyTorch 2.7.
        frames.skip_code(function.__code__)
        return function
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@contextmanager
def unseen() -> Iterator[None]:
    """Hides our own operators from autograd, autocast and the user's modes."""
    with (
        _C.DisableTorchFunction(),
        _C._DisableTorchDispatch(),
        _C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


def set_observers(running: list[Observer]) -> None:
    _core.set_sole_watcher(running[0].watcher if len(running) == 1 else None)
    observers[:] = running


def intercept_in_this_thread(is_on: bool) -> None:
    _C._dispatch_tls_set_dispatch_key_included(KEY, is_on)


def is_on_in_this_thread() -> bool:
    return bool(_C._dispatch_tls_is_dispatch_key_included(KEY))


def work_seen() -> int:
    """By this thread so far. A shortcut counts as 1, which shows that there was one."""
    return _thread.work_seen + _core.shortcuts_taken()


def report(call: Call) -> None:
    _thread.work_seen += call.work
    for observer in observers:
        observer.saw(call)
