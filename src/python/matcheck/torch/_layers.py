"""Hooks that bring each kind of layer's products to the C++ Monitor."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeGuard

import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.hooks import RemovableHandle

from matcheck import _core
from matcheck._contexts import context_for
from matcheck._convolution import convolution
from matcheck._operations import Operation, lower
from matcheck._options import ConvolutionOptions
from matcheck._reports import Failure
from matcheck._tensors import view, view_if_given
from matcheck.torch._arithmetic import allowed_by_settings, convolution_arithmetic

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


class Layer:
    """A layer whose products cannot be seen. Its calls count as errors, never as passes."""

    def __init__(
        self, name: str, monitor: _core.Monitor, on_failure: Callable[[Failure], None]
    ) -> None:
        self._name = name
        self._monitor = monitor
        self._handle = monitor.add(name)
        self._on_failure = on_failure

    def attach(self, module: nn.Module) -> list[RemovableHandle]:
        reason = "the weights are packed; expected a plain tensor"
        return [module.register_forward_hook(lambda *_: self._monitor.refuse(self._handle, reason))]

    def forget_weights(self, parameter_ids: set[int] | None = None) -> None:
        """Expects new values in the weights, or only in those that have one of these ids."""

    @contextmanager
    def _counting_errors(self) -> Iterator[None]:
        """A call that cannot be checked must not stop the model."""
        try:
            yield
        except (TypeError, ValueError, RuntimeError) as error:
            self._monitor.refuse(self._handle, str(error))

    def _check(self, operation: Operation, output: torch.Tensor, prepared: bool) -> Failure | None:
        result = view("output", output)
        is_convolution = operation.kind == "convolution"
        return self._monitor.check(
            self._handle,
            lower(operation),
            prepared,
            result,
            convolution_arithmetic(operation) if is_convolution else allowed_by_settings(output),
            context_for(output, result),
        )


class PreparedLayer(Layer):
    """A layer that is known to compute input x weight + bias, and nothing else."""

    def attach(self, module: nn.Module) -> list[RemovableHandle]:
        self._module: Any = module
        self._is_linear = isinstance(module, nn.Linear)
        # Preparing again must not overlap a check.
        self._lock = threading.Lock()
        self._prepared_from: object = None
        hooks = [
            # It runs first, because other hooks may change the output on purpose.
            module.register_forward_hook(self._after_forward, prepend=True, with_kwargs=True),
            module.register_load_state_dict_post_hook(lambda *_: self.forget_weights()),  # type: ignore[no-untyped-call]
        ]
        weight: Any = self._module.weight
        if nn.parameter.is_lazy(weight) or weight.is_meta:
            return hooks
        if weight.requires_grad and not weight.is_inference():
            # A hand-written optimiser updates `weight.data`, which leaves no other trace.
            hooks.append(weight.register_hook(lambda _: self.forget_weights()))
        # A refusal is counted when the layer is called.
        with suppress(TypeError, ValueError, RuntimeError):
            self._prepare(weight.dtype)
        return hooks

    def forget_weights(self, parameter_ids: set[int] | None = None) -> None:
        if parameter_ids is None or id(self._module.weight) in parameter_ids:
            self._prepared_from = None

    def _prepare(self, dtype: torch.dtype) -> None:
        weight, bias = self._module.weight, self._module.bias
        version = None if weight.is_inference() else weight._version
        source = (weight.data_ptr(), version, weight.dtype, weight.shape, weight.stride(), dtype)
        if source == self._prepared_from:
            return
        self._prepared_from = None
        # The Monitor borrows this tensor. Holding the original keeps its address from being reused.
        self._original = weight.detach()
        self._weight = self._original.to(dtype)
        weights = view("weight", self._weight)
        row = bias.detach().to(dtype) if bias is not None and bias.dim() == 1 else None
        self._add(weights, view_if_given("bias", row), context_for(self._weight, weights))
        self._prepared_from = source

    def _add(self, weights: _core.View, bias: _core.View | None, context: _core.Context) -> None:
        self._monitor.prepare(self._name, weights, self._is_linear, bias, context)

    def _operation(self, x: torch.Tensor, bias: torch.Tensor | None, output: Any) -> Operation:
        return Operation("linear" if self._is_linear else "matmul", x, self._weight, bias)

    def _after_forward(self, module: Any, args: Arguments, kwargs: Keywords, output: Any) -> None:
        failure = None
        with self._lock, self._counting_errors():
            # Under autocast, the kernel saw operands of the output's dtype.
            self._prepare(output.dtype)
            x = (kwargs["input"] if "input" in kwargs else (*args, *kwargs.values())[0]).detach()
            bias = None if module.bias is None else module.bias.detach().to(output.dtype)
            operation = self._operation(x.to(output.dtype), bias, output)
            failure = self._check(operation, output, prepared=True)
        if failure is not None:
            self._on_failure(failure)


class ConvolutionLayer(PreparedLayer):
    def _add(self, weights: _core.View, bias: _core.View | None, context: _core.Context) -> None:
        layout = ConvolutionOptions(groups=self._module.groups, transposed=self._module.transposed)
        self._monitor.prepare_convolution(self._name, weights, layout, bias, context)

    def _operation(self, x: torch.Tensor, bias: torch.Tensor | None, output: Any) -> Operation:
        module = self._module
        options = {
            key: getattr(module, key) for key in ("stride", "dilation", "groups", "transposed")
        }
        if isinstance(module.padding, str) or module.padding_mode != "zeros":
            mode = "constant" if module.padding_mode == "zeros" else module.padding_mode
            x = nn.functional.pad(x, module._reversed_padding_repeated_twice, mode)
        else:
            options["padding"] = module.padding
        if module.transposed:
            # The call may have asked for an output size of its own.
            options["output_padding"] = [
                output.shape[axis] - (x.shape[axis] - 1) * stride + 2 * padding - span - 1
                for axis, stride, padding, span in zip(
                    range(-len(module.stride), 0),
                    module.stride,
                    module.padding,
                    (d * (k - 1) for d, k in zip(module.dilation, module.kernel_size, strict=True)),
                    strict=True,
                )
            ]
        return convolution(x, self._weight, bias, **options)


class TracedLayer(Layer):
    """A layer with a forward of its own. Each product that it dispatches is checked unprepared."""

    def attach(self, module: nn.Module) -> list[RemovableHandle]:
        self._tracers: dict[int, list[_Tracer]] = {}
        return [
            module.register_forward_pre_hook(self._start),
            module.register_forward_hook(self._stop, prepend=True, always_call=True),
        ]

    def _start(self, *_: object) -> None:
        tracer = _Tracer(self._after_product)
        tracer.__enter__()  # type: ignore[no-untyped-call]
        self._tracers.setdefault(threading.get_ident(), []).append(tracer)

    def _stop(self, *_: object) -> None:
        # An earlier hook may have raised before _start.
        if tracers := self._tracers.get(threading.get_ident()):
            tracer = tracers.pop()
            tracer.__exit__(None, None, None)  # type: ignore[no-untyped-call]
            if not tracer.saw_product:
                self._monitor.refuse(self._handle, "its forward ran no product that can be checked")

    def _after_product(self, kind: str, args: Arguments, kwargs: Keywords, output: Any) -> None:
        failure = None
        with self._counting_errors():
            failure = self._check(_dispatched(kind, args, kwargs), output, prepared=False)
        if failure is not None:
            self._on_failure(failure)


_PRODUCTS = {getattr(torch.ops.aten, kind).default: kind for kind in _core.OPERATIONS}
_PRODUCTS[torch.ops.aten.convolution.default] = "convolution"
_CONVOLUTIONS = tuple(
    getattr(nn, f"{kind}{rank}d") for kind in ("Conv", "ConvTranspose") for rank in (1, 2, 3)
)


def _dispatched(kind: str, args: Arguments, kwargs: Keywords) -> Operation:
    if kind == "convolution":
        return convolution(*args[:3], **ConvolutionOptions(*args[3:])._asdict())
    tensors = (*args[1:], args[0]) if kind in ("addmm", "baddbmm") else args
    return Operation(kind, *tensors, **kwargs)


class _Tracer(TorchDispatchMode):
    def __init__(self, after_product: Callable[[str, Arguments, Keywords, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._after_product = after_product
        self.saw_product = False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if func in _PRODUCTS:
            self.saw_product = True
            self._after_product(_PRODUCTS[func], args, kwargs or {}, output)
        return output


def kind_of_layer(module: nn.Module) -> type[Layer] | None:
    """None for a module that is no linear layer or convolution."""
    if isinstance(module, nn.MultiheadAttention):
        return TracedLayer
    # GPT-2 and its kin keep their weights transposed, in a class called Conv1D.
    base: Any = next((kind for kind in type(module).__mro__ if _is_linear_class(kind)), None)
    if base is None:
        names = ("Linear", *(kind.__name__ for kind in _CONVOLUTIONS))
        is_packed = type(module).__name__ in names and hasattr(module, "_packed_params")
        return Layer if is_packed else None
    is_plain = getattr(module.forward, "__func__", None) is base.forward
    is_plain = is_plain and not parametrize.is_parametrized(module)
    if base not in _CONVOLUTIONS:
        return PreparedLayer if is_plain else TracedLayer
    # Subclasses also change this step, and the older weight_norm makes a new weight in each call.
    is_plain = is_plain and getattr(module._conv_forward, "__func__", None) is base._conv_forward
    is_plain = is_plain and isinstance(module.weight, nn.Parameter)
    return ConvolutionLayer if is_plain else TracedLayer


def _is_linear_class(kind: type) -> TypeGuard[type[nn.Module]]:
    is_conv1d = kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
    return kind is nn.Linear or kind in _CONVOLUTIONS or is_conv1d
