"""LSM (Wu et al., 2023): a UNet whose patches pass through latent tokens and a learned series."""

from functools import partial
from math import pi
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.operators.backbones.architecture import Problem
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.baselines.unet import UNet, UShape
from selfcompose.operators.layers.convolution import Pointwise
from selfcompose.operators.layers.patches import from_patches, to_patches

_PATCH, _TOKENS, _HEADS, _BASES = 4, 4, 8, 12


class LatentSpectralBlock(nn.Module):
    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(torch.rand(_HEADS, 1, _TOKENS, width // _HEADS) / width)
        self.series = nn.Parameter(torch.rand(_HEADS, 1, 1, width // _HEADS, 2 * _BASES) / width)
        self.split = Pointwise(dims, width, 3 * width)

    def forward(self, h: Tensor) -> Tensor:
        grid = h.shape[2:]
        patches = to_patches(self.split(h), _PATCH).flatten(2)
        # To (sample, head, patch, point, channel).
        heads = patches.unflatten(1, (3 * _HEADS, -1, _PATCH ** len(grid))).transpose(2, 4)
        query, key, value = heads.chunk(3, dim=1)
        tokens = self.tokens + (self.tokens @ key.mT).softmax(dim=-1) @ value
        angles = tokens[..., None] * torch.arange(_BASES).to(tokens) * (pi / _BASES)
        tokens = tokens + (self.series * torch.cat([angles.sin(), angles.cos()], -1)).sum(dim=-1)
        change = ((query @ tokens.mT).softmax(dim=-1) @ tokens).transpose(2, 4).flatten(1, 3)
        return h + from_patches(change.unflatten(2, strided(grid, _PATCH)), _PATCH, grid)


class LSM(UNet):
    name: ClassVar[str] = "lsm"
    width: int = Field(32, ge=_HEADS, le=1024, multiple_of=_HEADS)

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, margin = problem.dims, self.width, Margin(problem.grid, 0)
        return Unshared(
            FourierLift(dims, problem.coefficients, width, margin),
            [UShape(dims, width, self.widths(problem), width, partial(LatentSpectralBlock, dims))],
            FourierHead(dims, width, 4 * width, problem.outputs, margin),
        )
