"""U-NO, the U-shaped neural operator (Rahman, Ross and Azizzadenesheli, 2023).

It is a Fourier neural operator whose layers go down to grids of a half and a quarter of the size,
with more channels on each, and up again with skip connections, like a UNet.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.core.resampling import resize
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution
from selfcompose.operators.layers.spectral import SpectralConvolution, modes_on

_OUTER_MODES = {1: 18, 2: 18, 3: 6}
"""Fourier modes along each axis in the first and last layers, by the grid's number of axes. In 2D,
these and the inner ones are those of the published model for Darcy flow."""
_INNER_MODES = {1: 8, 2: 8, 3: 3}
"""The same for the three layers between."""


class ResizingLayer(nn.Module):
    """A Fourier layer whose result lies on another grid over the same domain."""

    def __init__(self, inputs: int, outputs: int, modes: Sequence[int]) -> None:
        super().__init__()
        self.spectral = SpectralConvolution(inputs, outputs, modes)
        self.mix = Convolution(len(modes), inputs, outputs, 1, bias=True)

    def forward(self, h: Tensor, grid: Sequence[int]) -> Tensor:
        return functional.gelu(self.spectral(h, grid) + resize(self.mix(h), grid))


class UShapedOperator(nn.Module):
    """The five layers. The input is appended to the result, which thus has twice its width."""

    def __init__(self, width: int, outer: Sequence[int], inner: Sequence[int]) -> None:
        super().__init__()
        self.to_half = ResizingLayer(width, 2 * width, outer)
        self.to_quarter = ResizingLayer(2 * width, 4 * width, inner)
        self.bottom = ResizingLayer(4 * width, 4 * width, inner)
        self.from_quarter = ResizingLayer(4 * width, 2 * width, inner)
        self.from_half = ResizingLayer(4 * width, width, outer)

    def forward(self, h: Tensor) -> Tensor:
        full, half, quarter = (strided(h.shape[2:], factor) for factor in (1, 2, 4))
        middle = self.to_half(h, half)
        deep = self.bottom(self.to_quarter(middle, quarter), quarter)
        middle = torch.cat([self.from_quarter(deep, half), middle], dim=1)
        return torch.cat([self.from_half(middle, full), h], dim=1)


class UNO(Architecture):
    """Fourier layers on grids that shrink and grow again."""

    name: ClassVar[str] = "uno"
    any_grid: ClassVar[bool] = True
    tiny: ClassVar[Mapping[str, Any]] = {"width": 6, "padding": 2}
    width: int = Field(32, ge=1, le=256)
    """Channels on the full grid."""
    padding: int = Field(8, ge=0)
    """Points added to each axis, since the FFT would otherwise join opposite sides."""

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, margin = problem.dims, self.width, Margin(problem.grid, self.padding)
        padded = [size + self.padding for size in problem.grid]
        outer = modes_on(strided(padded, 2), _OUTER_MODES[dims])
        inner = modes_on(strided(padded, 4), _INNER_MODES[dims])
        return Unshared(
            FourierLift(dims, problem.coefficients, width, margin),
            [UShapedOperator(width, outer, inner)],
            FourierHead(dims, 2 * width, width, problem.outputs, margin),
        )
