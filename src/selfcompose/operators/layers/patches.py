"""Between a grid and a coarser one whose points stand for patches of it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from selfcompose.core.grids import strided
from selfcompose.operators.layers.convolution import Pointwise, Readout, crop, pad_to_multiple


def to_patches(fields: Tensor, patch: int) -> Tensor:
    """Each channel becomes one for each point of a patch."""
    dims, padded = fields.ndim - 2, pad_to_multiple(fields, patch)
    split = [side for size in padded.shape[2:] for side in (size // patch, patch)]
    within = range(3, 2 + 2 * dims, 2)
    moved = padded.reshape(*padded.shape[:2], *split).movedim(
        tuple(within), tuple(range(2, 2 + dims))
    )
    return moved.flatten(1, 1 + dims)


def from_patches(patches: Tensor, patch: int, grid: Sequence[int]) -> Tensor:
    """The inverse of `to_patches`."""
    dims = len(grid)
    split = patches.unflatten(1, (-1, *[patch] * dims))
    moved = split.movedim(tuple(range(2, 2 + dims)), tuple(range(3, 2 + 2 * dims, 2)))
    return crop(moved.reshape(*split.shape[:2], *(patch * n for n in patches.shape[2:])), grid)


class PatchEmbedding(nn.Module):
    """One token for each patch, plus a learned embedding of its position."""

    def __init__(self, grid: Sequence[int], inputs: int, width: int, patch: int) -> None:
        super().__init__()
        self.patch = patch
        self.mix = Pointwise(len(grid), inputs * patch ** len(grid), width, bias=False)
        self.place = nn.Parameter(0.02 * torch.randn(width, *strided(grid, patch)))

    def forward(self, fields: Tensor) -> Tensor:
        tokens: Tensor = self.mix(to_patches(fields, self.patch))
        return tokens + self.place


class PatchReadout(nn.Module):
    """From one token for each patch to the values at all of its points."""

    def __init__(self, grid: Sequence[int], width: int, outputs: int, patch: int) -> None:
        super().__init__()
        self.grid, self.patch, points = tuple(grid), patch, patch ** len(grid)
        self.mix = Readout(len(grid), width, outputs * points, bias=False)
        # Each patch starts small and flat. Random values would make a loss on derivatives huge.
        with torch.no_grad():
            self.mix.weight.copy_(0.1 * self.mix.weight[:outputs].repeat_interleave(points, dim=0))

    def forward(self, tokens: Tensor) -> Tensor:
        return from_patches(self.mix(tokens), self.patch, self.grid)
