"""Runs a kernel over awkward shapes, layouts and data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

import numpy as np

from matcheck import _core
from matcheck._conversions import Array, dtype_name, numpy_dtype, to_numpy, to_torch
from matcheck._quantized import Packed
from matcheck._reports import Arithmetic, SweepCase, SweepReport
from matcheck._tensors import require_tensor


@dataclass(frozen=True, kw_only=True)
class SweepQuantization:
    """Makes a factor's elements codes: `(code - zero_point) * scale`."""

    block_lines: int = 1
    """How many rows of `a` or columns of `b` share a scale; 0 stands for all."""
    block_k: int = 0
    has_zero_points: bool = False
    packed: Packed | None = None
    """Two codes to a uint8 along k, the low half first."""
    scale_dtype: object = "float32"
    """A float, or uint8 for e8m0."""


class SweepOptions(TypedDict, total=False):
    operation: str
    input_dtype: object
    b_dtype: object
    output_dtype: object
    arithmetic: str | Arithmetic | None
    a_layouts: Sequence[str]
    b_layouts: Sequence[str]
    c_layouts: Sequence[str]
    data: Sequence[str]
    scalars: Sequence[tuple[float, float]]
    biases: Sequence[str]
    max_extent: int
    m_multiple: int
    n_multiple: int
    k_multiple: int
    includes_empty: bool
    cases: int
    seed: int
    a_quantization: SweepQuantization | None
    b_quantization: SweepQuantization | None
    features: Sequence[str]
    causal_align: Literal["top_left", "bottom_right"]
    spatial_axes: int
    transposed: bool


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class KernelCall(SweepCase):
    """What the kernel must compute. Tensors that the case lacks are None."""

    a: Any
    """The left factor, the queries, or a convolution's input."""
    b: Any
    """The right factor, the keys, or a convolution's weight."""
    c: Any
    bias: Any = None
    a_scales: Any = None
    a_zero_points: Any = None
    b_scales: Any = None
    b_zero_points: Any = None
    value: Any = None
    mask: Any = None
    sinks: Any = None


Kernel: TypeAlias = Callable[[KernelCall], object]


class _Memory:
    """Shows NumPy a tensor of the sweep's, which lives as long as any array over it."""

    def __init__(self, owner: object, interface: dict[str, object]) -> None:
        self._owner = owner
        self.__array_interface__ = interface


def _array(
    owner: object, address: int, name: str, shape: Sequence[int], strides: Sequence[int]
) -> Array:
    dtype = numpy_dtype(name)
    interface = {
        "version": 3,
        "data": (address, False),
        "typestr": f"<u{dtype.itemsize}",
        "shape": shape,
        "strides": tuple(stride * dtype.itemsize for stride in strides),
    }
    return np.asarray(_Memory(owner, interface)).view(dtype)


def _store(result: object, c: Array) -> None:
    require_tensor("the kernel's result", result)
    values = to_numpy(result)
    if (values.dtype, values.shape) != (c.dtype, c.shape):
        raise ValueError(
            f"the kernel returned {values.dtype}{list(values.shape)}; "
            f"expected {c.dtype}{list(c.shape)}"
        )
    c[...] = values


def _lower(options: SweepOptions) -> dict[str, object]:
    given: dict[str, object] = dict(options)
    for name, value in options.items():
        if name.endswith("_dtype") and value is not None:
            given[name] = dtype_name(value)
        elif name.endswith("_quantization") and value is not None:
            if not isinstance(value, SweepQuantization):
                raise TypeError(f"{name} is a {type(value).__name__}; expected a SweepQuantization")
            given[name] = vars(value) | {"scale_dtype": dtype_name(value.scale_dtype)}
    return given


def _run(kernel: Kernel, case: dict[str, Any] | None, options: SweepOptions) -> SweepReport:
    if not callable(kernel):
        raise TypeError(f"kernel is a {type(kernel).__name__}; expected a function")
    dtypes = [value for name, value in options.items() if name.endswith("_dtype")]
    dtypes += [x.scale_dtype for x in options.values() if isinstance(x, SweepQuantization)]
    uses_torch = any(type(dtype).__module__ == "torch" for dtype in dtypes)

    def run_case(setup: dict[str, Any], memory: dict[str, Any]) -> bool:
        arrays = {name: _array(*place) for name, place in memory.items()}
        if uses_torch and any(min(x.strides) < 0 for x in arrays.values()):
            raise ValueError("the layout is reversed; expected one that PyTorch's tensors can have")
        tensors: dict[str, Any] = {n: to_torch(x) if uses_torch else x for n, x in arrays.items()}
        try:
            result = kernel(KernelCall(**setup, **tensors))
            if isinstance(result, bool | np.bool_):
                return bool(result)
            if result is not None:
                _store(result, arrays["c"])
        except Exception as error:
            error.add_note(f"in the sweep's case {SweepCase(**setup)}")
            raise
        return True

    return _core.sweep(run_case, case, _lower(options))


def sweep(kernel: Kernel, **options: Unpack[SweepOptions]) -> SweepReport:
    """Verifies `kernel(call)` on many seeded cases, and shrinks and diagnoses the first failure.

    The kernel writes `call.c` or returns the result; returning False declines the case. The
    tensors lie on the host, and are PyTorch's if a dtype is given as PyTorch's, or else NumPy's.
    """
    return _run(kernel, None, options)


def sweep_case(kernel: Kernel, case: SweepCase, **options: Unpack[SweepOptions]) -> SweepReport:
    """Runs one case, such as a report's `smallest`, under the options of its sweep."""
    if not isinstance(case, SweepCase):
        raise TypeError(f"case is a {type(case).__name__}; expected a SweepCase")
    setup = {each.name: getattr(case, each.name) for each in fields(SweepCase)}
    return _run(kernel, setup | {"options": dict(case.options)}, options)
