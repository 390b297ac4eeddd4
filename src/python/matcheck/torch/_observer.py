"""What a running watch does with a product: it names, samples, prepares and checks it."""

import dataclasses
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import perf_counter
from typing import Any

import torch
from torch import Tensor, nn

import matcheck as mc
from matcheck import _core
from matcheck._contexts import context_for
from matcheck._operations import Operation, lower
from matcheck._options import MonitorOptions
from matcheck._reports import Failure
from matcheck._tensors import view
from matcheck.torch import _shortcuts, _silent_layers
from matcheck.torch._compiled import CompiledGraphs
from matcheck.torch._device_queue import DeviceQueue
from matcheck.torch._held import HeldProducts
from matcheck.torch._interception import Call, unseen
from matcheck.torch._operators import Product
from matcheck.torch._sites import Site, Sites, is_in_compiled_code
from matcheck.torch._weights import Prepared, Stored, Weights, has_stale_copy

_C: Any = torch._C

# Attention is recomputed, at 2 to 3 times the cost of an f32 kernel. This many multiply-adds take
# about as long as the rest of a check, and 1/64 of the rows about 5% of the kernel's time.
_FREE_ATTENTION_WORK = 1 << 22
_LEAST_ATTENTION_SHARE = 1 / 64


class Observer:
    def __init__(
        self,
        model: nn.Module,
        watcher: _core.Watcher,
        options: MonitorOptions,
        on_failure: Callable[[Failure], None],
        is_urgent: bool,
        on_tracing: Callable[[], None],
        cleanup: ExitStack,
    ) -> None:
        self.model = model
        self.watcher = watcher
        self.cleanup = cleanup
        self.saw_tracing = on_tracing
        self._chooses_attention_rows = options.get("row_share") is None
        self._row_share = options.get("row_share") or 1
        self._on_failure = on_failure
        self._keeps_evidence = options.get("evidence_directory") is not None
        self._is_urgent = is_urgent
        self.devices = DeviceQueue(watcher)
        self._parents: dict[int, Site] = {}
        self.weights = Weights(options, watcher, cleanup)
        self.held = HeldProducts(self.weights)
        start = perf_counter()
        self.sites = Sites(model, watcher, self._add_site)
        watcher.seconds += perf_counter() - start
        self.compiled = CompiledGraphs(watcher, self.weights, self.sites.root)
        watcher.on_failure = on_failure
        cleanup.callback(setattr, watcher, "on_failure", None)
        cleanup.callback(watcher.forget_known)

    def _add_site(self, site: Site) -> None:
        module = site.module
        if isinstance(module, nn.MultiheadAttention):
            self._parents[id(module.out_proj)] = site  # It multiplies by that weight itself.
        owner = self._parents.get(id(module), site)
        self.weights.read(owner, module)
        _silent_layers.follow(site, self.cleanup)
        if owner.is_layer:
            _ = owner.layer  # It is listed even if it never runs.
        # Either lets a change before the first call be seen.
        with unseen():
            if site.is_one_product and owner is site:
                self._prepare_ahead(module)
            for stored in self.weights.of(module):
                if not stored.prepared and not isinstance(module, nn.Embedding):
                    self.weights.take_fingerprint(stored)

    def _prepare_ahead(self, module: Any) -> None:
        weight = module._parameters.get("weight")
        if type(weight) is not nn.Parameter or weight.is_meta:
            return
        if isinstance(module, nn.modules.conv._ConvNd):
            layout: Any = {"groups": module.groups, "transposed": module.transposed}
            operation = mc.convolution(weight, weight, module.bias, **layout)
        else:
            kind = "linear" if isinstance(module, nn.Linear) else "mm"
            operation = Operation(kind, weight, weight, module.bias)
        with suppress(RuntimeError):  # It will count as an error when the layer is called.
            self.weights.prepared_for(Product(operation, weight))

    def begin_step(self) -> bool:
        """Whether this call of the model is to be intercepted."""
        return self.watcher.begin_step(not self._is_urgent)

    def saw(self, call: Call) -> None:
        self.watcher.check_copies()
        start = perf_counter()
        failures = self.held.release()
        try:
            failures += self._name_and_check(call)
        except Exception as error:  # It counts, but must not stop the model.
            self.watcher.refuse(self.sites.root.layer, f"{type(error).__name__}: {error}")
        self.watcher.seconds += perf_counter() - start
        self.announce(failures)

    def _name_and_check(self, call: Call) -> list[Failure]:
        running = self.sites.running()
        site = self._site_of(call, running)
        self.sites.mark_nodes(call.output, call.first_node, site)
        return [] if site is None else self._count_and_check(call, site, site is running)

    def _stored_weights(self, call: Call) -> Stored | None:
        """Most calls that are skipped can be named without them."""
        weights = call.weights if call.obstacle is None else None
        return None if weights is None else self.weights.find(weights)

    def _site_of(self, call: Call, running: Site | None) -> Site | None:
        if running is not None and running.is_layer:
            return running
        if running is None and _C._current_autograd_node() is not None:
            return self.sites.of_backward_pass(
                lambda: stored.owner if (stored := self._stored_weights(call)) else None
            )
        stored = self._stored_weights(call)
        owner = None if stored is None else stored.owner
        if owner is None and running and type(running.module) is nn.TransformerEncoderLayer:
            return self.sites.of(running.module.self_attn)  # This is its fused kernel.
        # A fused or compiled part runs its layers' products without calling the layers.
        is_own = stored is not None and running in stored.sites
        return running if is_own else owner or running

    def _count_and_check(self, call: Call, site: Site, is_running: bool) -> list[Failure]:
        obstacle = call.obstacle
        if not obstacle and call.args[0].is_cuda and torch.cuda.is_current_stream_capturing():
            obstacle = "a CUDA graph has captured it"
        if obstacle:
            self.watcher.leave_unchecked(site.layer, call.work, obstacle)
            return []
        share = self._share_of_rows(call, site)
        is_taken = self.watcher.takes(site.layer, call.work, share > 0)
        if call.operator.is_attention:
            self.watcher.attention_work += call.work
            self.watcher.recomputed_attention_work += call.work * share * is_taken
        if not is_taken:
            return []
        stored = self._stored_weights(call)
        if call.weights is not None and stored is None and is_running and site.module._parameters:
            self.weights.read(site, site.module)  # They may have been replaced or converted.
        if self.devices.is_busy and torch.is_grad_enabled():
            self.collect()  # Training is about to change the weights that confirm a suspect.
        is_inference = not torch.is_grad_enabled() and site.backward is not site
        with unseen():
            if stored is not None and (row := stored.row_changed_unused()) is not None:
                return [self._failure_before_first_use(site, row)]
            if is_running and site in self.held.sites and not is_in_compiled_code():
                self.held.hold(call, site, lambda kept: self._check(kept, site, share, False))
                return []
            return self._check(call, site, share, is_inference)

    def _failure_before_first_use(self, site: Site, row: list[int]) -> Failure:
        failure = self.watcher.fail_for_changed_weights(site.layer, row)
        text = f"fail: row {row} of the weights changed before their first use"
        report = dataclasses.replace(failure.report, text=text)
        no_evidence = "no product was wrong, so there is none to replay" * self._keeps_evidence
        return dataclasses.replace(failure, report=report, evidence_error=no_evidence)

    def _share_of_rows(self, call: Call, site: Site) -> float:
        if not (call.operator.is_attention and self._chooses_attention_rows):
            return self._row_share
        if _core.is_decoding(call.args[0].size(-2)):
            return self.watcher.is_turn_of_single_query(site.layer)
        return min(max(_FREE_ATTENTION_WORK / max(call.work, 1), _LEAST_ATTENTION_SHARE), 1)

    def _check(self, call: Call, site: Site, share: float, is_inference: bool) -> list[Failure]:
        """A call that cannot be checked must not stop the model."""
        products: Any = call.operator.products
        failures = []
        try:
            for product in products(call.output, *call.args, **call.kwargs):
                product = self._with_source_of_cast(product, site)
                start = perf_counter()
                prepared = self.weights.prepared_for(product)
                self.watcher.charge(site.layer, perf_counter() - start)
                if prepared is not None and is_inference and _is_plain(product.operation):
                    if self.devices.takes(product):
                        failures += self.devices.queue(product, prepared, site.layer)
                        continue
                    self._make_known(call, product, prepared, site)
                failures += self._check_now(product, prepared, site, share)
        except (TypeError, ValueError, RuntimeError) as error:
            self.watcher.refuse(site.layer, str(error))
        return failures

    def _with_source_of_cast(self, product: Product, site: Site) -> Product:
        """Under autocast, a layer's kernel sees a copy of the weight, which may be cached."""
        cast = product.operation.b
        weight = site.module._parameters.get("weight") if site.stock_class else None
        if not isinstance(cast, Tensor) or type(weight) is not nn.Parameter:
            return product
        is_cast = cast.shape == weight.shape and cast.dtype != weight.dtype
        is_cast = is_cast and weight.is_floating_point()
        if not is_cast or site.backward is site or not site.is_one_product:
            return product
        return product._replace(stored=(weight,), unpack=lambda: weight.to(cast.dtype))

    def _check_now(
        self, product: Product, prepared: Prepared | None, site: Site, share: float
    ) -> list[Failure]:
        operation = product.operation
        if prepared is not None or product.unpack is not None:
            factor = product.second_factor() if prepared is None else next(prepared.turns)
            operation = dataclasses.replace(operation, b=factor)
        output = view("output", product.output)
        described = lower(operation), output, product.arithmetic, share
        with site.lock:
            failure = self.watcher.check(
                site.layer, *described, context_for(product.output, output)
            )
        if failure is not None and prepared is not None and has_stale_copy(product, prepared):
            failure = dataclasses.replace(failure, culprit="weights")
        return [] if failure is None else [failure]

    def _make_known(self, call: Call, product: Product, prepared: Prepared, site: Site) -> None:
        """Leaves the next calls with these weights to C++, if they can only be this site's."""
        weights: Any = product.operation.b
        if (
            not _shortcuts.EXIST
            or call.operator.plain_kind is None
            or product.stored
            or weights.is_complex()
        ):
            return
        stored: Any = self.weights.find(weights)
        if [x for x in stored.sites if x.is_layer] != [site] or site in self.held.sites:
            return
        self.watcher.make_known(
            site.layer,
            call.operator.plain_kind,
            view("weights", weights),
            None if stored.tensor.is_inference() else stored.tensor,
            [probe._operand() for probe in prepared.probes],
            _shortcuts.precision_reader()() if weights.dtype is torch.float32 else None,
            product.arithmetic,
        )

    def collect(self, is_ending: bool = False) -> None:
        """Ends the checks that wait, on the host and on devices."""
        self.watcher.check_copies()
        self.announce(self.devices.collect(is_ending))

    def announce(self, failures: list[Failure]) -> None:
        for failure in failures:
            self._on_failure(failure)


def _is_plain(operation: Operation) -> bool:
    is_matrix = operation.kind in ("linear", "mm", "addmm") and isinstance(operation.a, Tensor)
    return is_matrix and operation.alpha == operation.beta == 1
