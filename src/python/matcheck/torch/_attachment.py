"""Attaches an observer to its model, to the threads and to PyTorch, for as long as it runs."""

import importlib
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from matcheck import _core
from matcheck.torch import _hooks, _interception, _kernels, _shortcuts
from matcheck.torch._interception import intercept_in_this_thread, outside_dynamo, unseen
from matcheck.torch._observer import Observer


class _Shared:
    """What is in place while any watch runs."""

    lock = threading.RLock()
    cleanup = ExitStack()
    follows_inductor = False


def _observers() -> list[Any]:
    return list(_interception.observers)


# torch.compile may trace these hooks as a part of the model. They then do nothing.
@outside_dynamo
def _before_step(model: nn.Module, _: object) -> None:
    if torch.compiler.is_compiling():
        return
    _core.stop_skipping()
    observers = _observers()
    # A step is skipped whole, at no cost, unless a backward pass or another watch needs to see it.
    is_alone = len(observers) == 1 and observers[0].model is model and not torch.is_grad_enabled()
    intercept_in_this_thread(not is_alone or observers[0].begin_step())


@outside_dynamo
def _after_step(model: nn.Module, *_: object) -> None:
    if torch.compiler.is_compiling():
        return
    _core.stop_skipping()
    intercept_in_this_thread(True)
    for observer in _observers():
        if observer.model is model:
            observer.watcher.end_step()
            observer.announce(observer.devices.poll())


@outside_dynamo
def _before_prepended_hooks(module: nn.Module, _: object, output: object) -> None:
    if torch.compiler.is_compiling():
        return
    for held in filter(None, (observer.held.of(module) for observer in _observers())):
        with unseen():
            held.before_hooks(_hooks.first_tensor(output))


@outside_dynamo
def _after_prepended_hooks(module: nn.Module, _: object, output: object) -> None:
    if torch.compiler.is_compiling():
        return
    for observer in _observers():
        if held := observer.held.of(module):
            with unseen():
                held.after_hooks(_hooks.first_tensor(output))
            observer.announce(observer.held.release())


def _register_forward_hook(original: Any, module: Any, hook: object, **options: bool) -> object:
    if not options.get("prepend") or torch.compiler.is_compiling():
        return original(module, hook, **options)
    sites = [(observer, observer.sites.of(module)) for observer in _observers()]
    sites = [(observer, site) for observer, site in sites if site is not None]
    for observer, site in sites:
        observer.held.sites.add(site)
        observer.watcher.forget_known()
        after = _hooks.AFTER_PREPENDED, _after_prepended_hooks, True
        _hooks.add_final_hook(observer.cleanup, module, *after)
    handle = original(module, hook, **options)
    for observer, _ in sites:
        before = _hooks.BEFORE_PREPENDED, _before_prepended_hooks, True
        _hooks.add_hook(observer.cleanup, module._forward_hooks, *before)
        module._forward_hooks.move_to_end(_hooks.BEFORE_PREPENDED, last=False)
    return handle


def _load_from_state_dict(
    original: Any, module: nn.Module, *args: object, **kwargs: object
) -> None:
    """Tensors made in inference mode have no version to show the change."""
    original(module, *args, **kwargs)
    for observer in _observers():
        observer.weights.forget_those_of(module)


@outside_dynamo
def _after_optimizer_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if torch.compiler.is_compiling():
        return  # Compiled steps raise their parameters' versions. Fused ones do not.
    stepped = {id(x) for group in optimizer.param_groups for x in group["params"]}
    for observer in _observers():
        observer.weights.forget(stepped)


def _start_thread(original: Any, thread: threading.Thread) -> None:
    intercept_in_this_thread(True)
    original(thread)


def _run_graph(original: Any, graph: object, inputs: list[Any]) -> object:
    call: Callable[[], object] = partial(original, graph, inputs)
    if _interception.is_on_in_this_thread():
        for observer in _observers():
            call = partial(observer.compiled.run, graph, inputs, call)
    return call()


def follow_inductor() -> None:
    """Importing it takes seconds, so that waits until something may be compiled."""
    with _Shared.lock:
        if not _Shared.follows_inductor and "torch._dynamo" in sys.modules:
            _Shared.follows_inductor = True
            _Shared.cleanup.callback(setattr, _Shared, "follows_inductor", False)
            home = "output_code" if torch.__version__ >= "2.6" else "codecache"
            graphs = importlib.import_module(f"torch._inductor.{home}")
            _hooks.wrap_method(_Shared.cleanup, graphs.CompiledFxGraph, "__call__", _run_graph)


def _attach_to_pytorch(cleanup: ExitStack) -> None:
    cleanup.callback(intercept_in_this_thread, False)
    cleanup.callback(register_optimizer_step_post_hook(_after_optimizer_step).remove)
    _hooks.wrap_method(cleanup, nn.Module, "register_forward_hook", _register_forward_hook)
    _hooks.wrap_method(cleanup, nn.Module, "_load_from_state_dict", _load_from_state_dict)
    _shortcuts.install(_interception.KEY, cleanup)
    cleanup.callback(_core.stop_skipping)
    _hooks.wrap_method(cleanup, threading.Thread, "_bootstrap_inner", _start_thread)


def _detach(observer: Observer) -> None:
    with _Shared.lock:
        _interception.set_observers([x for x in _observers() if x is not observer])
        if not _interception.observers:
            _Shared.cleanup.close()


def attach(observer: Observer) -> None:
    """The observer's `cleanup` undoes it."""
    model, cleanup = observer.model, observer.cleanup
    with _Shared.lock:
        _kernels.register_kernels()
        _interception.set_observers([*_observers(), observer])
        cleanup.callback(_detach, observer)
        if len(_interception.observers) == 1:
            _attach_to_pytorch(_Shared.cleanup)
        follow_inductor()
    _hooks.add_hook(cleanup, model._forward_pre_hooks, _hooks.STEP, _before_step, is_first=True)
    _hooks.add_final_hook(cleanup, model, _hooks.STEP, _after_step, is_first=False)
    intercept_in_this_thread(True)
