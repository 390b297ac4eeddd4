"""What the checks return. These are plain values that refer to no tensor."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from pathlib import Path
from typing import Any

Index = tuple[int, ...]


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """The shortcuts that a kernel is allowed, where no preset names them."""

    input_bits: int = 0
    accumulator: str | None = None
    accumulator_bits: int = 0
    truncates: bool = False
    reduced_partials: bool = False
    flush_to_zero: bool = False
    accumulator_run: int = 0
    casts_to_f16: bool = False
    rounds_scores: bool = False
    rounds_taps: bool = False
    uses_winograd: bool = False


@dataclass(frozen=True)
class Transfers:
    """What a check on a device brought to the host, and why if that was whole tensors."""

    bytes_to_host: int
    download_reason: str


@dataclass(frozen=True, repr=False)
class Outcome:
    """True only on a pass. It prints as a few lines that a person can act on."""

    verdict: Verdict
    text: str
    transfers: Transfers

    @property
    def ok(self) -> bool:
        return self.verdict is Verdict.PASS

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Finding:
    """`kind` is "element", "checksum", "operand_changed" or "rounded_inputs"."""

    kind: str
    index: Index
    got: float
    expected: float
    allowed: float


@dataclass(frozen=True)
class Diagnosis:
    """The pattern of a failure. `place` and `cause` are None unless the evidence is strong."""

    place: str | None
    cause: str | None
    wrong_elements: int
    zero_elements: int
    nan_elements: int
    first: Index
    last: Index
    map: tuple[str, ...]
    """Rows of cells: "." if no element in it is wrong, "+" if some are, "#" if half are."""
    cell_shape: tuple[int, int]
    bit: int | None
    summed_terms: int | None
    scale: float | None
    preset: str | None
    explanation: str | None = None
    """The cause in words, with its particulars."""


@dataclass(frozen=True, repr=False)
class Report(Outcome):
    """The outcome of `verify`."""

    operation: str
    shape: Index
    findings: tuple[Finding, ...]
    """The first 8 of `finding_count`."""
    finding_count: int
    stopped_early: bool
    doubt: str | None
    doubt_index: Index
    detectable_error: float
    """On a pass: an error this large in any one element would have been caught."""
    output_rms: float
    margin: float
    arithmetic: Arithmetic
    bound: str
    seed: int
    groups: int
    backend: str
    suspect_rows: int
    recomputed_elements: int
    diagnosis: Diagnosis | None
    checked_share: float = 1.0
    """The share of the rows that `row_share` chose. The verdict says nothing about the others."""


@dataclass(frozen=True)
class ComparedElement:
    index: Index
    got: int | float | complex
    expected: int | float | complex


@dataclass(frozen=True, repr=False)
class CompareReport(Outcome):
    """The outcome of `compare`."""

    mismatch: str | None
    """The first to fail of "shape", "dtype", "non_finite", "overall", "row", "element", "bias"."""
    shape: Index
    dtype: str
    reference_shape: Index
    reference_dtype: str
    tol: float | None
    relative_error: float
    worst_row_error: float
    worst_row: Index
    smallest_tol: float
    worst_element: ComparedElement | None
    differing_elements: int
    non_finite_elements: int
    bias_ulps: float = 0.0
    """The mean error toward zero, in last places of the output: 0.5 if it was cut, not rounded."""
    allowed_element_error: float | None = None
    """If no tolerance was set: how far off one element may be."""


@dataclass(frozen=True, repr=False)
class TorchNpuReport(Outcome):
    """The outcome of `torch_npu_checksum`."""

    flagged_rows: int
    flagged_row: Index
    error: float
    limit: float
    changed_rows: int
    non_finite_rows: int


@dataclass(frozen=True, kw_only=True, repr=False)
class SweepCase:
    """With the sweep's options, this fixes every byte that the kernel is given.

    Attention has `m` queries and `n` keys of width `k`. Each group of a convolution has `k` input
    and `n` output channels.
    """

    batch: int = 1
    m: int = 1
    n: int = 1
    k: int = 1
    a_layout: str = "row_major"
    b_layout: str = "row_major"
    c_layout: str = "row_major"
    shares_b: bool = False
    data: str = "normal"
    alpha: float = 1.0
    beta: float = 1.0
    bias_kind: str = "per_column"
    seed: int = 0
    key_heads: int = 0
    heads_per_key: int = 1
    value_width: int = 0
    mask_kind: str = "none"
    has_sinks: bool = False
    image: Index = ()
    taps: Index = ()
    has_bias: bool = False
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The keywords that attention or the convolution takes in this case."""

    def __repr__(self) -> str:
        plain = SweepCase()
        names = (each.name for each in fields(plain))
        changed = (name for name in names if getattr(self, name) != getattr(plain, name))
        return f"SweepCase({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"


@dataclass(frozen=True, repr=False)
class SweepReport(Outcome):
    """The outcome of `sweep`."""

    seed: int
    passed_cases: int
    declined_cases: int
    inconclusive_cases: int
    defect: str | None
    smallest: SweepCase | None
    """The failing case, shrunk; without a failure, the first inconclusive one."""
    report: Report | None
    """What `verify` says about that case. It passes if only memory was damaged."""
    diagnosis: Diagnosis | None
    diagnosed: SweepCase | None
    """Tiny cases show no pattern, so this may be a larger one with the same defect."""


@dataclass(frozen=True)
class Failure:
    """A failed check of a watched layer. `culprit` is "weights", "computation" or None."""

    layer: str
    culprit: str | None
    report: Report
    evidence: Path | None = None
    """With `evidence_directory`: the file for `matcheck replay`."""
    evidence_error: str = ""
    """Why that file was not written."""
    rank: int | None = None
    """The process's, under torch.distributed."""


@dataclass(frozen=True)
class LayerCounters:
    """`checked` includes `failed` and `inconclusive`; `errors` are calls that could not be read."""

    name: str
    checked: int
    skipped: int
    failed: int
    inconclusive: int
    errors: int
    last_error: str
    worst_margin: float
    checked_share: float = 1.0
    multiply_adds: float = 0.0
    unchecked_multiply_adds: float = 0.0
    """The part of `multiply_adds` that has no check, or whose check ends in an error."""
    unchecked_reason: str = ""
    inconclusive_reason: str = ""
