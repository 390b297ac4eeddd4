"""Sets up the ways in which C++ alone runs and checks a product whose weights it knows."""

import ctypes
from functools import cache, partial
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
    name = _CPU_ATTENTION if kind == "attention" else kind
    function = _C._nn.linear if kind == "linear" else getattr(torch, name)
    library = ctypes.CDLL(_C.__file__)
    addresses = [ctypes.cast(library[x], ctypes.c_void_p).value or 0 for x in _KEY_FUNCTIONS]
    keys = [int(x) for x in (key, _C.DispatchKey.Python, _C.DispatchKey.AutocastCPU)]
    functions = function, torch.is_grad_enabled, precision_reader()
    return _core.make_known_product(kind, functions, _EXCHANGE, addresses, keys)


def for_kernel(
    overload: Any, operator: Operator, general: object, key: object
) -> _core.KernelShortcut | None:
    if EXIST and overload._opname == _CPU_ATTENTION:
        return _core.KernelShortcut(_known_product("attention", key), 2, general)
    if EXIST and operator.plain_kind and overload._overloadname in ("default", "out"):
        keywords = int(overload._overloadname == "out")
        return _core.KernelShortcut(_known_product(operator.plain_kind, key), keywords, general)
    return None


@cache
def for_linear_layers(key: object) -> object:
    """A method that does what calling an nn.Linear does, and checks it."""
    forward: Any = nn.Linear.forward
    if not EXIST or forward.__code__.co_qualname != "Linear.forward":
        return None
    modules: Any = nn.modules.module
    stock = Tensor, nn.Parameter, forward, nn.functional, _C._is_torch_function_mode_enabled
    hooks = [modules._global_forward_pre_hooks, modules._global_forward_hooks]
    return _core.make_linear_shortcut(_known_product("linear", key), stock, hooks)
