"""The description of attention."""

from dataclasses import dataclass
from typing import Literal

from matcheck import _core
from matcheck._operations import Operation
from matcheck._tensors import Tensor, require_tensor, view_if_given


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Attention(Operation):
    tensors: dict[str, Tensor | None]
    options: dict[str, object]

    def _lower(self) -> _core.Product:
        views = tuple(view_if_given(name, x) for name, x in self.tensors.items())
        return _core.make_attention(views, dict(self.options))


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *,
    is_causal: bool = False,
    causal_align: Literal["top_left", "bottom_right"] = "top_left",
    scale: float | None = None,
    window: tuple[int, int] | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Operation:
    """PyTorch's `scaled_dot_product_attention`. There may be fewer heads of keys than of queries.

    `window` is how many keys are visible before and after the aligned one, or -1 for all. `sinks`
    holds one more logit for each head, with no value.
    """
    required = {"query": query, "key": key, "value": value}
    optional = {"attn_mask": attn_mask, "sinks": sinks}
    for name, x in (required | {name: x for name, x in optional.items() if x is not None}).items():
        require_tensor(name, x)
    options: dict[str, object] = {
        "is_causal": is_causal,
        "causal_align": causal_align,
        "scale": scale,
        "window": window,
        "softcap": softcap,
    }
    tensors = {**required, **optional}
    return _Attention("attention", query, key, attn_mask, tensors=tensors, options=options)
