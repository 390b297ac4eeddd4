"""Reads the 4-bit weights that PyTorch has interleaved for this processor's vectors."""

from functools import lru_cache

import torch
from torch import Tensor

# Each of PyTorch's layouts keeps a block of 16, 32 or 64 rows together.
_BLOCK_ROWS = 64


def _nibbles(packed: Tensor) -> Tensor:
    return torch.stack([packed & 15, packed >> 4], dim=-1).flatten(-2)


@lru_cache(maxsize=16)
def _places(rows: int, columns: int) -> Tensor:
    """Where each code of a block lies, as packing their indices digit by digit shows."""
    indices = torch.arange(rows * columns, dtype=torch.int32).view(rows, columns)
    origins = torch.zeros_like(indices)
    for shift in range(0, indices.numel().bit_length(), 4):
        packed = torch._convert_weight_to_int4pack_for_cpu(indices >> shift & 15, 1)
        origins |= _nibbles(packed).int() << shift
    return origins.flatten().argsort()


def unpack_int4(packed: Tensor) -> Tensor:
    """Bytes of shape (n, k / 2) that hold each row's codes in order, the low half first."""
    blocks = []
    for block in torch.split(packed, _BLOCK_ROWS):
        codes = _nibbles(block)
        codes = codes.flatten()[_places(*codes.shape)].view(codes.shape)
        blocks.append(codes[:, 0::2] | codes[:, 1::2] << 4)
    return torch.cat(blocks)
