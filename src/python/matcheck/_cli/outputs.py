"""The files and the summary that `matcheck run` writes."""

import contextlib
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matcheck._text import printable

_MOST_LINES = 5
# These may lead to a regular file that the program has written to.
_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/")


def _check_folder(flag: str, folder: Path) -> None:
    if not folder.is_dir():
        raise ValueError(f"{flag}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"{flag}: the folder {folder} is not writable")


def make_folder(flag: str, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"{flag}: cannot make the folder {folder}: {error.strerror}") from None
    _check_folder(flag, folder)


def tell(text: str) -> None:
    """Prints on stderr. A closed pipe or a full disk must not cost the program its exit code, as it
    would if the text stayed in Python's buffer."""
    if sys.stderr is not None:
        with (
            contextlib.suppress(OSError),
            open(2, "w", errors="backslashreplace", closefd=False) as stderr,
        ):
            print(text, file=stderr)


class Output:
    """A file that is checked before the program starts. It replaces only one that starts with
    `mark`, so that a slip cannot overwrite a model."""

    def __init__(self, flag: str, path: Path | None, *, mark: bytes) -> None:
        self._path = path
        self._is_stream = path is not None and str(path).startswith(_DESCRIPTORS)
        if path is None:
            return
        if path.is_dir():
            raise ValueError(f"{flag}: {path} is a folder; expected a file")
        self._is_stream = path.exists() and (self._is_stream or not path.is_file())
        if self._is_stream:
            return
        _check_folder(flag, path.resolve().parent)
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            if file.read(len(mark)) not in (b"", mark):
                raise ValueError(f"{flag}: {path} holds something else; remove it or pick another")

    def _replace(self, path: Path, text: str) -> None:
        """A reader never sees half a file."""
        draft = path.with_name(f".matcheck-{os.getpid()}.tmp")
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def refresh(self, text: Callable[[], str]) -> None:
        """While the program runs. A lasting error shows in the final `write`."""
        if self._path is not None and not self._is_stream:
            with contextlib.suppress(OSError):
                self._replace(self._path.resolve(), text())

    def write(self, text: str) -> None:
        """An error must not cost the program its exit code."""
        if self._path is None:
            return
        try:
            if self._is_stream:
                with self._path.open("a", encoding="utf-8") as stream:
                    stream.write(text)
            else:
                self._replace(self._path.resolve(), text)
        except OSError as error:
            tell(printable(f"matcheck: cannot write {self._path}: {error.strerror}"))


def summary_text(summary: dict[str, Any]) -> str:
    if summary["checked"] == 0:
        lines = [f"matcheck: nothing was checked: {summary['reason']}"]
    else:
        counts = (
            f"{summary[name]} {name}"
            for name in ("checked", "failed", "inconclusive", "skipped", "errors")
            if summary[name] > 0 or name == "failed"
        )
        coverage = math.floor(1000 * summary["coverage"]) / 10
        lines = [f"matcheck: {', '.join(counts)}; coverage {coverage}%"]
        if shares := [x["checked_share"] for x in summary["layers"] if x["checked_share"] < 1]:
            lines.append(f"  attention: each check took {min(shares):.1%} of the rows or more")
    reasons = {
        f"  {label}: {layer[key]}": None
        for layer in summary["layers"]
        for label, key in (
            ("not checked", "unchecked_reason"),
            ("inconclusive", "inconclusive_reason"),
            ("error", "last_error"),
        )
        if layer.get(key)
    }
    lines += list(reasons)[:_MOST_LINES]
    if summary["checked"] > 0 and summary["reason"]:
        lines.append(f"  {summary['reason']}")
    for failure in summary["failures"][:_MOST_LINES]:
        lines += (f"  {line}" for line in failure.split("\n"))
    return "\n".join(printable(line) for line in lines)
