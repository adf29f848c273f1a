"""Layers that treat each point of a grid alone."""

import torch
from torch import Tensor, nn

from selfcompose.operators.layers.convolution import Pointwise


class ChannelNorm(nn.LayerNorm):
    """Layer normalisation over the channels of each point."""

    def forward(self, fields: Tensor) -> Tensor:
        return super().forward(fields.movedim(1, -1)).movedim(-1, 1)


def feed_forward(dims: int, inputs: int, hidden: int, outputs: int) -> nn.Module:
    """A perceptron with one hidden layer, applied to each point."""
    return nn.Sequential(
        Pointwise(dims, inputs, hidden), nn.GELU(), Pointwise(dims, hidden, outputs)
    )


def coordinates(fields: Tensor) -> Tensor:
    """One channel for each axis, rising from 0 towards 1."""
    axes = [torch.arange(size).to(fields) / size for size in fields.shape[2:]]
    stacked = torch.stack(torch.meshgrid(axes, indexing="ij"))
    return stacked.expand(fields.shape[0], *stacked.shape)


def with_coordinates(fields: Tensor) -> Tensor:
    return torch.cat([fields, coordinates(fields)], dim=1)
