"""The text of a watch's results."""

from collections.abc import Sequence

from matcheck._reports import Failure, LayerCounters
from matcheck._text import printable

_COLUMNS = ("checked", "skipped", "failed", "inconclusive", "errors")
# A model may have the same trouble in hundreds of layers.
_MOST_ROWS = 20


def verdict(layers: Sequence[LayerCounters]) -> str:
    for column, word in (("failed", "FAILED"), ("errors", "errors"), ("inconclusive",) * 2):
        if any(getattr(layer, column) for layer in layers):
            return word
    return "ok" if any(layer.checked for layer in layers) else "nothing checked"


def percent(share: float) -> str:
    """It never rounds up to all, or down to none."""
    tenths = min(max(round(1000 * share), share > 0), 1000 if share >= 1 else 999)
    return f"{tenths / 10:.1f}%"


def _rows(layers: Sequence[LayerCounters]) -> list[str]:
    rows: list[tuple[str, ...]] = [("layer", *_COLUMNS, "worst margin")]
    for layer in layers:
        counts = (str(getattr(layer, column)) for column in _COLUMNS)
        # The lowest double stands for an error where none is allowed.
        margin = "-inf" if layer.worst_margin < -1e308 else f"{layer.worst_margin:.3g}"
        margin = margin if layer.checked else "-"
        rows.append((printable(layer.name), *counts, margin))
    if any(layer.checked_share < 1 for layer in layers):
        shares = ["rows", *(percent(x.checked_share) if x.checked else "-" for x in layers)]
        rows = [(*row, share) for row, share in zip(rows, shares, strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


def _by_reason(layers: Sequence[LayerCounters], field: str) -> dict[str, list[LayerCounters]]:
    groups: dict[str, list[LayerCounters]] = {}
    for layer in layers:
        if reason := getattr(layer, field):
            groups.setdefault(reason, []).append(layer)
    return groups


def _names(layers: Sequence[LayerCounters]) -> str:
    return layers[0].name + (f" and {len(layers) - 1} more" if len(layers) > 1 else "")


def _reasons(layers: Sequence[LayerCounters]) -> list[str]:
    work = sum(layer.multiply_adds for layer in layers) or 1
    lines = []
    for reason, group in _by_reason(layers, "unchecked_reason").items():
        share = percent(sum(layer.unchecked_multiply_adds for layer in group) / work)
        lines.append(f"{_names(group)}: not checked, {share} of the work: {reason}")
    for field, label in (("last_error", "not checked"), ("inconclusive_reason", "inconclusive")):
        groups = list(_by_reason(layers, field).items())[:_MOST_ROWS]
        lines += [f"{_names(group)}: {label}: {reason}" for reason, group in groups]
    return [printable(line) for line in lines]


def table(
    summary: str, layers: Sequence[LayerCounters], failures: Sequence[Failure], all_layers: bool
) -> str:
    troubled = [layer for layer in layers if layer.failed or layer.inconclusive or layer.errors]
    listed = layers if all_layers else sorted(troubled, key=lambda x: not x.failed)[:_MOST_ROWS]
    lines = [summary, *(_rows(listed) if listed else ())]
    if len(listed) < len(troubled):
        lines.append(f"and {len(troubled) - len(listed)} more layers in trouble")
    lines += _reasons(layers)
    shown = [*failures[:1], *[x for x in failures if x.culprit == "weights"][:1]]
    for label, failure in zip(("first", "later"), dict.fromkeys(shown), strict=False):
        lines.append(f"{label} failure, in {printable(failure.layer)}: {failure.report}")
        if failure.evidence is not None:
            lines.append(printable(f"  evidence: {failure.evidence}"))
        if failure.evidence_error:
            lines.append(printable(f"  no evidence: {failure.evidence_error}"))
    return "\n".join(lines)
