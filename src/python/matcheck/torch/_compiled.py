"""Finds the products that Inductor has put into kernels of its own.

It leaves most to PyTorch's operators, which are checked as ever. The dispatcher sees no other.
"""

import re
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any
from weakref import finalize

from torch import Tensor

from matcheck import _core
from matcheck.torch._sites import Site
from matcheck.torch._weights import Weights

_REASON = "torch.compile has put it into a kernel of its own"
_NAMES_PRODUCT = re.compile(r"fused_\w*(mm|convolution|attention)|_tem_|aoti_torch_\w*mm")
_HAS_OWN_PRODUCT = re.compile(r"_micro_gemm|triton_tem_|fused_\w*flex_attention|aoti_torch_\w*mm")


class CompiledGraphs:
    def __init__(self, watcher: _core.Watcher, weights: Weights, root: Site) -> None:
        self._watcher = watcher
        self._weights = weights
        self._root = root
        self._hidden_by_graph: dict[int, list[tuple[Site, float]]] = {}

    def run(self, graph: Any, inputs: Sequence[Any], call: Callable[[], Any]) -> Any:
        if id(graph) in self._hidden_by_graph:
            outputs = call()
        else:
            outputs = self._study(graph, inputs, call)
            finalize(graph, self._hidden_by_graph.pop, id(graph), None)
        for site, work in self._hidden_by_graph[id(graph)]:
            self._watcher.leave_unchecked(site.layer, work, _REASON)
        return outputs

    def _work_by_name(self) -> dict[str, float]:
        return {layer.name: layer.multiply_adds for layer in self._watcher.counters()}

    def _study(self, graph: Any, inputs: Sequence[Any], call: Callable[[], Any]) -> Any:
        """A layer's product is hidden if its weights go in and nothing is seen to use them."""
        tensors = [x for x in inputs if isinstance(x, Tensor) and x.dim() > 1]
        elements = sum(x.numel() for x in tensors)
        sizes = {
            stored.sites[0]: stored.tensor.numel()
            for stored in map(self._weights.find, tensors)
            if stored is not None and len(stored.sites) == 1 and stored.sites[0].is_layer
        }
        del tensors  # The graph frees its inputs as it goes.
        before = self._work_by_name()
        outputs = call()
        new = {name: work - before.get(name, 0) for name, work in self._work_by_name().items()}
        seen = {site: new.get(site.name, 0) + new.get(site.backward.name, 0) for site in sizes}
        # The size of a hidden product is a guess: as many rows as the others have, or one.
        rows = median([seen[site] / sizes[site] for site in sizes if seen[site]] or [1])
        source = graph.source_code or ""
        hidden = [(site, sizes[site] * rows) for site in sizes if not seen[site]]
        if not hidden and _HAS_OWN_PRODUCT.search(source):
            hidden = [(self._root, elements)]
        self._hidden_by_graph[id(graph)] = hidden if _NAMES_PRODUCT.search(source) else []
        return outputs
