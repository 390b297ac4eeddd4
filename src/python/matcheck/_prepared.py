"""Weights whose checksums are computed once."""

from typing import Any, Unpack

from matcheck import _core
from matcheck._contexts import context_for
from matcheck._options import ConvolutionOptions, PrepareOptions
from matcheck._quantized import Quantized, memory_of
from matcheck._tensors import Tensor, is_torch, view_if_given


class PreparedWeights:
    """Stands in for a weight matrix in an operation, and keeps that matrix alive.

    Prepare the matrix again after changing it on purpose: any change looks like corruption.
    """

    def __init__(
        self,
        weights: Any,
        layout: bool | ConvolutionOptions,
        bias: Tensor | None,
        options: PrepareOptions,
    ):
        """`layout` is whether the weights are a linear layer's, or a convolution's options."""
        source = memory_of("b" if layout is False else "weight", weights)
        rest = view_if_given("bias", bias), options, context_for(weights, source)
        if isinstance(layout, ConvolutionOptions):
            self._prepared = _core.prepare_convolution(source, layout, *rest)
        else:
            self._prepared = _core.prepare(source, layout, *rest)
        stored: Any = weights.codes if isinstance(weights, Quantized) else weights
        self._storage: Any = stored.untyped_storage() if is_torch(stored) else None
        self._address = None if self._storage is None else self._storage.data_ptr()
        self._detached = False

    @property
    def size_bytes(self) -> int:
        """The memory that the checksums take."""
        return self._prepared.size_bytes

    @property
    def detached(self) -> bool:
        return self._detached

    def detach(self) -> None:
        """Lets go of the matrix. Later checks judge by checksum alone, and are less sensitive."""
        self._prepared = self._prepared.without_source()
        self._storage = None
        self._detached = True

    def _operand(self) -> _core.Prepared:
        # PyTorch can move memory from under every alias, as resize_ and share_memory_ do.
        if self._storage is not None and self._storage.data_ptr() != self._address:
            raise ValueError("the prepared weights' memory has moved; prepare them again")
        return self._prepared


def prepare_mm(
    b: Tensor | Quantized, *, bias: Tensor | None = None, **options: Unpack[PrepareOptions]
) -> PreparedWeights:
    """Prepares `b`, of shape (k, n), or (experts, k, n) for grouped_mm.

    Pass a `bias` with huge entries.
    """
    return PreparedWeights(b, False, bias, options)


def prepare_linear(
    weight: Tensor | Quantized, *, bias: Tensor | None = None, **options: Unpack[PrepareOptions]
) -> PreparedWeights:
    """Prepares `weight`, of shape (n, k), for linear. Pass a `bias` with huge entries."""
    return PreparedWeights(weight, True, bias, options)
