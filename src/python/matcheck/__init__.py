"""Tells whether a matrix product is right, and where it is wrong.

    report = matcheck.verify(matcheck.mm(a, b), c)

Tensors come from NumPy, PyTorch or any library with DLPack, and no check writes to them.
`matcheck.torch.watch` checks a running model.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from types import ModuleType as _ModuleType

from matcheck import fault
from matcheck._assertions import assert_close, assert_verified
from matcheck._attention import attention
from matcheck._compare import asum, compare, query_precision_bound, relative_l2, rounding_error
from matcheck._convolution import convolution, prepare_convolution
from matcheck._operations import (
    Operation,
    activated,
    addmm,
    baddbmm,
    bmm,
    check_args,
    grouped_mm,
    linear,
    matmul,
    mm,
    output_shape,
    scaled,
)
from matcheck._pending import Pending, collect, enqueue_compare, enqueue_verify
from matcheck._prepared import PreparedWeights, prepare_linear, prepare_mm
from matcheck._quantized import Quantized, mxfp4, quantized
from matcheck._reports import (
    Arithmetic,
    ComparedElement,
    CompareReport,
    Diagnosis,
    Finding,
    Report,
    SweepCase,
    SweepReport,
    TorchNpuReport,
    Transfers,
    Verdict,
)
from matcheck._sweep import KernelCall, SweepQuantization, sweep, sweep_case
from matcheck._verify import Expectation, expect, torch_npu_checksum, verify

__version__ = _version("matcheck")

__all__ = [
    "Arithmetic",
    "CompareReport",
    "ComparedElement",
    "Diagnosis",
    "Expectation",
    "Finding",
    "KernelCall",
    "Operation",
    "Pending",
    "PreparedWeights",
    "Quantized",
    "Report",
    "SweepCase",
    "SweepQuantization",
    "SweepReport",
    "TorchNpuReport",
    "Transfers",
    "Verdict",
    "activated",
    "addmm",
    "assert_close",
    "assert_verified",
    "asum",
    "attention",
    "baddbmm",
    "bmm",
    "check_args",
    "collect",
    "compare",
    "convolution",
    "enqueue_compare",
    "enqueue_verify",
    "expect",
    "fault",
    "grouped_mm",
    "linear",
    "matmul",
    "mm",
    "mxfp4",
    "output_shape",
    "prepare_convolution",
    "prepare_linear",
    "prepare_mm",
    "quantized",
    "query_precision_bound",
    "relative_l2",
    "rounding_error",
    "scaled",
    "sweep",
    "sweep_case",
    "torch_npu_checksum",
    "verify",
]


def __getattr__(name: str) -> _ModuleType:
    # PyTorch is optional and slow to import.
    if name == "torch":
        return _import_module("matcheck.torch")
    raise AttributeError(f"module 'matcheck' has no attribute {name!r}")
