"""The checks that a watch leaves to devices, without waiting for them."""

from threading import get_ident
from typing import Any

from matcheck import _core
from matcheck._contexts import context_for
from matcheck._reports import Failure
from matcheck._tensors import view, view_if_given
from matcheck.torch._operators import Product
from matcheck.torch._weights import Prepared

# For a model that is only ever called in parts. Each poll costs a copy from the device.
_QUEUED_BETWEEN_POLLS = 1024


class DeviceQueue:
    def __init__(self, watcher: _core.Watcher) -> None:
        self._watcher = watcher
        self._threads: dict[_core.Context, int] = {}
        self._queued = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._threads)

    def takes(self, product: Product) -> bool:
        return not product.output.is_cpu

    def queue(self, product: Product, prepared: Prepared, layer: _core.Layer) -> list[Failure]:
        operation: Any = product.operation
        output = view("output", product.output)
        context = context_for(product.output, output)
        operands = view("input", operation.a), view_if_given("bias", operation.bias), output
        weights = next(prepared.turns)._operand()
        self._threads[context] = get_ident()
        failure = self._watcher.queue(layer, weights, operands, product.arithmetic, context)
        self._queued += 1
        found = self.poll() if self._queued % _QUEUED_BETWEEN_POLLS == 0 else []
        return found if failure is None else [*found, failure]

    def _own_contexts(self) -> list[_core.Context]:
        return [context for context, thread in list(self._threads.items()) if thread == get_ident()]

    def poll(self) -> list[Failure]:
        """What the devices have found so far."""
        return [x for context in self._own_contexts() for x in self._watcher.poll(context)]

    def collect(self, is_ending: bool) -> list[Failure]:
        """Waits for this thread's checks, or at the end for all."""
        failures: list[Failure] = []
        for context in list(self._threads) if is_ending else self._own_contexts():
            del self._threads[context]
            failures += self._watcher.collect(context)
        return failures
