"""LSM, the latent spectral model (Wu et al., 2023).

It is a UNet with a block on each skip connection. In each patch of the grid, that block gathers the
points into a few latent tokens by attention, maps the tokens through a learned trigonometric
series, and spreads them back over the points by attention.
"""

from functools import partial
from math import pi
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.baselines.unet import UNet, UShape
from selfcompose.operators.layers.convolution import Pointwise
from selfcompose.operators.layers.patches import from_patches, to_patches

# These four sizes are those of the published model for Darcy flow.
_PATCH = 4
"""Points along each axis of a patch."""
_TOKENS = 4
"""Latent tokens in each patch."""
_HEADS = 8
"""Of both attentions."""
_FREQUENCIES = 12
"""Of the series. Each has a sine and a cosine."""

_HEAD_EXPANSION = 4
"""The projection's hidden width over the model's, as in the FNO (Li et al., 2021)."""


class LatentSpectralBlock(nn.Module):
    """From points to latent tokens, through the series, and back; added to its input."""

    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        channels = width // _HEADS
        self.tokens = nn.Parameter(torch.rand(_HEADS, 1, _TOKENS, channels) / width)
        self.series = nn.Parameter(torch.rand(_HEADS, 1, 1, channels, 2 * _FREQUENCIES) / width)
        self.split = Pointwise(dims, width, 3 * width)

    def forward(self, h: Tensor) -> Tensor:
        grid = h.shape[2:]
        patches = to_patches(self.split(h), _PATCH).flatten(2)
        # To (sample, head, patch, point, channel).
        heads = patches.unflatten(1, (3 * _HEADS, -1, _PATCH ** len(grid))).transpose(2, 4)
        query, key, value = heads.chunk(3, dim=1)
        # The learned tokens ask, and the points answer.
        tokens = self.tokens + (self.tokens @ key.mT).softmax(dim=-1) @ value
        angles = tokens[..., None] * torch.arange(_FREQUENCIES).to(tokens) * (pi / _FREQUENCIES)
        basis = torch.cat([angles.sin(), angles.cos()], dim=-1)
        tokens = tokens + (self.series * basis).sum(dim=-1)
        # The points ask, and the tokens answer.
        change = (query @ tokens.mT).softmax(dim=-1) @ tokens
        patches = change.transpose(2, 4).flatten(1, 3).unflatten(2, strided(grid, _PATCH))
        return h + from_patches(patches, _PATCH, grid)


class LSM(UNet):
    """A UNet with latent spectral blocks on its skip connections."""

    name: ClassVar[str] = "lsm"
    width: int = Field(32, ge=_HEADS, le=1024, multiple_of=_HEADS)

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, margin = problem.dims, self.width, Margin(problem.grid, 0)
        return Unshared(
            FourierLift(dims, problem.coefficients, width, margin),
            [UShape(dims, width, self.widths(problem), width, partial(LatentSpectralBlock, dims))],
            FourierHead(dims, width, _HEAD_EXPANSION * width, problem.outputs, margin),
        )
