"""BFNO (Zhao et al., 2023): a Born series with a learned Green's operator."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import Medium, SelfComposing
from selfcompose.operators.backbones.architecture import Architecture, Problem
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.layers.adaconv import gated
from selfcompose.operators.layers.pointwise import feed_forward
from selfcompose.operators.layers.spectral import SpectralConvolution, modes_on


class BornLayer(nn.Module):
    """`v0 + GELU(W1 GELU(W0 K(vc v)))`, with v0 from the source and vc from the medium."""

    def __init__(self, medium: nn.Module, width: int, modes: Sequence[int]) -> None:
        super().__init__()
        self.medium = medium
        self.scatter = nn.Sequential(
            SpectralConvolution(width, width, modes),
            feed_forward(len(modes), width, width, width),
            nn.GELU(),
        )

    def prepare(self, coefficient: Tensor) -> Tensor:
        potential: Tensor = self.medium(coefficient)
        return potential

    def forward(self, state: tuple[Tensor, Tensor], potential: Tensor) -> tuple[Tensor, Tensor]:
        field, incident = state
        return incident + self.scatter(gated(potential, field)), incident


class BornSeries(SelfComposing):
    def start(self, medium: Medium, source: Tensor | None) -> tuple[Tensor, Tensor]:
        incident = self.lifted(medium, source)
        return incident, incident

    def read(self, medium: Medium, state: tuple[Tensor, Tensor]) -> Tensor:
        return self.projected(medium, state[0])


class BFNO(Architecture):
    name: ClassVar[str] = "bfno"
    separate_source: ClassVar[bool] = True
    training_defaults: ClassVar[Mapping[str, Any]] = {"depths": (7,)}
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8, "padding": 2, "modes": 3}
    width: int = Field(20, ge=1, le=256)
    modes: int | None = Field(None, ge=1)
    """By default 128, or 12 in three dimensions."""
    padding: int = Field(9, ge=0)

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, margin = problem.dims, self.width, Margin(problem.grid, self.padding)
        most = self.modes or (12 if dims == 3 else 128)
        modes = modes_on([size + self.padding for size in problem.grid], most)
        return BornSeries(
            FourierLift(dims, problem.sources or problem.coefficients, width, margin),
            BornLayer(FourierLift(dims, problem.coefficients, width, margin), width, modes),
            FourierHead(dims, width, 4 * width, problem.outputs, margin),
            depth=7,
        )
