"""Reads what the preload library records, through the library itself."""

import ctypes
import json
import os
import sys
from pathlib import Path
from typing import Any

from matcheck import _core


def preload_library() -> Path:
    path = Path(_core.__file__).resolve().with_name("libmatcheck_preload.so")
    if not path.exists():
        why = f"{path} is missing" if sys.platform == "linux" else "it needs Linux"
        raise ValueError(f"run is not available: {why}")
    return path


class Records:
    """A directory that all processes of a run count into."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._library = ctypes.CDLL(str(preload_library().with_name("libmatcheck_checker.so")))
        self._library.matcheck_start_records.restype = ctypes.c_char_p
        self._library.matcheck_read_records.restype = ctypes.c_char_p
        if problem := self._library.matcheck_start_records(os.fsencode(directory)):
            raise ValueError(os.fsdecode(problem))

    def _read(self, *, as_metrics: bool) -> str:
        text: bytes = self._library.matcheck_read_records(as_metrics)
        return text.decode()

    def summary(self) -> dict[str, Any]:
        return dict(json.loads(self._read(as_metrics=False)))

    def metrics(self) -> str:
        return self._read(as_metrics=True)
