"""GT (Cao, 2021): attention without softmax on a coarse grid, and a Fourier decoder."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.core.resampling import resize
from selfcompose.operators.backbones.architecture import Architecture, Problem
from selfcompose.operators.backbones.fno import FourierHead, FourierLayer, FourierLift, Margin
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.attention import GalerkinAttention
from selfcompose.operators.layers.convolution import Convolution
from selfcompose.operators.layers.pointwise import feed_forward
from selfcompose.operators.layers.spectral import modes_on

_HEADS = 4


class GalerkinLayer(nn.Module):
    """Only keys and values are normalised, so that a field's scale passes through."""

    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        self.attention = GalerkinAttention(dims, width, _HEADS)
        self.channels = feed_forward(dims, width, 2 * width, width)

    def forward(self, h: Tensor) -> Tensor:
        h = h + self.attention(h)
        result: Tensor = h + self.channels(h)
        return result


class Decoder(nn.Module):
    def __init__(self, problem: Problem, width: int) -> None:
        super().__init__()
        dims, narrow, margin = problem.dims, width // 4, Margin(problem.grid, 0)
        modes, self.grid = modes_on(problem.grid, 6 if dims == 3 else 12), problem.grid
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
