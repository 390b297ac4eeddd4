"""The keyword arguments of the checks. The C++ library holds their defaults; None keeps one."""

from collections.abc import Sequence
from os import PathLike
from typing import Literal, NamedTuple, TypeAlias, TypedDict

from matcheck._reports import Arithmetic

Rules = Literal["pytorch", "executorch"]
Spacing: TypeAlias = int | Sequence[int]


class ConvolutionOptions(NamedTuple):
    """In the order of `torch.convolution`."""

    stride: Spacing = 1
    padding: Spacing = 0
    dilation: Spacing = 1
    transposed: bool = False
    output_padding: Spacing = 0
    groups: int = 1


class ProbeOptions(TypedDict, total=False):
    groups: int | None
    seed: int | None
    probe: Literal["random", "row_sum"] | None


class PrepareOptions(ProbeOptions, total=False):
    activation_rms: float | None


class CheckOptions(ProbeOptions, total=False):
    arithmetic: str | Arithmetic | None
    bound: Literal["running", "worst_case"] | None
    depth: Literal["screen", "exhaustive"] | None
    max_findings: int | None
    max_recomputed_elements: int | None
    row_share: float | None


class VerifyOptions(CheckOptions, total=False):
    diagnose: bool | None


class MonitorOptions(CheckOptions, total=False):
    probes: int | None
    rate: float | None
    overhead_budget: float | None
    checks_after_failure: int | None
    evidence_directory: str | PathLike[str] | None
    max_evidence_files: int | None
    max_evidence_bytes: int | None


class CompareOptions(TypedDict, total=False):
    tol: float | None
    row_factor: float | None
    row_floor: float | None
    row_scale: Literal["mean", "median"] | None
    rtol: float | None
    atol: float | None
    mask_value: float | None
    allow_wider_reference: bool | None
    max_bias_ulps: float | None
