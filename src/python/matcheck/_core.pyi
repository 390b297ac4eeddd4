from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from matcheck._reports import (
    Arithmetic,
    CompareReport,
    Failure,
    LayerCounters,
    Report,
    TorchNpuReport,
)

# A dict, which the callee empties.
_Options = Mapping[str, object]

OPERATIONS: tuple[str, ...]

class Context:
    @property
    def judged_elements(self) -> int: ...

class View:
    @property
    def address(self) -> int: ...
    @property
    def device(self) -> tuple[str, int]: ...

# A view, its code type, and whether that is packed.
_Part = tuple[View, str | None, bool]

class Quantized:
    @property
    def device(self) -> tuple[str, int]: ...

class Prepared:
    @property
    def size_bytes(self) -> int: ...
    def without_source(self) -> Prepared: ...

class Expectation:
    @property
    def size_bytes(self) -> int: ...

class Evidence:
    layer: str
    recorded: str
    rows: tuple[int, ...]
    elements: int
    def replay(self, context: Context, /) -> Report: ...

class PendingReport:
    def collect(self) -> Report: ...
    def collect_with(self, product: Product, output: View, context: Context, /) -> Report: ...

class PendingComparison:
    def collect(self) -> CompareReport: ...
    def collect_with(self, output: View, reference: View, context: Context, /) -> CompareReport: ...

_Factor = View | Quantized | Prepared

class Product: ...
class Layer: ...

class Monitor:
    def add(self, name: str, /) -> Layer: ...
    def prepare(
        self, name: str, weights: View, is_linear: bool, bias: View | None, context: Context
    ) -> None: ...
    def prepare_convolution(
        self,
        name: str,
        weight: View,
        layout: tuple[object, ...],
        bias: View | None,
        context: Context,
    ) -> None: ...
    def check(
        self,
        layer: Layer,
        product: Product,
        is_prepared: bool,
        output: View,
        usual_arithmetic: str | Arithmetic | None,
        context: Context,
    ) -> Failure | None: ...
    def refuse(self, layer: Layer, reason: str, /) -> None: ...
    def counters(self) -> tuple[LayerCounters, ...]: ...
    def to_json(self) -> str: ...

def make_context(device: str, index: int, stream: int, /) -> Context: ...
def make_monitor(options: _Options, /) -> Monitor: ...
def view_address(
    owner: object,
    address: int,
    dtype: str,
    shape: Sequence[int],
    strides: Sequence[int],
    device: str,
    index: int,
    nz_strip_columns: int,
    /,
) -> View: ...
def view_dlpack(array: object) -> View: ...
def make_product(
    kind: str, a: _Factor, b: _Factor, bias: View | None, alpha: float, beta: float
) -> Product: ...
def make_quantized(
    codes: _Part,
    scales: _Part | float,
    zero_points: _Part | float,
    offsets: _Part | float,
    block: Sequence[int],
    is_high_first: bool,
    /,
) -> Quantized: ...
def make_grouped_mm(a: _Factor, b: _Factor, offsets: View, /) -> Product: ...
def make_attention(views: tuple[View | None, ...], options: _Options, /) -> Product: ...
def make_convolution(
    operands: tuple[View, _Factor, View | None], options: tuple[object, ...], /
) -> Product: ...
def prepare_convolution(
    weight: View | Quantized,
    layout: tuple[object, ...],
    bias: View | None,
    options: _Options,
    context: Context,
) -> Prepared: ...
def make_scaled(product: Product, factors: View, /) -> Product: ...
def make_activated(product: Product, activation: str, /) -> Product: ...
def output_shape(product: Product, rules: str, /) -> tuple[int, ...]: ...
def check_args(product: Product, output: View | Quantized, rules: str, /) -> None: ...
def verify(
    product: Product, output: View | Quantized, options: _Options, context: Context, /
) -> Report: ...
def verify_expectation(
    expectation: Expectation, output: View, options: _Options, context: Context, /
) -> Report: ...
def expect(product: Product, options: _Options, context: Context, /) -> Expectation: ...
def prepare(
    weights: View | Quantized,
    is_linear: bool,
    bias: View | None,
    options: _Options,
    context: Context,
) -> Prepared: ...
def torch_npu_checksum(
    a: View, b: View, c: View, rerun: Callable[[], View], context: Context, /
) -> TorchNpuReport: ...
def compare(
    output: View, reference: View, options: _Options, context: Context, /
) -> CompareReport: ...
def enqueue_verify(
    product: Product, output: View, options: _Options, context: Context, /
) -> PendingReport: ...
def enqueue_compare(
    output: View, reference: View, options: _Options, context: Context, /
) -> PendingComparison: ...
def read_evidence(path: Path, context: Context, /) -> Evidence: ...
def relative_l2(output: View, reference: View, context: Context, /) -> float: ...
def asum(x: View, context: Context, /) -> float: ...
def asum_strided(n: int, x: View, incx: int, context: Context, /) -> float: ...
def rounding_error(x: View, narrow: str, /) -> float: ...
def query_precision_bound(
    err: float, factor: float, floor: float, cap: float, slack: float, /
) -> float: ...
