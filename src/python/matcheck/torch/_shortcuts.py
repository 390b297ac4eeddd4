"""Sets up the ways in which C++ alone runs and checks a product whose weights it knows."""

import ctypes
from contextlib import ExitStack
from functools import cache, partial
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor, nn

from matcheck import _core
from matcheck.torch._operators import Operator

_C: Any = torch._C
_CPU_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
_KEY_FUNCTIONS = (
    "_ZN3c104impl29tls_set_dispatch_key_includedENS_11DispatchKeyEb",
    "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
    "_ZN3c104impl28tls_is_dispatch_key_excludedENS_11DispatchKeyE",
)

_EXCHANGE = getattr(Tensor, "__dlpack_c_exchange_api__", None)
EXIST = type(_EXCHANGE).__name__ == "PyCapsule"
"""Before PyTorch 2.10, every call goes the general way."""


@cache
def precision_reader() -> Any:
    """It is no Python function, since C++ calls it for each product."""
    return partial(_C._get_fp32_precision_getter, "mkldnn", "matmul")


def _known_product(kind: str, key: Any) -> _core.KnownProduct:
    library = ctypes.CDLL(_C.__file__)
    addresses = [ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in _KEY_FUNCTIONS]
    keys = [int(x) for x in (key, _C.DispatchKey.Python, _C.DispatchKey.AutocastCPU)]
    readers = torch.is_grad_enabled, precision_reader()
    return _core.make_known_product(kind, readers, _EXCHANGE, addresses, keys)


def for_kernel(
    overload: Any, operator: Operator, general: object, key: object
) -> _core.KernelShortcut | None:
    if overload._opname == _CPU_ATTENTION:
        kind, keywords = "attention", 2
    elif operator.plain_kind and overload._overloadname in ("default", "out"):
        kind, keywords = operator.plain_kind, int(overload._overloadname == "out")
    else:
        return None
    if not EXIST:
        return None
    home = _C._nn if kind == "linear" else _C._VariableFunctions
    function = getattr(home, overload._opname)
    return _core.KernelShortcut(_known_product(kind, key), function, keywords, general)


@cache
def _for_functions(key: object) -> dict[str, _core.FunctionShortcut]:
    functions = {
        "linear": _C._nn.linear,
        "addmm": _C._VariableFunctions.addmm,
        "attention": _C._nn.scaled_dot_product_attention,
    }
    stock = Tensor, nn.Parameter, _C._is_torch_function_mode_enabled
    return {
        kind: _core.make_function_shortcut(_known_product(kind, key), function, *stock)
        for kind, function in functions.items()
        if type(function) is BuiltinFunctionType
    }


@cache
def _for_linear_layers(key: object) -> object:
    linear, forward = _for_functions(key).get("linear"), nn.Linear.forward
    if linear is None or forward.__code__.co_qualname != "Linear.forward":
        return None
    modules: Any = nn.modules.module
    hooks = [modules._global_forward_pre_hooks, modules._global_forward_hooks]
    return _core.make_linear_shortcut(linear, forward, nn.functional, hooks)


def install(key: object, cleanup: ExitStack) -> None:
    """Those that come before the dispatcher."""
    if not EXIST:
        return
    for shortcut in _for_functions(key).values():
        shortcut.divert(True)
        cleanup.callback(shortcut.divert, False)
    # This is where `module.compile()` puts what stands in for the call.
    nn.Linear._compiled_call_impl = _for_linear_layers(key)  # type: ignore[assignment]
    cleanup.callback(delattr, nn.Linear, "_compiled_call_impl")
