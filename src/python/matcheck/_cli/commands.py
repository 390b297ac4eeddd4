"""What `matcheck verify`, `replay` and `compare` do."""

import re
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

import matcheck
from matcheck import _core
from matcheck._any_dtypes import compare_any
from matcheck._cli import progress
from matcheck._cli.archives import ArchiveReport, Archives, shaped_alike, worst_of
from matcheck._cli.files import Source, is_raw
from matcheck._cli.wording import with_advice_as_flag, with_flags
from matcheck._contexts import host_context
from matcheck._conversions import Array
from matcheck._reports import CompareReport, Report
from matcheck._text import printable

# The plot module is imported late throughout, because Matplotlib takes a second to load.

T = TypeVar("T")

_COMPARE_KEYWORDS = ("tol", "rtol", "atol", "mask_value", "max_bias_ulps")
_NUMBERS_OF_VERIFY = ("groups", "seed", "alpha", "beta")


@dataclass(frozen=True, repr=False, kw_only=True)
class ReplayReport(Report):
    layer: str
    recorded: str
    """What the Monitor reported."""
    rows: tuple[int, ...]
    """If the file has only some rows of the call: which."""


def _chosen(flags: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in names if getattr(flags, name) is not None}


def _in_flags(keywords: Iterable[str], call: Callable[[], T]) -> T:
    try:
        return call()
    except (TypeError, ValueError) as error:
        raise ValueError(with_flags(str(error), keywords)) from None


def _sources(flags: Namespace, *arguments: str) -> list[Source]:
    """--shape and --dtype are given once for all raw files, or once for each in turn."""
    raw = [i for i, argument in enumerate(arguments) if is_raw(argument)]

    def by_position(flag: str) -> dict[int, Any]:
        values = getattr(flags, flag)
        if values and not raw:
            raise ValueError(
                f"--{flag} describes raw files, and none is given; "
                "--raw-dtype names the type of the bits in NumPy's files"
            )
        if len(values) not in (0, 1, len(raw)):
            raise ValueError(
                f"--{flag} is given {len(values)} times; expected once, or {len(raw)} times: "
                "once for each raw file"
            )
        return dict(zip(raw, values * len(raw), strict=False))

    dtypes, shapes = by_position("dtype"), by_position("shape")
    return [
        Source(x, flags.raw_dtype, dtypes.get(i), shapes.get(i)) for i, x in enumerate(arguments)
    ]


def _operation(flags: Namespace, a: Array, b: Array, bias: Array | None) -> matcheck.Operation:
    scalars = _chosen(flags, "alpha", "beta")
    kind = flags.op or ("matmul" if bias is None else "baddbmm" if b.ndim == 3 else "addmm")
    is_scaled = kind in ("addmm", "baddbmm")
    if is_scaled and bias is None:
        raise ValueError(f"{kind} needs --bias")
    if bias is not None and not is_scaled and kind != "linear":
        raise ValueError(f"{kind} takes no --bias; expected --op addmm, baddbmm or linear")
    if scalars and not is_scaled:
        raise ValueError(f"{kind} takes no --alpha or --beta; expected addmm or baddbmm")
    return matcheck.Operation(kind, a, b, bias, **scalars)


def verify(flags: Namespace) -> Report:
    sources = _sources(flags, *_chosen(flags, "a", "b", "c", "bias").values())
    a, b, c, *bias = (source.single() for source in sources)
    for source in sources[:3]:
        if source.lacks_shape():
            raise ValueError(f"{source.path} is a raw file, so it needs --shape")
    operation = _operation(flags, a, b, bias[0] if bias else None)
    options = _chosen(flags, "arithmetic", "depth", "bound", "groups", "seed")
    check = partial(matcheck.verify, operation, c, diagnose=True, **options)
    report = progress.over_elements(c.size, lambda: _in_flags(_NUMBERS_OF_VERIFY, check))
    _plot_report(flags, report)
    return replace(report, text=with_advice_as_flag(report))


def _plot_report(flags: Namespace, report: Report) -> None:
    if flags.plot is not None:
        from matcheck._cli.plot import plot_report

        plot_report(flags.plot, report)


def replay(flags: Namespace) -> ReplayReport:
    try:
        evidence = _core.read_evidence(flags.file, host_context())
        report = progress.over_elements(evidence.elements, lambda: evidence.replay(host_context()))
    except ValueError as error:
        raise ValueError(f"cannot replay {flags.file}: {error}") from None
    _plot_report(flags, report)
    lines = [report.text, f"layer: {printable(evidence.layer)}"]
    if evidence.rows:
        lines.append(f"the file has only these rows of the call: {list(evidence.rows)}")
    # That another processor replays it is no news.
    found, recorded = (re.sub(r", backend \S+", "", x) for x in (report.text, evidence.recorded))
    if not found.startswith(recorded):
        lines += map(printable, f"recorded as: {recorded}".split("\n"))
    fields: dict[str, Any] = vars(report) | {"text": "\n".join(lines)}
    return ReplayReport(
        **fields,
        layer=evidence.layer,
        recorded=evidence.recorded,
        rows=evidence.rows,
    )


def _plot_comparison(flags: Namespace, title: str, output: Array, reference: Array) -> None:
    from matcheck._cli.plot import plot_differences

    plot_differences(flags.plot, title, output, reference)


def compare(flags: Namespace) -> CompareReport | ArchiveReport:
    options = _chosen(flags, *_COMPARE_KEYWORDS)

    def compare_pair(output: Array, reference: Array) -> CompareReport:
        check = partial(compare_any, output, reference, options, flags.same_dtype)
        report = _in_flags(_COMPARE_KEYWORDS, check)
        return replace(report, text=with_flags(report.text, _COMPARE_KEYWORDS))

    # A bad tolerance is bad usage, and no fault of the first tensor.
    compare_pair(np.empty(0), np.empty(0))
    outputs, references = _sources(flags, flags.output, flags.reference)
    if outputs.is_archive and references.is_archive:
        archives = Archives(outputs, references, flags)
        summary = archives.compare(compare_pair)
        if flags.plot is not None and summary.tensors:
            name = worst_of(summary.tensors)
            _plot_comparison(
                flags, f"{name}: {summary.tensors[name].verdict}", *archives.pair(name)
            )
        return summary
    if flags.include or flags.exclude:
        raise ValueError("--include and --exclude need two archives or folders; expected :NAME")
    output, reference = shaped_alike(
        outputs.single(), references.single(), (outputs.lacks_shape(), references.lacks_shape())
    )
    report = progress.over_elements(output.size, lambda: compare_pair(output, reference))
    if flags.plot is not None:
        _plot_comparison(flags, f"compare: {report.verdict}", output, reference)
    return report


BY_NAME: dict[str, Callable[[Namespace], Report | CompareReport | ArchiveReport]] = {
    "verify": verify,
    "replay": replay,
    "compare": compare,
}
