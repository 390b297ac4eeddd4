"""Changes to modules and classes that end with a watch, and that copies and pickles never hold."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from torch import Tensor

# PyTorch numbers its own hooks from 0. Fixed keys also spare torch.compile a recompilation.
STEP, BEFORE_PREPENDED, AFTER_PREPENDED, SILENCE = _KEYS = range(-4, 0)


def add_hook(cleanup: ExitStack, hooks: Any, key: int, hook: object, is_first: bool) -> None:
    """`hooks` is one of a module's tables. A hook that is there is shared, and keeps its place."""

    def others() -> dict[int, object]:
        return {number: each for number, each in hooks.items() if number not in _KEYS}

    def remove() -> None:
        users.remove(key)
        if key not in users:
            del hooks[key]
        if not users:
            del hooks.__reduce_ex__, hooks.values, hooks.matcheck_users

    users = vars(hooks).setdefault("matcheck_users", [])
    if key not in users:
        hooks[key] = hook
        hooks.move_to_end(key, last=not is_first)
    users.append(key)
    hooks.__reduce_ex__ = lambda _: (OrderedDict, (), None, None, iter(others().items()))
    # torch.jit.script compiles these, while a module's call runs its `items`.
    hooks.values = lambda: others().values()
    cleanup.callback(remove)


def add_final_hook(cleanup: ExitStack, module: Any, key: int, hook: object, is_first: bool) -> None:
    """A forward hook that also runs if the forward raises."""
    add_hook(cleanup, module._forward_hooks, key, hook, is_first)
    add_hook(cleanup, module._forward_hooks_always_called, key, True, is_first)


def wrap_method(cleanup: ExitStack, kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original before its arguments."""
    original = getattr(kind, name)

    def method(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    setattr(kind, name, method)
    cleanup.callback(setattr, kind, name, original)


def first_tensor(output: object) -> Tensor | None:
    first = output[0] if isinstance(output, tuple | list) and output else output
    return first if isinstance(first, Tensor) and not first.is_nested else None
