"""A transformer layer on patches of the grid (Dosovitskiy et al., 2021), as the backbone."""

from collections.abc import Mapping
from math import prod
from typing import Any, ClassVar, Self

from pydantic import Field
from torch import nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import InputFed
from selfcompose.operators.layers.attention import SoftmaxAttention, TransformerLayer
from selfcompose.operators.layers.convolution import Convolution, Pointwise
from selfcompose.operators.layers.patches import PatchEmbedding, PatchReadout

_HEADS = 4
"""With the default width, each head has 16 channels."""
_MOST_TOKENS = 256
"""Attention costs the square of this, and beyond it would outweigh the rest of the layer."""


class TransformerSelf(Architecture):
    name: ClassVar[str] = "transformer-self"
    tiny: ClassVar[Mapping[str, Any]] = {"width": 16}
    width: int = Field(64, ge=_HEADS, le=1024, multiple_of=_HEADS)
    patch: int | None = Field(None, ge=1, le=64)
    """By default, the least that makes at most 256 tokens."""

    def settled(self, problem: Problem) -> Self:
        return self.model_copy(update={"patch": self._patch_on(problem.grid)})

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, patch = problem.dims, self.width, self._patch_on(problem.grid)
        # The convolution lets neighbouring patches meet smoothly.
        local = nn.Sequential(
            Convolution(dims, width, width, bias=True), nn.GELU(), Pointwise(dims, width, width)
        )
        return InputFed(
            PatchEmbedding(problem.grid, problem.coefficients, width, patch),
            TransformerLayer(SoftmaxAttention(dims, width, _HEADS), local, width),
            PatchReadout(problem.grid, width, problem.outputs, patch),
        )

    def _patch_on(self, grid: tuple[int, ...]) -> int:
        sizes = range(1, max(grid) + 1)
        return self.patch or next(n for n in sizes if prod(strided(grid, n)) <= _MOST_TOKENS)
