"""The dispatcher's kernels, which run a product and report it to the active watches."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from matcheck import _core
from matcheck.torch import _shortcuts
from matcheck.torch._interception import (
    KEY,
    KEY_NAME,
    Call,
    observers,
    outside_dynamo,
    report,
    work_seen,
)
from matcheck.torch._operators import Arguments, Keywords, Operator, checked_operators
from matcheck.torch._unchecked import unchecked_operators

_C: Any = torch._C
_Key = _C.DispatchKey
_set_included = _C._dispatch_tls_set_dispatch_key_included
_BACKENDS = (_Key.CPU, _Key.CUDA, _Key.PrivateUse1)
# With these keys alone, the arguments are dense tensors as the kernel will see them.
_HARMLESS = (
    *(KEY, _Key.Dense, _Key.AutogradFunctionality, _Key.ADInplaceOrView, _Key.BackendSelect),
    *(_Key.Conjugate, _Key.Negative, _Key.Python, _Key.PythonTLSSnapshot),
    _Key.AutogradOther,  # An absent bias can bring it.
)
# These call other operators, which a mode would hide from us.
_FUSED_LAYERS = (
    "aten::_transformer_encoder_layer_fwd",
    "aten::_native_multi_head_attention",
    "aten::_trilinear",
)

_operators: dict[Any, Operator] = {}
_known_names: set[str] = set()


class _Route(NamedTuple):
    onward: Any
    is_plain: bool
    has_python: bool
    is_plain_cpu: bool


_routes: dict[object, _Route] = {}
_identify: Any = getattr(_C.DispatchKeySet, "raw_repr", repr)  # Older releases lack the first.


def _add_route(keys: Any) -> _Route:
    others = keys
    for key in _HARMLESS:
        others = others.remove(key)
    is_plain = others.highestPriorityTypeId() == _Key.Undefined and not keys.has(_Key.Meta)
    is_plain = is_plain and any(map(keys.has, _BACKENDS))
    has_python = keys.has(_Key.Python)
    is_plain_cpu = is_plain and not any(
        map(keys.has, (_Key.Python, _Key.Conjugate, _Key.Negative, *_BACKENDS[1:]))
    )
    onward = keys & _C._dispatch_keyset_full_after(KEY)
    route = _routes[_identify(keys)] = _Route(onward, is_plain, has_python, is_plain_cpu)
    return route


def _has_subclass(args: Arguments) -> bool:
    return any(isinstance(x, Tensor) and _C._dispatch_keys(x).has(_Key.Python) for x in args)


def _run_checked(
    operator: Operator, run: Callable[..., Any], args: Arguments, kwargs: Keywords, writes: bool
) -> Any:
    """`writes` says that the result goes into an argument, which may be the one to add."""
    before = args
    if writes and operator.adds_to_first:
        target: Any = kwargs.get("out", args[0])
        if target.untyped_storage()._cdata == args[0].untyped_storage()._cdata:
            before = (args[0].detach().clone(), *args[1:])
    first_node = _C._autograd._get_sequence_nr()
    output = run(*args, **kwargs)
    work = operator.work(output, *args, **kwargs)
    report(Call(operator, before, kwargs, output, work, first_node))
    return output


class _InsideSubclasses(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A tensor subclass, such as DTensor, runs its own products where only a mode sees them."""

    @classmethod
    def is_active(cls) -> bool:
        return any(isinstance(mode, cls) for mode in _get_current_dispatch_mode_stack())

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        if types and _has_subclass(args):
            return NotImplemented
        kwargs = kwargs or {}
        operator = _operators.get(func)
        if operator is None:
            with self:
                parts = func.decompose(*args, **kwargs)
            return func(*args, **kwargs) if parts is NotImplemented else parts
        is_dense = all(x.layout is torch.strided for x in args if isinstance(x, Tensor))
        if not is_dense or _obstacle(operator, args, kwargs) or args[0].is_meta:
            return func(*args, **kwargs)
        return _run_checked(operator, func, args, kwargs, func._schema.is_mutable)


def _obstacle(operator: Operator, args: Arguments, kwargs: Keywords) -> str | None:
    if operator.products is None:
        return "there is no check for it"
    dtype = args[0].dtype
    if not (dtype.is_floating_point or dtype.is_complex or operator.takes_integers):
        return f"its {dtype} sums wrap around"
    return operator.obstacle(*args, **kwargs)


def _run_unchecked(
    overload: Any, route: _Route, obstacle: str | None, args: Arguments, kwargs: Keywords
) -> Any:
    """Its parts come back to these kernels, as the call itself does after autocast's casts."""
    operator, onward = _operators[overload], route.onward
    is_fused_layer = overload.name() in _FUSED_LAYERS
    has_subclass = route.has_python and _has_subclass(args)
    has_fake_mode = _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None
    is_traced = has_fake_mode or (has_subclass and any(map(is_fake, args)))
    if is_traced:
        for observer in observers:
            observer.saw_tracing()
    if is_fused_layer and not has_subclass:
        onward = onward.remove(_Key.Python)
    work_before, first_node = work_seen(), _C._autograd._get_sequence_nr()
    if has_subclass and not is_traced and not _InsideSubclasses.is_active():
        with _InsideSubclasses():  # type: ignore[no-untyped-call]
            output = overload.redispatch(onward, *args, **kwargs)
    else:
        output = overload.redispatch(onward, *args, **kwargs)
    seen = work_seen() - work_before
    is_all_seen = seen > 0 and (operator.products is not None or is_fused_layer or has_subclass)
    if is_all_seen or is_traced or onward.has(_Key.Meta):
        return output
    try:
        work = operator.work(output, *args, **kwargs) - seen
    except (AttributeError, IndexError, RuntimeError, TypeError):
        work = 1  # The shapes are ragged or unforeseen. The operator is still named.
    if work > 0:
        reason = f"{overload.name()}: {obstacle or 'its tensors are not plain dense ones'}"
        report(Call(operator, args, kwargs, output, work, first_node, reason))
    return output


def _kernel_for(overload: Any, operator: Operator) -> Callable[..., Any]:
    redispatch = overload._handle.redispatch_boxed
    writes = overload._schema.is_mutable
    shortcut: _core.KernelShortcut | None = None

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        route = _routes.get(_identify(keys)) or _add_route(keys)
        if shortcut is not None and route.is_plain_cpu:
            shortcut.add_plain_keys(_identify(keys))
        if not observers:
            _set_included(KEY, False)  # The last watch has ended, in another thread.
            return redispatch(route.onward, *args, **kwargs)
        obstacle = _obstacle(operator, args, kwargs)
        if obstacle or not route.is_plain or (route.has_python and _has_subclass(args)):
            return _run_unchecked(overload, route, obstacle, args, kwargs)
        _set_included(KEY, False)  # The kernel's parts, and the check's own, do not count.
        try:
            return _run_checked(operator, partial(redispatch, route.onward), args, kwargs, writes)
        finally:
            _set_included(KEY, True)

    outside_dynamo(kernel)
    shortcut = _shortcuts.for_kernel(overload, operator, kernel, KEY)
    return shortcut or kernel


def _unfused_on_cpu(fused: Callable[..., Any]) -> Callable[..., Any]:
    """No checksum survives an activation, so this takes the CPU kernel's own two steps."""

    def kernel(keys: Any, *args: Any, use_gelu: bool = False, **scalars: Any) -> Any:
        if not args[0].is_cpu or _has_subclass(args):
            return fused(keys, *args, use_gelu=use_gelu, **scalars)
        with _C._DisableAutocast():
            product = torch.addmm(*args, **scalars)
        return _C._nn.gelu_(product) if use_gelu else product.relu_()

    return outside_dynamo(kernel)


@cache
def _library(namespace: str) -> Any:
    library: Any = torch.library.Library(namespace, "IMPL")  # type: ignore[no-untyped-call]
    if namespace == "_":
        library.m.fallback_fallthrough(KEY_NAME)
        # Higher-order operators, such as cond and flex_attention, are dispatched in Python.
        torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS.append(KEY)
        for operator in torch._ops._higher_order_ops.values():
            operator.fallthrough(KEY)  # type: ignore[no-untyped-call]
    return library


def register_kernels() -> None:
    """Also for operators that were defined since the last call.

    The kernels stay, because removing one would race with a thread that is inside it.
    """
    _library("_")
    names = set(_C._dispatch_get_all_op_names()) - _known_names
    new = unchecked_operators(names) | ({} if _known_names else checked_operators())
    _known_names.update(names)
    _operators.update(new)
    for overload, operator in new.items():
        kernel = _kernel_for(overload, operator)
        if overload is torch.ops.aten._addmm_activation.default:
            kernel = _unfused_on_cpu(kernel)
        _library(overload.namespace).impl(overload, kernel, KEY_NAME, with_keyset=True)
