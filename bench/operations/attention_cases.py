"""Inputs of attention, correct kernels and planted bugs, for its measurements and its tests."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

import matcheck

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.half, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Case:
    """The arguments of `matcheck.attention`, with tensors of [batch, heads, rows, width]."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    is_causal: bool = False
    causal_align: Literal["top_left", "bottom_right"] = "top_left"
    scale: float | None = None
    window: tuple[int, int] | None = None
    softcap: float | None = None
    sinks: Tensor | None = None

    def operation(self) -> matcheck.Operation:
        return matcheck.attention(**vars(self))

    def factor(self) -> float:
        return self.query.shape[-1] ** -0.5 if self.scale is None else self.scale

    def added(self, dtype: torch.dtype) -> Tensor:
        """All that hides or biases keys, as one additive mask."""
        queries, keys = self.query.shape[-2], self.key.shape[-2]
        shift = keys - queries if self.causal_align == "bottom_right" else 0
        before, after = self.window or (-1, -1)
        visible = torch.ones(queries, keys, dtype=torch.bool)
        if self.is_causal or after >= 0:
            visible = visible.tril(shift + (0 if self.is_causal else after))
        if before >= 0:
            visible = visible.triu(shift - before)
        if self.attn_mask is None:
            bias = torch.zeros((), dtype=dtype)
        elif self.attn_mask.dtype == torch.bool:
            bias = torch.where(self.attn_mask, 0, -torch.inf).to(dtype)
        else:
            bias = self.attn_mask.to(dtype)
        return torch.where(visible, bias, -torch.inf)

    def for_each_query_head(self, x: Tensor) -> Tensor:
        return x.repeat_interleave(self.query.shape[1] // x.shape[1], 1)

    def logits(self, scores: Tensor, added: Tensor) -> Tensor:
        scores = scores * self.factor()
        if self.softcap is not None:
            scores = self.softcap * torch.tanh(scores / self.softcap)
        return scores + added


Kernel = Callable[[Case], Tensor]


def pytorch(case: Case, backend: SDPBackend) -> Tensor:
    assert case.softcap is None and case.sinks is None
    is_plain = case.attn_mask is None and case.window is None and case.causal_align == "top_left"
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(
            case.query,
            case.key,
            case.value,
            None if is_plain else case.added(case.query.dtype),
            is_causal=is_plain and case.is_causal,
            scale=case.scale,
            enable_gqa=True,
        )


def tiled(case: Case, tile: int = 64, sums_rounded: bool = False, rescales: bool = True) -> Tensor:
    """An online softmax that rounds its weights to the values' dtype, as FlashAttention does."""
    wide = torch.promote_types(case.query.dtype, torch.float32)
    query = case.query.to(wide)
    key, value = (case.for_each_query_head(x).to(wide) for x in (case.key, case.value))
    added = case.added(wide)
    top = torch.full((*query.shape[:-1], 1), torch.finfo(wide).min, dtype=wide)
    total, output = torch.zeros_like(top), torch.zeros_like(top)
    for start in range(0, key.shape[-2], tile):
        part = slice(start, start + tile)
        logits = case.logits(query @ key[..., part, :].mT, added[..., part])
        new_top = torch.maximum(top, logits.amax(-1, keepdim=True))
        weights, kept = (logits - new_top).exp(), (top - new_top).exp()
        rounded = weights.to(case.value.dtype).to(wide)
        total = total * kept + (rounded if sums_rounded else weights).sum(-1, keepdim=True)
        output = output * (kept if rescales else 1) + rounded @ value[..., part, :]
        top = new_top
    if case.sinks is not None:
        total = total + (case.sinks.to(wide)[:, None, None] - top).exp()
    return (output / total).to(case.query.dtype)


def eager(case: Case) -> Tensor:
    """Stores every intermediate tensor in the inputs' dtype."""
    dtype = case.query.dtype

    def product(a: Tensor, b: Tensor) -> Tensor:
        # The same numbers as a 16-bit matmul gives, much sooner on most CPUs.
        wide = torch.promote_types(dtype, torch.float32)
        return (a.to(wide) @ b.to(wide)).to(dtype)

    scores = product(case.query, case.for_each_query_head(case.key).mT)
    logits = case.logits(scores, case.added(dtype))
    if case.sinks is not None:
        sinks = case.sinks.to(dtype)[:, None, None].expand(*logits.shape[:-1], 1)
        logits = torch.cat([logits, sinks], -1)
        logits = logits - logits.amax(-1, keepdim=True)
    weights = logits.softmax(-1)[..., : case.key.shape[-2]]
    return product(weights, case.for_each_query_head(case.value))


def exact(case: Case) -> Tensor:
    wide = replace(
        case, query=case.query.double(), key=case.key.double(), value=case.value.double()
    )
    return eager(wide)


# Each with the arithmetic that it needs declared.
KERNELS: dict[str, tuple[Kernel, str]] = {
    "PyTorch flash": (partial(pytorch, backend=SDPBackend.FLASH_ATTENTION), "ieee"),
    "PyTorch math": (partial(pytorch, backend=SDPBackend.MATH), "ieee"),
    "tiled": (tiled, "ieee"),
    "tiled, rounded sum": (partial(tiled, tile=16, sums_rounded=True), "ieee"),
    "eager": (eager, "rounded_scores"),
}

Triple = tuple[Tensor, Tensor, Tensor]


def _tokens(q: Tensor, k: Tensor, v: Tensor, noise: float = 0) -> Triple:
    token = torch.randint(3, (k.shape[-2],)) % k.shape[-2]
    return q, k[..., token, :] + noise * k, v[..., token, :] + noise * v


def _sink(q: Tensor, k: Tensor, v: Tensor) -> Triple:
    k[..., 0, :], v[..., 0, :] = 8 * k.shape[-1] ** -0.5, v[..., 0, :] / 100
    return q + 1, k, v


def _outliers(q: Tensor, k: Tensor, v: Tensor) -> Triple:
    q[..., [0, -1]] += 12
    k[..., [0, -1]] += torch.tensor([12, -12])
    v[..., 1] *= 50
    return q, k, v


def _ramp(x: Tensor) -> Tensor:
    return torch.linspace(-1, 1, x.shape[-2])[:, None].expand_as(x)


# Each turns normal numbers into a kind of queries, keys and values.
DATA: dict[str, Callable[[Tensor, Tensor, Tensor], Triple]] = {
    "normal": lambda q, k, v: (q, k, v),
    "peaked": lambda q, k, v: (q, 6 * k, v),
    "flat": lambda q, k, v: (q, k / 300, v + 2),
    "constant": lambda q, k, v: (q, k * 0 + 0.3, v * 0 + 0.7),
    "constant rows": lambda q, k, v: (q[..., :1] + 0 * q, k[..., :1] + 0 * k, v),
    "positive": lambda q, k, v: (q.abs(), k.abs(), v.abs()),
    "offset": lambda q, k, v: (q, k + 5, v + 3),
    "three tokens": _tokens,
    "near ties": partial(_tokens, noise=1 / 2000),
    "values are keys": lambda q, k, v: (q / 300, k, k.clone()),
    "rising": lambda q, k, v: (q.abs(), _ramp(k) / 4, _ramp(v) + v / 100),
    "two halves": lambda q, k, v: (q, k / 1000, 0.7 * _ramp(v).sign()),
    "sink": _sink,
    "outliers": _outliers,
    "tiny": lambda q, k, v: (q, k, v * 1e-5),
}


def make_case(
    kind: str,
    dtype: torch.dtype,
    queries: int,
    keys: int,
    width: int,
    heads: tuple[int, int] = (4, 2),
    batch: int = 1,
) -> Case:
    shapes = [(heads[0], queries), (heads[1], keys), (heads[1], keys)]
    wide = torch.promote_types(dtype, torch.float32)
    q, k, v = DATA[kind](*(torch.randn(batch, *shape, width, dtype=wide) for shape in shapes))
    return Case(q.to(dtype), k.to(dtype), v.to(dtype))


def _padding(case: Case, hidden: float) -> Case:
    """Hides the first third of the keys, so that the first rows of a square see none."""
    keys = case.key.shape[-2]
    mask = torch.zeros(keys, dtype=case.query.dtype)
    mask[: keys // 3] = max(hidden, torch.finfo(mask.dtype).min)
    return replace(case, attn_mask=mask, is_causal=True, causal_align="bottom_right")


def _alibi(case: Case) -> Case:
    slopes = 2.0 ** -torch.arange(1.0, case.query.shape[1] + 1)[:, None, None] / 8
    distances = torch.arange(case.key.shape[-2]).flip(0)
    return replace(case, attn_mask=(-slopes * distances)[None].to(case.query.dtype))


def _scattered(case: Case) -> Case:
    return replace(case, attn_mask=torch.rand(case.query.shape[-2], case.key.shape[-2]) < 0.5)


VARIANTS: dict[str, Callable[[Case], Case]] = {
    "plain": lambda case: case,
    "causal": lambda case: replace(case, is_causal=True),
    "window": lambda case: replace(case, window=(20, 3), causal_align="bottom_right"),
    "boolean mask": _scattered,
    "padding of -1e9": partial(_padding, hidden=-1e9),
    "lowest padding": partial(_padding, hidden=-torch.inf),
    "alibi": _alibi,
    "softcap": lambda case: replace(case, softcap=5.0),
    "sinks": lambda case: replace(case, sinks=3 * torch.randn(case.query.shape[1])),
}


def kernels_for(case: Case) -> dict[str, tuple[Kernel, str]]:
    is_extended = case.softcap is not None or case.sinks is not None
    return {k: v for k, v in KERNELS.items() if not (is_extended and k.startswith("PyTorch"))}


def _one_key_hidden(case: Case) -> Tensor:
    keys = case.key.shape[-2]
    return tiled(replace(case, attn_mask=torch.arange(keys) != keys // 2))


def _padding_counted(case: Case) -> Tensor:
    key, value = (pad(x, (0, 0, 0, 24)) for x in (case.key, case.value))
    mask = pad(case.added(torch.float32), (0, 24))
    return tiled(Case(case.query, key, value, mask))


def _heads_in_turn(case: Case) -> Tensor:
    groups = case.query.shape[1] // case.key.shape[1]
    key, value = (x.repeat(1, groups, 1, 1) for x in (case.key, case.value))
    return tiled(replace(case, key=key, value=value))


def _causal(case: Case) -> Case:
    return replace(case, is_causal=True, causal_align="bottom_right")


# What was asked for, and what the kernel does instead.
BUGS: dict[str, tuple[Callable[[Case], Case], Kernel]] = {
    "mask from the top left": (_causal, lambda c: tiled(replace(c, causal_align="top_left"))),
    "one key hidden": (_causal, _one_key_hidden),
    "24 padding keys counted": (_causal, _padding_counted),
    "window one key short": (
        lambda c: replace(_causal(c), window=(c.key.shape[-2] // 2, 0)),
        lambda c: tiled(replace(c, window=(c.key.shape[-2] // 2 - 1, 0))),
    ),
    "scale 1% off": (_causal, lambda c: tiled(replace(c, scale=1.01 * c.factor()))),
    "heads grouped in turn": (_causal, _heads_in_turn),
    "no rescaling": (_causal, partial(tiled, rescales=False)),
    "softcap of 30 missing": (
        lambda c: replace(_causal(c), softcap=30.0),
        lambda c: tiled(replace(c, softcap=None)),
    ),
    "sinks missing": (
        lambda c: replace(_causal(c), sinks=torch.full((c.query.shape[1],), 4.0)),
        lambda c: tiled(replace(c, sinks=None)),
    ),
}
