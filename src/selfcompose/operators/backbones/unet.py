"""`unet-self`: a U-shaped block of gated convolutions, on patches of the grid.

This is our default model, and is not in the paper. The block is a V-cycle like that of a UNet
(Ronneberger et al., 2015), with a gated linear unit (Dauphin et al., 2017) as its smoother. The
constants here were set by trial on validation samples of generated Darcy data.
"""

from collections.abc import Mapping
from math import ceil
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.composition import Medium, SelfComposing
from selfcompose.core.grids import strided
from selfcompose.operators.backbones.multilevel import Multilevel
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.layers.compression import Compression
from selfcompose.operators.layers.convolution import Convolution, Pointwise, Prolongation
from selfcompose.operators.layers.patches import PatchReadout
from selfcompose.operators.layers.pointwise import ChannelNorm

_MEMORY = 0.5
"""Each level starts from this share of its result in the last composition, like a warm start."""
_PATCHES = {4: 80, 2: 32}
"""Each size of patch, and the longest side of the grid from which it is used."""
_MOST_PATCH_VALUES = 16
"""A patch holds at most so many values, so that the hidden channels can carry them all."""

type Levels = tuple[Tensor, ...]
"""A field on each level, finest first."""
type State = tuple[Tensor, Levels]
"""The lifted input, and every level's result in the last composition."""


class GatedU(nn.Module):
    """One level and those below it: a correction from the coarser levels, then a local one.

    The local one is a filter times a gate. That product can stand for a coefficient times a
    derivative, which is what most terms of a PDE are.
    """

    def __init__(self, dims: int, width: int, levels: int) -> None:
        super().__init__()
        self.below: GatedU | None = None
        if levels > 1:
            self.restrict = Convolution(dims, width, width, stride=2)
            self.prolong = Prolongation(dims, width, width, 4)
            self.restrict.start_smooth(gain=1.0)
            self.prolong.start_smooth(gain=0.5)
            self.below = GatedU(dims, width, levels - 1)
        self.norm = ChannelNorm(width, elementwise_affine=False)
        self.filter = Convolution(dims, width, width, bias=True)
        self.gate = Pointwise(dims, width, width)
        self.mix = Pointwise(dims, width, width, bias=False)

    def forward(self, h: Tensor, last: Levels) -> Levels:
        coarser: Levels = ()
        if last:
            h = h.add(last[0], alpha=_MEMORY)
        if self.below is not None:
            coarser = self.below(self.restrict(h), last[1:])
            h = h + self.prolong(coarser[0], h.shape[2:])
        normal = self.norm(h)
        return h + self.mix(self.filter(normal) * functional.silu(self.gate(normal))), *coarser


class Pyramid(SelfComposing[State]):
    """Every composition starts from the lifted input, and from all levels of the last one."""

    compression: Compression

    def context(self, coefficient: Tensor) -> Medium:
        return super().context(self.compression(coefficient))

    def calibrate_inputs(self, values: Tensor, example: Tensor) -> None:
        self.compression.fit(values, example, self.units.coefficient)

    def start(self, medium: Medium, source: Tensor | None) -> State:
        # Convolutions run fastest with the channels last in memory.
        return self.lifted(medium, source).movedim(1, -1).contiguous().movedim(-1, 1), ()

    def step(self, medium: Medium, state: State) -> State:
        lifted, levels = state
        return lifted, self.backbone(lifted, levels)

    def read(self, medium: Medium, state: State) -> Tensor:
        _, levels = state
        return self.projected(medium, levels[0])


class _Shape(NamedTuple):
    width: int
    patch: int
    levels: int


class UNetSelf(Multilevel):
    name: ClassVar[str] = "unet-self"
    training_defaults: ClassVar[Mapping[str, Any]] = {"learning_rate": 1e-2}
    tiny: ClassVar[Mapping[str, Any]] = {"width": 16}
    width: int | None = Field(None, ge=2, le=1024)
    """By default three times a patch's values, and from 32 to 128."""
    patch: int | None = Field(None, ge=1, le=16)
    """The points a side that the lift turns into one."""

    def settled(self, problem: Problem) -> Self:
        return self.model_copy(update=self._shape(problem)._asdict())

    def batch_factor(self, dims: int) -> int:
        """Large patches make a step so cheap that the optimiser's share of it would dominate."""
        return 3 if (self.patch or 1) ** dims >= _MOST_PATCH_VALUES else 1

    def build(self, problem: Problem) -> SelfComposing:
        dims, (width, patch, levels) = problem.dims, self._shape(problem)
        network = Pyramid(
            Convolution(dims, problem.inputs, width, 2 * patch + 1, stride=patch, bias=True),
            GatedU(dims, width, levels),
            PatchReadout(problem.grid, width, problem.outputs, patch),
        )
        network.compression = Compression(dims, problem.coefficients)
        return network

    def _shape(self, problem: Problem) -> _Shape:
        def values(patch: int) -> int:
            channels = 1 if problem.is_latent else max(problem.coefficients, problem.outputs)
            return int(patch**problem.dims) * channels

        suitable = (
            patch
            for patch, side in _PATCHES.items()
            if max(problem.grid) >= side
            and values(patch) <= _MOST_PATCH_VALUES
            and not (self.periodic and any(size % patch for size in problem.grid))
        )
        patch = self.patch or next(suitable, 1)
        width = self.width or min(max(32, 16 * ceil(3 * values(patch) / 16)), 128)
        return _Shape(width, patch, self.levels_on(strided(problem.grid, patch)))
