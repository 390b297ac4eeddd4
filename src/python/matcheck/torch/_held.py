"""Holds a product's check back until the hooks that were prepended during the watch have run.

Such a hook counts as a part of its module's kernel, since tests plant faults so.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from matcheck._reports import Failure
from matcheck.torch._hooks import first_tensor
from matcheck.torch._interception import Call, unseen
from matcheck.torch._sites import Site
from matcheck.torch._weights import Weights


class HeldOutput:
    """A module's last product, with what those hooks do to the module's output."""

    def __init__(self, output: Tensor, is_linear: bool) -> None:
        self._original = output
        self._is_linear = is_linear
        self._before: tuple[Tensor, Tensor] | None = None
        self.copy = output.detach().clone()

    def before_hooks(self, result: Tensor | None) -> None:
        if result is not None and result.numel() == self.copy.numel():
            self._before = result, result.detach().clone()

    def after_hooks(self, hooked: Tensor | None) -> None:
        if self._before is None or hooked is None or hooked.shape != self._before[0].shape:
            return
        result, values = self._before
        is_changed = ~torch.isclose(hooked.to(values.dtype), values, 0, 0, equal_nan=True)
        is_view = result.data_ptr() == self._original.data_ptr() and result.dtype == self.copy.dtype
        if is_view and self.copy.stride() == self._original.stride():
            place = self.copy.as_strided(result.shape, result.stride())
            place.copy_(torch.where(is_changed, hooked, place))
        elif self._is_linear and is_changed.any():
            # A quantised layer scales its product, so the change is scaled back.
            scale = self.copy.double().norm() / values.double().norm()
            change = torch.where(is_changed, (hooked.double() - values) * scale, 0)
            self.copy.copy_(self.copy + change.reshape(self.copy.shape))


class _ThreadState(threading.local):
    held: tuple[Site, HeldOutput, Callable[[], list[Failure]]] | None = None


class HeldProducts:
    def __init__(self, weights: Weights) -> None:
        self.sites: set[Site] = set()
        """Those that have had such a hook."""
        self._weights = weights
        self._thread = _ThreadState()

    def hold(self, call: Call, site: Site, check: Callable[[Call], list[Failure]]) -> None:
        """The module may go on to change any of the tensors in place."""
        result: Any = first_tensor(call.output)

        def kept(x: object) -> object:
            return x.clone() if isinstance(x, Tensor) and self._weights.find(x) is None else x

        held = HeldOutput(result, isinstance(site.module, nn.Linear))
        output = held.copy if result is call.output else (held.copy, *call.output[1:])
        kwargs = {name: kept(x) for name, x in call.kwargs.items()}
        call = call._replace(args=tuple(map(kept, call.args)), kwargs=kwargs, output=output)
        self._thread.held = site, held, lambda: check(call)

    def of(self, module: nn.Module) -> HeldOutput | None:
        held = self._thread.held
        return held[1] if held is not None and held[0].module is module else None

    def release(self) -> list[Failure]:
        held, self._thread.held = self._thread.held, None
        if held is None:
            return []
        with unseen():
            return held[2]()
