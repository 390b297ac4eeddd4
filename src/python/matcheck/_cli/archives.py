"""Compares two archives or folders name by name."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from matcheck._cli import progress
from matcheck._cli.dtypes import NoTensor
from matcheck._cli.files import Source, Unreadable, cause_of, in_natural_order
from matcheck._conversions import Array
from matcheck._reports import CompareReport, Verdict
from matcheck._text import printable

_SEPARATORS = ".:/"
_LISTED_FILES = 5


@dataclass
class ArchiveReport:
    verdict: Verdict = Verdict.PASS
    text: str = ""
    tensors: dict[str, CompareReport] = field(default_factory=dict)
    only_in_output: list[str] = field(default_factory=list)
    only_in_reference: list[str] = field(default_factory=list)
    not_compared: dict[str, str] = field(default_factory=dict)
    """Why each of these tensors could not be compared."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Entries that are no tensors."""
    unread_files: list[str] = field(default_factory=list)
    first_failure: str | None = None
    worst: str | None = None


def _matches(name: str, patterns: list[str]) -> bool:
    """A pattern without wildcards may be any part of the name."""
    return any(x in name or fnmatchcase(name, x) for x in patterns)


def _stripped(name: str, prefixes: list[str]) -> str:
    for prefix in prefixes:
        rest = name.removeprefix(prefix).lstrip(_SEPARATORS)
        if prefix and name.startswith(prefix) and rest:
            return _stripped(rest, prefixes)
    return name


class _Side:
    """A source under the names that the flags choose."""

    def __init__(self, source: Source, flags: Namespace) -> None:
        self.source = source
        self.stored_names: dict[str, str] = {}
        self.all_names = [_stripped(x, flags.strip_prefix) for x in source.names]
        for name, stored in zip(self.all_names, source.names, strict=True):
            if _matches(name, flags.exclude) or not _matches(name, flags.include or ["*"]):
                continue
            if (other := self.stored_names.setdefault(name, stored)) != stored:
                raise ValueError(
                    f"--strip-prefix gives {other!r} and {stored!r} of {source.path} the same name"
                )
        stems = ((_stripped(x, flags.strip_prefix), y) for x, y in source.damaged_files.items())
        self.damaged_files = {x: y for x, y in stems if not _matches(x, flags.exclude)}

    def load(self, name: str) -> Array | ValueError | None:
        """None if the name is missing."""
        if name not in self.stored_names:
            damage = (y for x, y in self.damaged_files.items() if f"{name}:".startswith(f"{x}:"))
            return next(map(ValueError, damage), None)
        try:
            return self.source.tensor(self.stored_names[name])
        except (NoTensor, Unreadable) as error:
            return error

    def lacks_shape(self, name: str) -> bool:
        return self.source.lacks_shape(self.stored_names[name])


def shaped_alike(
    output: Array, reference: Array, lack_shapes: tuple[bool, bool]
) -> tuple[Array, Array]:
    """A raw file without --shape takes the other side's."""
    if output.size != reference.size or not any(lack_shapes):
        return output, reference
    shape = reference.shape if lack_shapes[0] else output.shape
    return output.reshape(shape), reference.reshape(shape)


class Archives:
    def __init__(self, outputs: Source, references: Source, flags: Namespace) -> None:
        self._sides = _Side(outputs, flags), _Side(references, flags)
        ours, theirs = (side.stored_names.keys() for side in self._sides)
        damaged = {stem for side in self._sides for stem in side.damaged_files}
        if not damaged:
            self._require_shared_names(flags)
        named = {name.partition(":")[0] for name in ours | theirs}
        self._names = in_natural_order(ours | theirs | (damaged - named))
        if not self._names:
            raise ValueError("--include and --exclude leave no name")

    def _require_shared_names(self, flags: Namespace) -> None:
        for side in self._sides:
            if not side.all_names:
                raise ValueError(f"{side.source.path} holds no tensor")
        ours, theirs = (side.all_names for side in self._sides)
        if set(ours).isdisjoint(theirs):
            raise ValueError(
                f"{flags.output} and {flags.reference} have no name in common: one starts with "
                f"{ours[0]!r} and the other with {theirs[0]!r}; --strip-prefix removes a prefix"
            )

    def _shaped(self, name: str, output: Array, reference: Array) -> tuple[Array, Array]:
        ours, theirs = (side.lacks_shape(name) for side in self._sides)
        return shaped_alike(output, reference, (ours, theirs))

    def pair(self, name: str) -> tuple[Array, Array]:
        return self._shaped(name, *(x.source.tensor(x.stored_names[name]) for x in self._sides))

    def _judge(
        self, name: str, compare: Callable[[Array, Array], CompareReport], report: ArchiveReport
    ) -> str:
        """Enters one name in the report, and returns its text."""
        output, reference = loaded = [side.load(name) for side in self._sides]
        errors = [x for x in loaded if isinstance(x, ValueError)]
        if all(x is None or isinstance(x, NoTensor) for x in loaded):
            report.skipped[name] = str(errors[0])
            return f"skipped: {printable(report.skipped[name])}"
        if isinstance(output, np.ndarray) and isinstance(reference, np.ndarray):
            try:
                report.tensors[name] = compare(*self._shaped(name, output, reference))
                return report.tensors[name].text
            except (ValueError, TypeError, MemoryError) as error:
                cause = cause_of(error)
        elif output is None and name in self._sides[1].stored_names:
            report.only_in_reference.append(name)
            return "fail: the output lacks it"
        elif reference is None and name in self._sides[0].stored_names:
            report.only_in_output.append(name)
            return "fail: the reference lacks it"
        else:
            cause = (
                f"on one side {errors[0]}" if isinstance(errors[0], NoTensor) else str(errors[0])
            )
        report.not_compared[name] = cause
        return f"not compared: {printable(cause)}"

    def compare(self, compare: Callable[[Array, Array], CompareReport]) -> ArchiveReport:
        report = ArchiveReport()
        report.unread_files = [str(x) for side in self._sides for x in side.source.unread_files]
        lines = [
            f"{printable(name)}: {self._judge(name, compare, report)}"
            for name in progress.over_tensors(self._names)
        ]
        if len(report.skipped) == len(self._names):
            raise ValueError("there is no tensor to compare, only strings and other plain values")
        failed = {name for name, each in report.tensors.items() if not each}
        failed |= {*report.only_in_output, *report.only_in_reference}
        report.first_failure = next((name for name in self._names if name in failed), None)
        # A missing tensor is worse than any that passes.
        suspects = {x: y for x, y in report.tensors.items() if x in failed}
        if not failed:
            suspects = {x: y for x, y in report.tensors.items() if y.smallest_tol > 0}
        report.worst = worst_of(suspects) if suspects else report.first_failure
        if failed or report.not_compared:
            report.verdict = Verdict.FAIL if failed else Verdict.INCONCLUSIVE
        report.text = "\n".join([*lines, *map(printable, _summary(report))])
        return report


def worst_of(tensors: dict[str, CompareReport]) -> str:
    """A failure if there is one, and a NaN before the largest error."""

    def severity(name: str) -> tuple[bool, bool, float]:
        each = tensors[name]
        return not each, each.non_finite_elements > 0, each.smallest_tol

    return max(tensors, key=severity)


def _summary(report: ArchiveReport) -> list[str]:
    lines = []
    if report.unread_files:
        more = len(report.unread_files) - _LISTED_FILES
        listed = ", ".join(report.unread_files[:_LISTED_FILES])
        lines.append(f"not read: {listed}" + (f" and {more} more" if more > 0 else ""))
    if report.first_failure is not None:
        lines.append(f"first failure: {report.first_failure}")
    if report.worst is not None:
        each, size = report.tensors.get(report.worst), ""
        if each is not None and each.non_finite_elements:
            size = f", with {each.non_finite_elements} elements NaN or infinite"
        elif each is not None and each.relative_error:
            size = f", with a relative error of {each.relative_error:.3g}"
        lines.append(f"worst: {report.worst}{size}")
    passed = sum(each.ok for each in report.tensors.values())
    others = report.only_in_output, report.only_in_reference, report.not_compared
    counts = [f"{passed} of {len(report.tensors) + sum(map(len, others))} tensors match"]
    if report.not_compared:
        counts.append(f"{len(report.not_compared)} could not be compared")
    if report.skipped:
        counts.append(f"other entries skipped: {len(report.skipped)}")
    return [*lines, f"{report.verdict}: {'; '.join(counts)}"]
