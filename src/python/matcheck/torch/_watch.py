"""The life of a watch, and its results."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self, Unpack

import torch
from torch import nn

from matcheck import _core
from matcheck._options import MonitorOptions
from matcheck._reports import Failure, LayerCounters
from matcheck.torch import _attachment, _table
from matcheck.torch._observer import Observer

_KEPT_FAILURES = 100
_CHANGED_WEIGHTS = (
    "the weights have changed since they were prepared. If that was meant, as with a write to "
    ".data or peft's merge_adapter(), call watch.forget_weights() after the change"
)


def _rank() -> int | None:
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if is_distributed else None


def _may_multiply(module: nn.Module) -> bool:
    is_stock = str(getattr(module.forward, "__module__", "")).startswith("torch.nn.modules.")
    return bool(module._parameters) or not is_stock


class Watch:
    """What `watch` returns. Its results stay readable after the `with` block."""

    def __init__(
        self,
        model: nn.Module,
        quiet: bool,
        on_failure: Callable[[Failure], None] | None,
        options: MonitorOptions,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"model is a {type(model).__name__}; expected a torch.nn.Module")
        self._failures: list[Failure] = []
        self._model = model
        self._quiet = quiet
        self._on_failure = on_failure
        self._options = options
        self._watcher = _core.make_watcher(options.copy())
        self._observer: Observer | None = None
        self._rank: int | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self._observer is not None:
            raise RuntimeError("this watch is running already")
        if not any(map(_may_multiply, self._model.modules())):
            raise ValueError("the model has no linear layer, and no other part that could multiply")
        self._rank = _rank()
        try:
            self._cleanup.callback(setattr, self, "_observer", None)
            self._observer = Observer(
                self._model,
                self._watcher,
                self._options,
                self._record,
                self._on_failure is not None,
                _attachment.follow_inductor,
                self._cleanup,
            )
            _attachment.attach(self._observer)
            self._cleanup.callback(self._observer.collect, is_ending=True)
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        if not self._quiet:
            print(self)

    def _record(self, failure: Failure) -> None:
        rank = _rank()
        text = failure.report.text
        if failure.culprit == "weights":
            text = f"{_CHANGED_WEIGHTS}\n{text}"
        if rank is not None:
            text = f"rank {rank}: {text}"
        report = dataclasses.replace(failure.report, text=text)
        failure = dataclasses.replace(failure, report=report, rank=rank)
        if len(self._failures) < _KEPT_FAILURES:
            self._failures.append(failure)
        if self._on_failure is not None:
            self._on_failure(failure)

    def _layers(self) -> tuple[LayerCounters, ...]:
        if self._observer is not None:
            self._observer.collect()
        return self._watcher.counters()

    def forget_weights(self) -> None:
        """Call it after changing weights through `.data`, which PyTorch does not track."""
        if self._observer is not None:
            self._observer.weights.forget()

    @property
    def failures(self) -> list[Failure]:
        """The first 100."""
        if self._observer is not None:
            self._observer.collect()
        return self._failures

    @failures.setter
    def failures(self, failures: list[Failure]) -> None:
        self._failures = failures

    @property
    def counters(self) -> dict[str, LayerCounters]:
        """By the modules' names in `named_modules`, with " (backward)" after that pass's."""
        return {layer.name: layer for layer in self._layers()}

    @property
    def ok(self) -> bool:
        """Whether something was checked, and every sampled call that has a check passed."""
        return _table.verdict(self._layers()) == "ok"

    @property
    def coverage(self) -> float:
        """Of the multiply-adds that ran, the share that it can check, sampling aside."""
        return self._watcher.coverage()

    def to_json(self) -> str:
        self._layers()
        return self._watcher.to_json()

    def table(self, all_layers: bool = False) -> str:
        """A line that sums up, and then the layers in trouble, or all of them."""
        layers, watcher = self._layers(), self._watcher
        checked = sum(layer.checked for layer in layers)
        calls = checked + sum(layer.skipped + layer.errors for layer in layers)
        facts = [f"coverage {_table.percent(self.coverage)}", f"{checked} of {calls} calls checked"]
        if watcher.attention_work > 0:
            share = watcher.recomputed_attention_work / watcher.attention_work
            facts.append(f"{_table.percent(share)} of attention's rows recomputed")
        facts.append(f"{watcher.seconds:.3g} s spent")
        title = "matcheck" if self._rank is None else f"matcheck, rank {self._rank}"
        summary = f"{title}: {_table.verdict(layers)}, {', '.join(facts)}"
        return _table.table(summary, layers, self._failures, all_layers)

    def __str__(self) -> str:
        return self.table()


def watch(
    model: nn.Module,
    *,
    quiet: bool = False,
    on_failure: Callable[[Failure], None] | None = None,
    **options: Unpack[MonitorOptions],
) -> Watch:
    """Checks each product that the model runs in a `with` block, forward and backward.

    It changes no output, and ends with a summary unless `quiet`. `rate` and `overhead_budget`
    sample the calls. `on_failure` runs inside the model's call, so raising there stops it.
    """
    return Watch(model, quiet, on_failure, options)
