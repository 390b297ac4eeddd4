"""Tells whether a matrix product is right, and where it is wrong.

    report = matcheck.verify(matcheck.mm(a, b), c)

Tensors come from NumPy, PyTorch or any library with DLPack, and are never written to.
`matcheck.torch.watch` checks a running model.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from matcheck._assertions import assert_close, assert_verified
from matcheck._compare import asum, compare, query_precision_bound, relative_l2, rounding_error
from matcheck._operations import (
    Operation,
    addmm,
    baddbmm,
    bmm,
    check_args,
    linear,
    matmul,
    mm,
    output_shape,
)
from matcheck._pending import Pending, collect, enqueue_compare, enqueue_verify
from matcheck._prepared import PreparedWeights, prepare_linear, prepare_mm
from matcheck._reports import (
    Arithmetic,
    ComparedElement,
    CompareReport,
    Diagnosis,
    Finding,
    Report,
    TorchNpuReport,
    Transfers,
    Verdict,
)
from matcheck._verify import Expectation, expect, torch_npu_checksum, verify

__version__ = _version("matcheck")

__all__ = [
    "Arithmetic",
    "CompareReport",
    "ComparedElement",
    "Diagnosis",
    "Expectation",
    "Finding",
    "Operation",
    "Pending",
    "PreparedWeights",
    "Report",
    "TorchNpuReport",
    "Transfers",
    "Verdict",
    "addmm",
    "assert_close",
    "assert_verified",
    "asum",
    "baddbmm",
    "bmm",
    "check_args",
    "collect",
    "compare",
    "enqueue_compare",
    "enqueue_verify",
    "expect",
    "linear",
    "matmul",
    "mm",
    "output_shape",
    "prepare_linear",
    "prepare_mm",
    "query_precision_bound",
    "relative_l2",
    "rounding_error",
    "torch_npu_checksum",
    "verify",
]


def __getattr__(name: str) -> _ModuleType:
    # PyTorch is optional and slow to import.
    if name == "torch":
        return _import_module("matcheck.torch")
    raise AttributeError(f"module 'matcheck' has no attribute {name!r}")
