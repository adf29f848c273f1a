"""BFNO, the Born Fourier neural operator (Zhao et al., 2023).

The Born series for a scattered wave repeats u <- u0 + G(V u), where u0 is the incident field, V the
scattering potential and G the Green's operator. BFNO learns all three, with a spectral convolution
for G. Its layers share their weights, so it is itself self-composing.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import Medium, SelfComposing
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.layers.adaconv import gated
from selfcompose.operators.layers.pointwise import feed_forward
from selfcompose.operators.layers.spectral import SpectralConvolution, modes_on

_DEPTH = 7
"""Terms of the series. This, the width and the modes in 2D are the model's published sizes."""
_MODES = {1: 128, 2: 128, 3: 12}
"""Fourier modes along each axis, by the grid's number of axes."""
_HEAD_EXPANSION = 4
"""The projection's hidden width over the model's, as in the FNO (Li et al., 2021)."""


class BornLayer(nn.Module):
    """One term of the series: u <- u0 + GELU(MLP(K(V u))), where K is a spectral convolution.

    Args:
        medium: From the coefficient to the potential V.
        width: Channels of u and of V.
        modes: The Fourier modes that K keeps along each axis.
    """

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
    """Its state is the field so far, and the incident field that each term adds again."""

    def start(self, medium: Medium, source: Tensor | None) -> tuple[Tensor, Tensor]:
        incident = self.lifted(medium, source)
        return incident, incident

    def read(self, medium: Medium, state: tuple[Tensor, Tensor]) -> Tensor:
        return self.projected(medium, state[0])


class BFNO(Architecture):
    """A learned Born series, for a medium and a source."""

    name: ClassVar[str] = "bfno"
    separate_source: ClassVar[bool] = True
    training_defaults: ClassVar[Mapping[str, Any]] = {"depths": (_DEPTH,)}
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8, "padding": 2, "modes": 3}
    width: int = Field(20, ge=1, le=256)
    modes: int | None = Field(None, ge=1)
    """Along each axis. By default 128, or 12 in three dimensions."""
    padding: int = Field(9, ge=0)
    """Points added to each axis, since the FFT would otherwise join opposite sides."""

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, margin = problem.dims, self.width, Margin(problem.grid, self.padding)
        most = self.modes or _MODES[dims]
        modes = modes_on([size + self.padding for size in problem.grid], most)
        return BornSeries(
            FourierLift(dims, problem.sources or problem.coefficients, width, margin),
            BornLayer(FourierLift(dims, problem.coefficients, width, margin), width, modes),
            FourierHead(dims, width, _HEAD_EXPANSION * width, problem.outputs, margin),
            depth=_DEPTH,
        )
