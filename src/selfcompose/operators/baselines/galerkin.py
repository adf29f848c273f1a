"""GT, the Galerkin transformer (Cao, 2021).

Its attention has no softmax, so the cost is linear in the number of points. It works on a grid four
times coarser than the data's, and a small Fourier neural operator decodes the result.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.core.resampling import resize
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.fno import FourierHead, FourierLayer, FourierLift, Margin
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.attention import GalerkinAttention
from selfcompose.operators.layers.convolution import Convolution
from selfcompose.operators.layers.pointwise import feed_forward
from selfcompose.operators.layers.spectral import modes_on

_HEADS = 4
"""Of the attention, as in Cao's model for Darcy flow."""
_EXPANSION = 2
"""The hidden width of a feed-forward layer over the model's, as in that model."""
_DECODER_NARROWING = 4
"""The model's width over the decoder's, which gives that model's 32 channels at a width of 128."""
_DECODER_MODES = {1: 12, 2: 12, 3: 6}
"""Fourier modes along each axis, by the grid's number of axes. Cao's decoder has 12."""


class GalerkinLayer(nn.Module):
    """Attention, and then a feed-forward layer, each added to its input.

    Unlike in a usual transformer, only the keys and values are normalised, so that the scale of a
    field passes through.
    """

    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        self.attention = GalerkinAttention(dims, width, _HEADS)
        self.channels = feed_forward(dims, width, _EXPANSION * width, width)

    def forward(self, h: Tensor) -> Tensor:
        h = h + self.attention(h)
        result: Tensor = h + self.channels(h)
        return result


class Decoder(nn.Module):
    """Goes back to the data's grid in two doublings, and applies two Fourier layers there."""

    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        self.grid = problem.grid
        dims, narrow, margin = problem.dims, width // _DECODER_NARROWING, Margin(problem.grid, 0)
        modes = modes_on(problem.grid, _DECODER_MODES[dims])
        self.refine = nn.Sequential(Convolution(dims, width, width, bias=True), nn.GELU())
        self.fourier = nn.Sequential(
            FourierLift(dims, width, narrow, margin),
            FourierLayer(narrow, modes),
            FourierLayer(narrow, modes),
            FourierHead(dims, narrow, width, problem.outputs, margin),
        )

    def forward(self, h: Tensor) -> Tensor:
        h = self.refine(resize(h, strided(self.grid, 2)))
        solution: Tensor = self.fourier(resize(h, self.grid))
        return solution


class GalerkinTransformer(Architecture):
    """Linear attention on a coarse grid, with a Fourier decoder."""

    name: ClassVar[str] = "gt"
    tiny: ClassVar[Mapping[str, Any]] = {"width": 32, "layers": 1}
    width: int = Field(128, ge=2 * _HEADS, le=1024, multiple_of=_HEADS)
    layers: int = Field(6, ge=1, le=64)

    def build(self, problem: Problem) -> SelfComposing:
        dims, width = problem.dims, self.width
        coarsen = nn.Sequential(
            Convolution(dims, problem.coefficients, width // 2, stride=2, bias=True),
            nn.GELU(),
            Convolution(dims, width // 2, width, stride=2, bias=True),
        )
        layers: list[nn.Module] = [GalerkinLayer(dims, width) for _ in range(self.layers)]
        return Unshared(coarsen, layers, Decoder(problem, width))
