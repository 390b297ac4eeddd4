"""What `matcheck verify`, `replay` and `compare` do."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matcheck
from matcheck import _core
from matcheck._cli import progress
from matcheck._cli.files import Array, Source
from matcheck._contexts import host_context
from matcheck._reports import CompareReport, Report, Verdict
from matcheck._text import printable

# The plot module is imported late throughout, because Matplotlib takes a second to load.


@dataclass(frozen=True)
class ArchiveReport:
    verdict: Verdict
    text: str
    tensors: dict[str, CompareReport]
    only_in_output: list[str]
    only_in_reference: list[str]


@dataclass(frozen=True, repr=False, kw_only=True)
class ReplayReport(Report):
    layer: str
    recorded: str
    """What the Monitor reported."""
    rows: tuple[int, ...]
    """If the file has only some rows of the call: which."""


def _chosen(flags: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in names if getattr(flags, name) is not None}


def _operation(flags: Namespace, a: Array, b: Array) -> matcheck.Operation:
    scalars = _chosen(flags, "alpha", "beta")
    bias = None if flags.bias is None else Source(flags.bias, flags.raw_dtype).single()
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
    a, b, c = (Source(each, flags.raw_dtype).single() for each in (flags.a, flags.b, flags.c))
    operation = _operation(flags, a, b)
    options = _chosen(flags, "arithmetic", "depth", "bound", "groups", "seed")
    report = progress.over_elements(
        c.size, lambda: matcheck.verify(operation, c, diagnose=True, **options)
    )
    _plot_report(flags, report)
    return report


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
    if not report.text.startswith(evidence.recorded):
        lines += map(printable, f"recorded as: {evidence.recorded}".split("\n"))
    fields: dict[str, Any] = vars(report) | {"text": "\n".join(lines)}
    return ReplayReport(
        **fields,
        layer=evidence.layer,
        recorded=evidence.recorded,
        rows=evidence.rows,
    )


def _compare_options(flags: Namespace) -> dict[str, Any]:
    return _chosen(flags, "tol", "rtol", "atol", "mask_value", "allow_wider_reference")


def _plot_comparison(flags: Namespace, title: str, output: Array, reference: Array) -> None:
    from matcheck._cli.plot import plot_differences

    plot_differences(flags.plot, title, output, reference)


def compare(flags: Namespace) -> CompareReport | ArchiveReport:
    outputs, references = (Source(x, flags.raw_dtype) for x in (flags.output, flags.reference))
    if outputs.is_whole_archive and references.is_whole_archive:
        return _compare_archives(flags, outputs, references)
    output, reference = outputs.single(), references.single()
    report = progress.over_elements(
        output.size, lambda: matcheck.compare(output, reference, **_compare_options(flags))
    )
    if flags.plot is not None:
        _plot_comparison(flags, f"compare: {report.verdict}", output, reference)
    return report


def _compare_archives(flags: Namespace, outputs: Source, references: Source) -> ArchiveReport:
    shared = set(outputs.names) & set(references.names)
    extra, missing = ([x for x in side.names if x not in shared] for side in (outputs, references))
    if not shared:
        raise ValueError(f"{flags.output} and {flags.reference} have no name in common")
    reports = {}
    for name in progress.over_tensors([name for name in outputs.names if name in shared]):
        output, reference = outputs.tensor(name), references.tensor(name)
        try:
            reports[name] = matcheck.compare(output, reference, **_compare_options(flags))
        except (TypeError, ValueError) as error:
            raise ValueError(f"tensor {name!r}: {error}") from None

    passed = sum(report.ok for report in reports.values())
    total = len(reports) + len(extra) + len(missing)
    verdict = Verdict.PASS if passed == total else Verdict.FAIL
    lines = [f"{printable(name)}: {report}" for name, report in reports.items()]
    lines += [f"{printable(name)}: fail: the reference lacks it" for name in extra]
    lines += [f"{printable(name)}: fail: the output lacks it" for name in missing]
    lines.append(f"{verdict}: {passed} of {total} tensors match")
    if flags.plot is not None:
        worst = max(reports, key=lambda name: (not reports[name], reports[name].smallest_tol))
        title = f"{worst}: {reports[worst].verdict}"
        _plot_comparison(flags, title, outputs.tensor(worst), references.tensor(worst))
    return ArchiveReport(verdict, "\n".join(lines), reports, extra, missing)


BY_NAME: dict[str, Callable[[Namespace], Report | CompareReport | ArchiveReport]] = {
    "verify": verify,
    "replay": replay,
    "compare": compare,
}
