"""The life of a watch: its hooks, its results and its table."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Self, Unpack

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from matcheck import _core
from matcheck._options import MonitorOptions
from matcheck._reports import Failure, LayerCounters
from matcheck._text import printable
from matcheck.torch._layers import Layer, kind_of_layer

_KEPT_FAILURES = 100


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
        self.failures: list[Failure] = []
        """The first 100."""
        self._model = model
        self._quiet = quiet
        self._on_failure = on_failure
        self._monitor = _core.make_monitor(options)
        self._layers: list[Layer] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        if self._layers:
            raise RuntimeError("this watch is running already")
        with ExitStack() as cleanup:
            cleanup.callback(self._layers.clear)
            self._attach(cleanup)
            if not self._layers:
                raise ValueError(
                    "the model has no linear layer or convolution that hooks can reach"
                )
            cleanup.callback(register_optimizer_step_post_hook(self._after_step).remove)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()
        if not self._quiet:
            print(self)

    def _attach(self, cleanup: ExitStack) -> None:
        unused: set[nn.Module] = set()
        for name, module in self._model.named_modules():
            kind = kind_of_layer(module)
            if kind is None or module in unused:
                continue
            if isinstance(module, nn.MultiheadAttention):
                unused.add(module.out_proj)  # Its parent multiplies by its weight itself.
                # The fast path fuses the products into one kernel.
                mha = torch.backends.mha
                cleanup.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
                mha.set_fastpath_enabled(False)
            text = (name or type(module).__name__).encode(errors="backslashreplace").decode()
            self._layers.append(kind(text, self._monitor, self._record))
            for hook in self._layers[-1].attach(module):
                cleanup.callback(hook.remove)

    def _after_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        stepped = {id(x) for group in optimizer.param_groups for x in group["params"]}
        for layer in self._layers:
            layer.forget_weights(stepped)

    def _record(self, failure: Failure) -> None:
        if len(self.failures) < _KEPT_FAILURES:
            self.failures.append(failure)
        if self._on_failure is not None:
            self._on_failure(failure)

    def forget_weights(self) -> None:
        """Call it after changing weights through `.data`, which PyTorch does not track."""
        for layer in self._layers:
            layer.forget_weights()

    @property
    def counters(self) -> dict[str, LayerCounters]:
        """By the layers' names in `named_modules`."""
        return {layer.name: layer for layer in self._monitor.counters()}

    @property
    def ok(self) -> bool:
        """Whether something was checked, and every sampled call passed."""
        layers = self._monitor.counters()
        has_trouble = any(x.failed or x.inconclusive or x.errors for x in layers)
        return any(x.checked for x in layers) and not has_trouble

    def to_json(self) -> str:
        return self._monitor.to_json()

    def __str__(self) -> str:
        layers = self._monitor.counters()
        columns = ("checked", "skipped", "failed", "inconclusive", "errors")
        rows: list[tuple[str, ...]] = [("layer", *columns, "worst margin")]
        for layer in layers:
            counts = (str(getattr(layer, column)) for column in columns)
            margin = f"{layer.worst_margin:.3g}" if layer.checked else "-"
            rows.append((printable(layer.name), *counts, margin))
        if any(layer.checked_share < 1 for layer in layers):
            shares = ["rows", *(f"{x.checked_share:.1%}" if x.checked else "-" for x in layers)]
            rows = [(*row, share) for row, share in zip(rows, shares, strict=True)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        lines += [printable(f"{x.name}: not checked: {x.last_error}") for x in layers if x.errors]
        if self.failures:
            first = self.failures[0]
            lines.append(f"first failure, in {printable(first.layer)}: {first.report}")
        return "\n".join(lines)


def watch(
    model: nn.Module,
    *,
    quiet: bool = False,
    on_failure: Callable[[Failure], None] | None = None,
    **options: Unpack[MonitorOptions],
) -> Watch:
    """Checks each linear layer and convolution that runs in a `with` block.

    It changes no output, and ends with a table unless `quiet`. `rate` and `overhead_budget` sample
    the calls. `on_failure` runs inside the model's call, so raising there stops it.
    """
    return Watch(model, quiet, on_failure, options)
