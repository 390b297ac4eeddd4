"""Descriptions of products, with PyTorch's arguments. They compute nothing."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypeAlias, get_args

from matcheck import _core
from matcheck._options import Rules
from matcheck._prepared import PreparedWeights
from matcheck._quantized import Quantized, memory_of
from matcheck._tensors import Tensor, require_tensor, view, view_if_given

Factor: TypeAlias = Tensor | Quantized
Weights: TypeAlias = Factor | PreparedWeights
Activation: TypeAlias = Literal["relu", "gelu", "gelu_tanh", "silu"]


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """Keeps its tensors alive, and reads them only when it is checked."""

    kind: str
    a: Factor
    b: Weights
    bias: Tensor | None = None
    alpha: float = 1.0
    beta: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.a, Quantized):
            require_tensor("a", self.a)
        if not isinstance(self.b, Quantized | PreparedWeights):
            require_tensor("b", self.b)
        if self.bias is not None or self.kind in ("addmm", "baddbmm"):
            require_tensor("bias", self.bias)
        for name, scalar in (("alpha", self.alpha), ("beta", self.beta)):
            if not isinstance(scalar, float | int | Real):
                raise TypeError(f"{name} is a {type(scalar).__name__}; expected a real number")

    def _lower(self) -> _core.Product:
        return _core.make_product(
            self.kind,
            operand("a", self.a),
            operand("b", self.b),
            view_if_given("bias", self.bias),
            float(self.alpha),
            float(self.beta),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _GroupedMm(Operation):
    offsets: Tensor

    def _lower(self) -> _core.Product:
        offsets = view("offsets", self.offsets)
        return _core.make_grouped_mm(operand("a", self.a), operand("b", self.b), offsets)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Epilogue(Operation):
    inner: Operation
    step: Tensor | str
    """Factors, or the name of an activation."""

    def _lower(self) -> _core.Product:
        if isinstance(self.step, str):
            return _core.make_activated(self.inner._lower(), self.step)
        return _core.make_scaled(self.inner._lower(), view("factors", self.step))


def operand(name: str, x: Weights) -> _core.View | _core.Quantized | _core.Prepared:
    return x._operand() if isinstance(x, PreparedWeights) else memory_of(name, x)


def _require_operation(operation: Operation) -> None:
    if not isinstance(operation, Operation):
        raise TypeError(
            f"the operation is a {type(operation).__name__}; expected one like mm(a, b)"
        )


def lower(operation: Operation) -> _core.Product:
    _require_operation(operation)
    return operation._lower()


def mm(a: Factor, b: Weights) -> Operation:
    """(m, k) x (k, n). `b` may come from `prepare_mm`."""
    return Operation("mm", a, b)


def bmm(a: Factor, b: Factor) -> Operation:
    """(batch, m, k) x (batch, k, n)."""
    return Operation("bmm", a, b)


def matmul(a: Factor, b: Weights) -> Operation:
    """`a @ b`: batch axes broadcast, and a 1-D operand is a vector."""
    return Operation("matmul", a, b)


def addmm(
    bias: Tensor, a: Factor, b: Weights, *, alpha: float = 1.0, beta: float = 1.0
) -> Operation:
    """alpha * mm(a, b) + beta * bias."""
    return Operation("addmm", a, b, bias, alpha, beta)


def baddbmm(
    bias: Tensor, a: Factor, b: Factor, *, alpha: float = 1.0, beta: float = 1.0
) -> Operation:
    """alpha * bmm(a, b) + beta * bias."""
    return Operation("baddbmm", a, b, bias, alpha, beta)


def linear(input: Factor, weight: Weights, bias: Tensor | None = None) -> Operation:
    """input @ weight.T + bias. `weight` may come from `prepare_linear`."""
    return Operation("linear", input, weight, bias)


def grouped_mm(a: Factor, b: Weights, offsets: Tensor) -> Operation:
    """(m, k) x (experts, k, n), where `offsets` holds the end of each expert's rows.

    Later rows are not judged. `b` may come from `prepare_mm`.
    """
    require_tensor("offsets", offsets)
    return _GroupedMm("grouped_mm", a, b, offsets=offsets)


def _followed_by(inner: Operation, step: Tensor | str) -> Operation:
    _require_operation(inner)
    return _Epilogue(
        inner.kind, inner.a, inner.b, inner.bias, inner.alpha, inner.beta, inner=inner, step=step
    )


def scaled(op: Operation, factors: Tensor) -> Operation:
    """The result of `op` times factors that broadcast to it, such as (m, 1) or (n,)."""
    require_tensor("factors", factors)
    return _followed_by(op, factors)


def activated(op: Operation, activation: Activation) -> Operation:
    """A function of the result of `op`. No checksum survives it, so its rows are recomputed."""
    if activation not in get_args(Activation):
        names = ", ".join(get_args(Activation))
        raise ValueError(f"activation is {activation!r}; expected one of {names}")
    return _followed_by(op, activation)


def output_shape(operation: Operation, *, rules: Rules = "pytorch") -> tuple[int, ...]:
    """The shape of the result. Raises ValueError if the inputs do not fit together."""
    return _core.output_shape(lower(operation), rules)


def check_args(operation: Operation, output: Factor, *, rules: Rules = "pytorch") -> None:
    """Raises ValueError unless a kernel may be called with these inputs and this output."""
    _core.check_args(lower(operation), memory_of("output", output), rules)
