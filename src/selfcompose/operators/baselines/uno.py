"""U-NO (Rahman et al., 2023): Fourier layers on grids that shrink and grow again."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.core.resampling import resize
from selfcompose.operators.backbones.architecture import Architecture, Problem
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution
from selfcompose.operators.layers.spectral import SpectralConvolution, modes_on


class ResizingLayer(nn.Module):
    def __init__(self, inputs: int, outputs: int, modes: Sequence[int]) -> None:
        super().__init__()
        self.spectral = SpectralConvolution(inputs, outputs, modes)
        self.mix = Convolution(len(modes), inputs, outputs, 1, bias=True)

    def forward(self, h: Tensor, grid: Sequence[int]) -> Tensor:
        return functional.gelu(self.spectral(h, grid) + resize(self.mix(h), grid))


class UShapedOperator(nn.Module):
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
        deep = self.from_quarter(self.bottom(self.to_quarter(middle, quarter), quarter), half)
        return torch.cat([self.from_half(torch.cat([deep, middle], dim=1), full), h], dim=1)


class UNO(Architecture):
    name: ClassVar[str] = "uno"
    any_grid: ClassVar[bool] = True
    tiny: ClassVar[Mapping[str, Any]] = {"width": 6, "padding": 2}
    width: int = Field(32, ge=1, le=256)
    padding: int = Field(8, ge=0)

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, margin = problem.dims, self.width, Margin(problem.grid, self.padding)
        padded = [size + self.padding for size in problem.grid]
        outer, inner = (6, 3) if dims == 3 else (18, 8)
        modes = modes_on(strided(padded, 2), outer), modes_on(strided(padded, 4), inner)
        return Unshared(
            FourierLift(dims, problem.coefficients, width, margin),
            [UShapedOperator(width, *modes)],
            FourierHead(dims, 2 * width, width, problem.outputs, margin),
        )
