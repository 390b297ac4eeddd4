"""Finds the operators that multiply matrices and have no check, and estimates their work."""

import re
from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from matcheck.torch._operators import Operator, attention_work

# Libraries add operators of their own, so they are told by the words in their names.
_MULTIPLIES = re.compile(
    r"(::|_)(q?linear|trilinear|(s?sp|int4|add|b)?mm|gem[mv]|matmul|q?conv(\dd|olution)?|attention"
    r"|attn|rnn|lstm|gru|transformer)(_|\d|$)"
)
_ONLY_ARRANGES = re.compile(
    r"(pre|un|_)pack(_|$)|reorder|flatten|search|upsample|combination|thnn_fused|_bias_rescale"
    r"|quantized::conv\w*_(stride|padding|dilation|groups|transpose|sizes)$|_dummy"
)
_taps_by_packing: dict[int, int] = {}


def _tensors(values: object) -> list[Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, Tensor)]


def _rows(x: Tensor) -> int:
    return x.numel() // max(x.size(-1), 1)


def _attention_work(_: Tensor, given: dict[str, Any]) -> int:
    operands = [given.get(name) for name in ("query", "key", "value")]
    return attention_work(None, *(_tensors(operands) or _tensors(given))[:3])


def _recurrent_work(_: Tensor, given: dict[str, Any]) -> int:
    x = _tensors(given)[0]
    # Without biases, mkldnn_rnn_layer is given zeros of its matrices' shapes in their place.
    weights = _tensors([given.get(name) for name in ("weight", "weight0", "weight1", "weight2")])
    weights = [weight for weight in weights if weight.dim() == 2]
    return _rows(x) * (sum(map(Tensor.numel, weights if "weight" in given else weights[:2])) or 1)


def _convolution_work(output: Tensor, given: dict[str, Any]) -> int:
    packed: Any = next((x for x in given.values() if isinstance(x, torch.ScriptObject)), None)
    if packed is None:
        weight = given.get("weight", given.get("W", _tensors(given)[-1]))
        return output.numel() * prod(weight.shape[1:])
    if hash(packed) not in _taps_by_packing:
        _taps_by_packing[hash(packed)] = prod(packed.weight().shape[1:])
    return output.numel() * _taps_by_packing[hash(packed)]


def _matrix_work(output: Tensor, given: dict[str, Any]) -> int:
    return int(output.numel() * given.get("mat1", _tensors(given)[0]).size(-1))


def _estimator(overload: Any) -> Callable[..., int]:
    name = overload.name()
    arguments = [argument.name for argument in overload._schema.arguments]
    # A backward pass has a product for each factor, and attention's also repeats the scores.
    estimate, backward_factor = (
        (_attention_work, 2.5)
        if re.search("attention|attn", name)
        else (_recurrent_work, 2)
        if re.search("rnn|lstm|gru", name)
        else (_convolution_work, 2)
        if "conv" in name
        else (_matrix_work, 2)
    )
    factor = backward_factor if "backward" in name else 1

    def work(output: object, *args: object, **kwargs: object) -> int:
        given = dict(zip(arguments, args, strict=False)) | kwargs
        return round(factor * estimate(_tensors([output, args])[0], given))

    return work


def unchecked_operators(names: set[str]) -> dict[Any, Operator]:
    """Those among these qualified names. One that is made of others is seen through its parts."""
    operators = {}
    for name in names:
        packet, _, overload_name = name.partition(".")
        if (
            _MULTIPLIES.search(packet)
            and not _ONLY_ARRANGES.search(packet)
            and not torch._C._dispatch_has_kernel_for_dispatch_key(
                name, "CompositeImplicitAutograd"
            )
        ):
            namespace, _, operator = packet.partition("::")
            found = getattr(getattr(torch.ops, namespace), operator)
            overload = getattr(found, overload_name or "default")
            operators[overload] = Operator(_estimator(overload))
    return operators
