"""Attention between the points of a grid."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.operators.layers.convolution import Pointwise
from selfcompose.operators.layers.pointwise import ChannelNorm, coordinates


def _split_heads(fields: Tensor, heads: int) -> Tensor:
    """To (sample, head, point, channel)."""
    return fields.flatten(2).unflatten(1, (heads, -1)).mT


def _join_heads(heads: Tensor, like: Tensor) -> Tensor:
    return heads.mT.flatten(1, 2).unflatten(2, like.shape[2:])


class SoftmaxAttention(nn.Module):
    """Multi-head attention (Vaswani et al., 2017)."""

    def __init__(self, dims: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.split = Pointwise(dims, width, 3 * width, bias=False)
        self.join = Pointwise(dims, width, width)

    def forward(self, fields: Tensor) -> Tensor:
        query, key, value = _split_heads(self.split(fields), 3 * self.heads).chunk(3, dim=1)
        mixed = functional.scaled_dot_product_attention(query, key, value)
        result: Tensor = self.join(_join_heads(mixed, fields))
        return result


class GalerkinAttention(nn.Module):
    """`Q (norm(K)ᵀ norm(V)) / n` (Cao, 2021), whose cost is linear in the number of points n.

    Each head also sees the coordinates.
    """

    def __init__(self, dims: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.split = Pointwise(dims, width, 3 * width)
        self.key_norm, self.value_norm = (nn.LayerNorm(width // heads) for _ in range(2))
        self.join = Pointwise(dims, width + heads * dims, width)

    def forward(self, fields: Tensor) -> Tensor:
        query, key, value = _split_heads(self.split(fields), 3 * self.heads).chunk(3, dim=1)
        places = _split_heads(coordinates(fields), 1).expand(-1, self.heads, -1, -1)
        query, key, value = (
            torch.cat([part, places], dim=-1)
            for part in (query, self.key_norm(key), self.value_norm(value))
        )
        # No softmax bounds the product. Dividing by a head's width too keeps deep stacks stable.
        kernel = key.mT @ value / (key.shape[2] * key.shape[3])
        result: Tensor = self.join(_join_heads(query @ kernel, fields))
        return result


class TransformerLayer(nn.Module):
    """A mixing of the points and then of the channels, each normalised first and added."""

    def __init__(self, points: nn.Module, channels: nn.Module, width: int) -> None:
        super().__init__()
        self.points = nn.Sequential(ChannelNorm(width), points)
        self.channels = nn.Sequential(ChannelNorm(width), channels)

    def forward(self, h: Tensor) -> Tensor:
        h = h + self.points(h)
        result: Tensor = h + self.channels(h)
        return result
