"""Loads what `torch.save` writes with PyTorch's weights-only reader. No code of the pickle runs,
and nothing that it names is imported: other classes than PyTorch's get stand-ins."""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

# Before it, a crafted file could get past weights_only (CVE-2025-32434).
_OLDEST_SAFE_TORCH = "2.6"
# Classes go by their capital; the rest are those without one, and NumPy's constructors.
_PLAIN_DATA = re.compile(
    r"(?!torch\.nn\.).*\._?[A-Z]\w*"
    r"|builtins\.(bool|dict|float|frozenset|int|list|range|slice|str|tuple)"
    r"|(collections|datetime|ml_dtypes|torch\.return_types)\.\w+"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(_reconstruct|scalar))"
)
_ADVICE = "expected only tensors and plain values, as from torch.save(model.state_dict(), FILE)"

StandIns = dict[str, Callable[..., object]]


class Inert:
    """Stands in for a class that a pickle names, and only keeps what it is given."""

    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "Inert":
        inert = super().__new__(cls)
        inert.arguments = arguments
        return inert

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __str__(self) -> str:
        """As a key of a dict, an enumerator or a path must be the same in both files."""
        return f"{type(self).__name__}({', '.join(map(str, self.arguments))})"


def _container(kind: Callable[[], object]) -> type:
    """PyTorch adds items only to the built-in containers themselves."""
    return type("Container", (), {"__new__": lambda *_: kind()})


def _add_stand_in(complaint: str, stand_ins: StandIns) -> None:
    """PyTorch's reader names one thing that it lacks at a time."""
    if wanted := re.search(r"GLOBAL (\S+)", complaint):
        name = wanted[1] if "." in wanted[1] else f"builtins.{wanted[1]}"
        if name in stand_ins or not _PLAIN_DATA.fullmatch(name):
            raise ValueError(f"loading it would run {name}; {_ADVICE}")
        module, _, own_name = name.rpartition(".")
        stand_ins[name] = type(own_name, (Inert,), {"__module__": module})
    elif (filled := re.search(r"but got <class '(\S+)'>", complaint)) and filled[1] in stand_ins:
        stand_ins[filled[1]] = _container(list if " lists, " in complaint else OrderedDict)
    elif "TorchScript" in complaint:
        raise ValueError(f"it is a TorchScript program; {_ADVICE}")
    elif "Unsupported operand" in complaint:
        raise ValueError(
            f"it is damaged, or not in torch.save's default pickle_protocol; {_ADVICE}"
        )
    else:
        raise ValueError(f"it is no plain checkpoint; {_ADVICE}")


def load(path: Path) -> Any:
    if torch.__version__ < _OLDEST_SAFE_TORCH:
        raise ValueError(f"only PyTorch {_OLDEST_SAFE_TORCH} or later reads a pickle safely")
    stand_ins: StandIns = {"builtins.bytes": lambda: b""}
    is_zip = zipfile.is_zipfile(path)
    while True:
        allowed = torch.serialization.safe_globals([(x, name) for name, x in stand_ins.items()])
        try:
            with allowed, warnings.catch_warnings(action="ignore"):
                return torch.load(path, "cpu", weights_only=True, mmap=is_zip)
        except (pickle.UnpicklingError, RuntimeError, TypeError) as error:
            complaint = str(error)
            if "a type that inherits from Tensor" in complaint or "Tensor subclass" in complaint:
                raise ValueError(f"it holds a subclass of Tensor; {_ADVICE}") from None
            if "weights_only" not in complaint:
                raise
        # PyTorch's own messages advise turning the protection off.
        _add_stand_in(complaint, stand_ins)
