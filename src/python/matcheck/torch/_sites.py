"""Tells which module of the model, and which pass, a product belongs to."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from types import FrameType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from matcheck import _core

_CALL_OF_MODULE = nn.Module._call_impl.__code__
_START_OF_BACKWARD = torch.autograd.graph._engine_run_backward.__code__
_CONVOLUTIONS = tuple(
    getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose") for rank in (1, 2, 3)
)


def stock_class(module: nn.Module) -> Any:
    """The linear layer or convolution that a module's class derives from, if any."""
    for kind in type(module).__mro__:
        # GPT-2 and its kin keep their weights transposed, in a class called Conv1D.
        is_conv1d = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
        if kind is nn.Linear or kind in _CONVOLUTIONS or is_conv1d:
            return kind
    return None


class Site:
    """One pass of one module."""

    def __init__(self, name: str, module: nn.Module, watcher: _core.Watcher) -> None:
        self.name = name
        self.module = module
        self._watcher = watcher
        self.stock_class = stock_class(module)
        self.is_layer = self.stock_class is not None or isinstance(module, nn.MultiheadAttention)
        self.lock = threading.Lock()
        """A check sets the share of rows for its layer, so two must not overlap."""

    @cached_property
    def layer(self) -> _core.Layer:
        """A module gets counters only once it multiplies."""
        return self._watcher.add(self.name)

    @cached_property
    def backward(self) -> "Site":
        site = Site(f"{self.name} (backward)", self.module, self._watcher)
        site.backward = site
        return site

    @property
    def is_one_product(self) -> bool:
        """Whether its forward is known to be input x weight + bias."""
        return self.stock_class is not None and all(
            getattr(getattr(self.module, name), "__func__", None) is getattr(self.stock_class, name)
            for name in ("forward", "_conv_forward")
            if hasattr(self.stock_class, name)
        )


def _frames() -> Iterator[FrameType]:
    """Those of this pass, from the innermost."""
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and frame.f_code is not _START_OF_BACKWARD:
        yield frame
        frame = frame.f_back


def is_in_compiled_code(frames: Iterable[FrameType] | None = None) -> bool:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    return dynamo is not None and any(
        frame.f_globals is vars(dynamo) and frame.f_code.co_name == "compile_wrapper"
        for frame in (_frames() if frames is None else frames)
    )


class Sites:
    """Reads the call stack, since a hook on each module would cost more than the checks."""

    def __init__(
        self, model: nn.Module, watcher: _core.Watcher, on_new: Callable[[Site], None]
    ) -> None:
        self._model = model
        self._watcher = watcher
        self._on_new = on_new
        self._by_module: dict[int, Site] = {}
        self._class_names: set[str] = set()
        self._strangers: WeakValueDictionary[int, nn.Module] = WeakValueDictionary()
        self._tag = object()
        self._read_model()
        self.root = self._by_module[id(model)]

    def _read_model(self) -> None:
        for name, module in self._model.named_modules():
            text = (name or type(module).__name__).encode(errors="backslashreplace").decode()
            known = self._by_module.get(id(module))
            if known is not None and known.name == text:
                continue
            site = self._by_module[id(module)] = Site(text, module, self._watcher)
            self._class_names.update(kind.__name__ for kind in type(module).__mro__)
            self._on_new(site)

    def of(self, module: nn.Module) -> Site | None:
        """It notices modules that have been added to the model."""
        site = self._by_module.get(id(module))
        if "_is_replica" in vars(module):
            return self.root  # nn.DataParallel makes new ones for each call.
        if site is None and id(module) not in self._strangers:
            self._read_model()
            site = self._by_module.get(id(module))
            if site is None:
                self._strangers.update({id(x): x for x in module.modules()})
        return site

    def running(self) -> Site | None:
        """The innermost of the model's modules that is being called."""
        is_in_stranger = False
        frames = []
        for frame in _frames():
            frames.append(frame)
            if frame.f_code is _CALL_OF_MODULE:
                module = frame.f_locals["self"]
                # A compiled module's own call may have been compiled away.
                module = module._orig_mod if "_orig_mod" in module._modules else module
                if site := self.of(module):
                    return site
                is_in_stranger |= not isinstance(module, torch.fx.GraphModule)
        for frame in frames:
            # Such as `forward` or `generate`, called by name.
            is_method = frame.f_code.co_qualname.partition(".")[0] in self._class_names
            if is_method and (site := self._by_module.get(id(frame.f_locals.get("self")))):
                return site
        return self.root if not is_in_stranger and is_in_compiled_code(frames) else None

    def mark_nodes(self, output: object, first_node: int, site: Site | None) -> None:
        """Leaves the site on the autograd nodes of one call, for `of_backward_pass`."""
        result = output[0] if isinstance(output, tuple) else output
        node: Any = result.grad_fn if isinstance(result, Tensor) else None
        # A linear layer's product lies behind a view and perhaps an addition.
        while node is not None and first_node <= node._sequence_nr() < 2**63:
            node.metadata.setdefault(self._tag, site)
            if node.name().startswith(("Mm", "Addmm", "Bmm")) or not node.next_functions:
                return
            node = node.next_functions[0][0]

    def of_backward_pass(self, owner: Callable[[], Site | None]) -> Site | None:
        """For the node that autograd is running. `owner()` is the layer whose weights it reads."""
        node: Any = torch._C._current_autograd_node()
        marks = node.metadata
        site: Site | None = marks[self._tag] if self._tag in marks else owner() or self.root
        return site and site.backward
