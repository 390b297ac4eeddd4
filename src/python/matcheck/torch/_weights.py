"""Recognises the model's parameters among a product's tensors, and keeps them prepared."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import cycle
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from matcheck import _core
from matcheck._convolution import Convolution
from matcheck._operations import Factor, Operation
from matcheck._options import ConvolutionOptions, MonitorOptions, PrepareOptions
from matcheck._prepared import PreparedWeights
from matcheck._tensors import view
from matcheck.torch._operators import Product
from matcheck.torch._sites import Site

# Each pass reads a parameter in its own way. Slices that keep changing would grow without end.
_MOST_COPIES = 4
_INTEGERS_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Prepared:
    """One way to read parameters as a product's second factor."""

    def __init__(self, probes: list[PreparedWeights], copy: Factor | None, stamp: object) -> None:
        self.probes = probes
        self.copy = copy
        """The factor, if it was cast or unpacked."""
        self.stamp = stamp
        self.turns = cycle(probes)


class Stored:
    """A parameter, or one of the tensors inside a quantised parameter."""

    def __init__(self, parameter: Tensor, tensor: Tensor, site: Site) -> None:
        self.parameter = parameter
        self.tensor = tensor
        self.sites = [site]
        self.prepared: dict[object, Prepared] = {}
        self.prepared_elements = 0
        self.gradient_hook: RemovableHandle | None = None
        self._fingerprint: tuple[object, Tensor] | None = None

    @property
    def owner(self) -> Site | None:
        """The linear layer or convolution that it belongs to."""
        return next((site for site in self.sites if site.is_layer), None)

    def stamp(self) -> tuple[int, int | None]:
        """It differs after any change that PyTorch tracks."""
        tensor = self.tensor
        return tensor.data_ptr(), None if tensor.is_inference() else tensor._version

    def unhook(self) -> None:
        if self.gradient_hook is not None:
            self.gradient_hook.remove()

    def _row_sums(self) -> Tensor:
        integers = _INTEGERS_BY_SIZE[self.tensor.element_size()]
        return self.tensor.detach().view(integers).sum(-1, dtype=integers)

    def take_fingerprint(self) -> None:
        """Stands in for checksums until a product shows how the parameter is read."""
        self._fingerprint = self.stamp(), self._row_sums()

    def drop_fingerprint(self) -> None:
        self._fingerprint = None

    def row_changed_unused(self) -> list[int] | None:
        """The index of a row that has changed without a trace. It answers only once."""
        fingerprint, self._fingerprint = self._fingerprint, None
        if fingerprint is None or fingerprint[0] != self.stamp():
            return None
        rows: list[list[int]] = (self._row_sums() != fingerprint[1]).nonzero()[:1].tolist()
        return rows[0] if rows else None

    def holds(self, x: Tensor, storage: int) -> bool:
        tensor = self.tensor
        offset = x.data_ptr() - tensor.data_ptr()
        is_within = x is tensor or 0 <= offset < tensor.numel() * tensor.element_size()
        return is_within and _storage_of(tensor) == storage


def _storage_of(x: Tensor) -> int:
    return int(x.untyped_storage()._cdata)


def _tensors_in(x: Any) -> Iterator[Tensor]:
    if nn.parameter.is_lazy(x) or x.layout is not torch.strided or x.is_meta or x.is_nested:
        return
    if not torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python):
        yield x
    elif hasattr(x, "__tensor_flatten__"):
        for name in x.__tensor_flatten__()[0]:
            if isinstance(inner := getattr(x, name), Tensor):
                yield from _tensors_in(inner)


def _layout_of(operation: Operation) -> bool | ConvolutionOptions | None:
    """As PreparedWeights takes it, or None if such weights cannot be prepared."""
    if isinstance(operation, Convolution):
        options = operation.options
        return ConvolutionOptions(groups=options.groups, transposed=options.transposed)
    if operation.kind == "linear":
        return True
    is_plain = type(operation) is Operation and operation.kind in ("mm", "addmm")
    return False if is_plain or operation.kind == "grouped_mm" else None


class Weights:
    def __init__(self, options: MonitorOptions, watcher: _core.Watcher, cleanup: ExitStack) -> None:
        self._options_of_probes = [
            PrepareOptions(
                groups=options.get("groups"),
                probe=options.get("probe"),
                seed=(watcher.seed + turn) % 2**64,
            )
            for turn in range(options.get("probes") or 1)
        ]
        cleanup.callback(self._unhook)
        self._on_forget = watcher.forget_known
        self._groups_for = watcher.groups_for
        self._by_storage: dict[int, list[Stored]] = {}
        self._by_module: dict[int, list[tuple[int, Stored]]] = {}

    def __iter__(self) -> Iterator[Stored]:
        return (stored for shared in list(self._by_storage.values()) for stored in shared)

    def _unhook(self) -> None:
        for stored in self:
            stored.unhook()

    def read(self, site: Site, module: nn.Module) -> None:
        """Takes in a module's own parameters as they are now, in place of its earlier ones."""
        # FSDP refills one parameter's memory with new values, and leaves no trace of that.
        is_refilled = getattr(module, "_is_fsdp_managed_module", False)
        parameters = [] if is_refilled else module._parameters.values()
        current = [
            (p, x) for p in parameters if isinstance(p, nn.Parameter) for x in _tensors_in(p)
        ]
        earlier = self._by_module.get(id(module), [])
        is_same = [(_storage_of(x), id(p)) for p, x in current] == [
            (storage, id(stored.parameter)) for storage, stored in earlier
        ]
        if is_same and all(site in stored.sites for _, stored in earlier):
            return
        for _, stored in earlier:
            stored.sites = [x for x in stored.sites if x is not site and x.module is not module]
        self._by_module[id(module)] = [self._add(p, x, site) for p, x in current]
        for storage, stored in earlier:
            if not stored.sites:
                stored.unhook()
                if rest := [x for x in self._by_storage.pop(storage, []) if x.sites]:
                    self._by_storage[storage] = rest
        self._on_forget()

    def _add(self, parameter: Tensor, tensor: Tensor, site: Site) -> tuple[int, Stored]:
        storage = _storage_of(tensor)
        shared = self._by_storage.setdefault(storage, [])
        stored = next((each for each in shared if each.tensor is tensor), None)
        if stored is None:
            shared.append(stored := Stored(parameter, tensor, site))
        else:
            stored.sites.append(site)
        return storage, stored

    def find(self, x: Tensor) -> Stored | None:
        """The parameter of which `x` is a view."""
        storage = _storage_of(x)
        return next((s for s in self._by_storage.get(storage, ()) if s.holds(x, storage)), None)

    def forget(self, parameter_ids: set[int] | None = None) -> None:
        """Expects new values in the parameters, or only in those that have one of these ids."""
        for stored in self:
            if parameter_ids is None or id(stored.parameter) in parameter_ids:
                self._forget(stored)

    def of(self, module: nn.Module) -> list[Stored]:
        return [stored for _, stored in self._by_module.get(id(module), ())]

    def forget_those_of(self, module: nn.Module) -> None:
        for stored in self.of(module):
            self._forget(stored)

    def _forget(self, stored: Stored) -> None:
        stored.drop_fingerprint()
        if stored.prepared:
            stored.prepared = {}
            stored.prepared_elements = 0
            self._on_forget()

    def prepared_for(self, product: Product) -> Prepared | None:
        """None unless the second factor is made of parameters alone."""
        operation = product.operation
        layout = _layout_of(operation)
        tensors: Any = product.stored or (operation.b,)
        sources = [source for source in map(self.find, tensors) if source is not None]
        is_lazy = tensors[0].is_conj() or tensors[0].is_neg()  # Its memory holds other values.
        if layout is None or len(sources) < len(tensors) or is_lazy:
            return None
        home = sources[0]
        forms = tuple((x.data_ptr(), x.shape, x.stride(), x.dtype) for x in tensors)
        key = layout, forms, getattr(operation.b, "dtype", None)
        stamp = [source.stamp() for source in sources]
        known = home.prepared.get(key)
        if known is not None and known.stamp == stamp:
            return known
        if known is not None or home.prepared_elements > _MOST_COPIES * home.tensor.numel():
            self._forget(home)
        factor: Any = product.second_factor()
        bias: Any = operation.bias
        row = bias if bias is not None and bias.dim() == 1 and bias.numel() > 1 else None
        # Whatever is wrong with the weights, the unprepared check will say.
        with suppress(TypeError, ValueError):
            probes = [
                PreparedWeights(factor, layout, row, x) for x in self._options(factor, layout)
            ]
            home.prepared[key] = Prepared(probes, factor if product.unpack else None, stamp)
            home.prepared_elements += tensors[0].numel()
            self._follow_gradients(home)
        return home.prepared.get(key)

    def _options(self, factor: Factor, layout: bool | ConvolutionOptions) -> list[PrepareOptions]:
        options = [x.copy() for x in self._options_of_probes]
        is_plain = isinstance(factor, Tensor) and factor.is_cpu and factor.is_floating_point()
        if is_plain and isinstance(layout, bool):
            matrix: Any = factor
            groups = self._groups_for(matrix.shape[0 if layout else -1], view("weight", matrix))
            for each in options:
                each["groups"] = groups
        return options

    def take_fingerprint(self, stored: Stored) -> None:
        if stored.tensor.dim() > 1 and stored.tensor.element_size() in _INTEGERS_BY_SIZE:
            stored.take_fingerprint()
            self._follow_gradients(stored)

    def _follow_gradients(self, stored: Stored) -> None:
        """A hand-written optimiser updates `weight.data`, which leaves no other trace."""
        parameter: Any = stored.parameter
        if parameter.requires_grad and not parameter.is_inference() and not stored.gradient_hook:
            stored.gradient_hook = parameter.register_hook(lambda _: self._forget(stored))


def has_stale_copy(product: Product, prepared: Prepared) -> bool:
    """Whether a factor that was cast or unpacked no longer agrees with its parameters."""
    if product.unpack is None:
        return False
    pair: Any = product.unpack(), prepared.copy
    now, before = (x.codes if dataclasses.is_dataclass(x) else x for x in pair)  # type: ignore[union-attr]
    return not torch.equal(now, before)
