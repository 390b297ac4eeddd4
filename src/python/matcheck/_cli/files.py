"""The tensors that an argument names: a file, a sharded model or a folder, or a part of one."""

import errno
import importlib.util
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from matcheck._cli import dtypes, folders, formats
from matcheck._cli.dtypes import NoTensor
from matcheck._cli.formats import UNNAMED, Entries
from matcheck._conversions import Array

_LISTED_NAMES = 8
_OPEN_FILES = 8
# How torch.save starts a file: as a zip archive, or before PyTorch 1.6 with a pickled number.
_TORCH_MARKS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46")


class Unreadable(ValueError):
    def __init__(self, what: object, cause: str) -> None:
        super().__init__(f"cannot read {what}: {cause}")


def cause_of(error: BaseException) -> str:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return "out of memory"
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if re.search("mmap length|not a zip file|zip archive|^EOFError|deserializing header", cause):
        return f"the file is truncated or damaged ({cause.partition('. ')[0]})"
    if "allow_pickle" in cause:
        return "Object arrays are never unpickled"
    if "descriptor: '<f1'" in cause:
        return "NumPy cannot read its own e5m2; save it as uint8, and pass --raw-dtype e5m2"
    return cause


@contextmanager
def _reading(what: object) -> Iterator[None]:
    """The libraries answer a damaged file with errors of every class."""
    try:
        yield
    except (Unreadable, NoTensor):
        raise
    except Exception as error:
        raise Unreadable(what, cause_of(error)) from None


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Layer 2 comes before layer 10."""

    def key(name: str) -> tuple[list[tuple[int, str]], str]:
        parts = re.split("([0-9]+)", name)
        numbers = {i: part.lstrip("0") for i, part in enumerate(parts) if i % 2}
        return [(len(numbers.get(i, "")), numbers.get(i, x)) for i, x in enumerate(parts)], name

    return sorted(names, key=key)


def _split(argument: str) -> tuple[Path, str | None]:
    """Both a path and a name may have colons."""
    ends = [i for i, mark in enumerate(f"{argument}:") if mark == ":"]
    end = next((x for x in reversed(ends) if os.path.exists(argument[:x])), None)
    if end is None:
        raise Unreadable(argument, os.strerror(errno.ENOENT))
    return Path(argument[:end]), argument[end + 1 :] if end < len(argument) else None


def _format_of(path: Path) -> str:
    suffix = path.suffix.lower()
    # PyTorch has no suffix of its own: .bin and .pth.tar are common too.
    if suffix not in folders.FORMATS and path.is_file():
        with path.open("rb") as file:
            return "torch" if file.read(8).startswith(_TORCH_MARKS) else "raw"
    return folders.FORMATS.get(suffix, "raw")


def is_raw(argument: str) -> bool:
    """Whether --shape and --dtype concern it."""
    path, _ = _split(argument)
    with _reading(path):
        if path.is_dir():
            return any(_format_of(x) == "raw" for x in folders.scan(path, has_dtype=True).dumps)
        return _format_of(path) == "raw" and not folders.is_shard_index(path)


class Source:
    """An argument such as x.npy, dumps/ or model.safetensors:name."""

    def __init__(
        self,
        argument: str,
        raw_dtype: str | None = None,
        dtype: str | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        self.path, self._name = _split(argument)
        self._raw_dtype, self._dtype, self._shape = raw_dtype, dtype, shape
        # A folder may have more files than can be open at once.
        self._entries_of = lru_cache(_OPEN_FILES)(self._read)
        self._places: dict[str, tuple[Path, str]] = {}
        self.damaged_files: dict[str, str] = {}
        """Why a file of a folder has no entries, by the name that they would start with."""
        self.unread_files: list[Path] = []
        with _reading(self.path):
            if self.path.is_dir():
                self._add_folder()
            else:
                self._add_model(self.path)
        if self._name is not None and self._name not in self._places:
            self._enter_group(self._name)

    @property
    def names(self) -> list[str]:
        return in_natural_order(self._places)

    @property
    def is_archive(self) -> bool:
        return self._name is None and list(self._places) != [UNNAMED]

    def _read(self, path: Path) -> Entries:
        with _reading(path):
            path.stat()
            match _format_of(path):
                case "npy":
                    return formats.read_npy(path, self._raw_dtype)
                case "npz":
                    return formats.read_npz(path, self._raw_dtype)
                case "safetensors":
                    return formats.read_safetensors(path)
                case "gguf":
                    from matcheck._cli import gguf_files

                    return gguf_files.read(path)
                case "torch":
                    if importlib.util.find_spec("torch") is None:
                        raise ValueError("it needs PyTorch; run pip install torch")
                    from matcheck._cli import torch_files

                    return torch_files.read(path)
            if self._dtype is None and path.suffix.lower() not in folders.RAW_SUFFIXES:
                known = ", ".join(folders.FORMATS)
                raise ValueError(f"expected {known}, or a raw file with --dtype and --shape")
            return formats.read_raw(path, self._dtype, self._shape)

    def _add(self, name: str, path: Path, entry: str) -> None:
        if name in self._places:
            raise ValueError(f"both {self._places[name][0]} and {path} have a tensor {name!r}")
        self._places[name] = path, entry

    def _add_model(self, path: Path, prefix: str = "") -> None:
        shards: dict[str, Path] = {}
        files = folders.gguf_splits(path)
        if folders.is_shard_index(path):
            with _reading(path):
                shards = formats.read_shard_index(path)
            files = list(dict.fromkeys(shards.values()))
        for file in files:
            for name in self._entries_of(file):
                if shards.get(name, file) == file:
                    self._add(prefix + name, file, name)
        for name, shard in shards.items():
            if prefix + name not in self._places:
                raise Unreadable(path, f"it puts {name!r} in {shard.name}, which lacks it")

    def _add_folder(self) -> None:
        contents = folders.scan(self.path, has_dtype=self._dtype is not None)
        for path, prefix in contents.models.items():
            self._add_model(path, prefix)
        shards = {path for path, _ in self._places.values()}
        self.unread_files = [x for x in contents.others if x not in shards]
        for path, stem in contents.dumps.items():
            try:
                entries = self._entries_of(path)
            except Unreadable as error:
                self.damaged_files[stem] = str(error)
                continue
            for entry in entries:
                self._add(stem if entry == UNNAMED else f"{stem}:{entry}", path, entry)

    def _enter_group(self, group: str) -> None:
        """As in checkpoint.pt:state_dict."""
        starts = tuple(group + mark for mark in ".:/")
        inside = {x[len(group) + 1 :]: y for x, y in self._places.items() if x.startswith(starts)}
        if not inside:
            raise ValueError(self.damaged_files.get(group) or self._lacks(f"no tensor {group!r}"))
        self._places, self._name, self.unread_files = inside, None, []
        self.damaged_files = {
            x[len(group) + 1 :]: y for x, y in self.damaged_files.items() if x.startswith(starts)
        }

    def _lacks(self, what: str) -> str:
        held = ", ".join(map(repr, self.names[:_LISTED_NAMES])) or "nothing"
        more = ", ..." if len(self._places) > _LISTED_NAMES else ""
        return f"{self.path} has {what}; it holds {held}{more}"

    def single(self) -> Array:
        """The tensor that the argument names, or the only one in the file."""
        if self._name is None and len(self._places) + len(self.damaged_files) > 1:
            raise ValueError(self._lacks("several entries, so it needs a :NAME"))
        if not self._places:
            raise ValueError(next(iter(self.damaged_files.values()), self._lacks("no tensor")))
        name = self.names[0] if self._name is None else self._name
        try:
            return self.tensor(name)
        except NoTensor as error:
            raise Unreadable(self._place_of(name), str(error)) from None

    def lacks_shape(self, name: str | None = None) -> bool:
        """Whether that tensor, or the single one, is a raw file without --shape."""
        path, _ = self._places[name or self._name or self.names[0]]
        return self._shape is None and self._dtype is not None and _format_of(path) == "raw"

    def _place_of(self, name: str) -> str:
        path, entry = self._places[name]
        return str(path) if entry == UNNAMED else f"{path}:{entry}"

    def tensor(self, name: str) -> Array:
        """Raises NoTensor or Unreadable."""
        path, entry = self._places[name]
        with _reading(self._place_of(name)):
            return dtypes.require_numbers(self._entries_of(path)[entry]())
