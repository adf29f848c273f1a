"""A U-shaped block of gated convolutions, on patches of the grid."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.backbones.architecture import Problem
from selfcompose.backbones.multilevel import Multilevel
from selfcompose.core.composition import Prepared, SelfComposing
from selfcompose.layers.convolution import Convolution, Pointwise, Prolongation
from selfcompose.layers.patches import PatchReadout, patch_grid
from selfcompose.layers.pointwise import ChannelNorm

_MEMORY = 0.5
"""The share of its last result that each level starts from."""
_FEWEST_PATCHES = 16
"""On the longest side."""

Levels = tuple[Tensor, ...]
"""Finest first."""


class GatedU(nn.Module):
    """One level: the coarser levels' correction, and then a local one.

    The gate provides what equations are made of, a coefficient times a slope.
    """

    def __init__(self, dims: int, width: int, levels: int) -> None:
        super().__init__()
        self.below: GatedU | None = None
        if levels > 1:
            self.restrict = Convolution(dims, width, width, stride=2)
            self.prolong = Prolongation(dims, width, width, 4)
            self.restrict.start_smooth((0.25, 0.5, 0.25), gain=1.0)
            self.prolong.start_smooth((0.25, 0.75, 0.75, 0.25), gain=0.5)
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


class Pyramid(SelfComposing):
    """The state is the lifted input, and every level's last result."""

    def start(self, medium: Prepared, source: Tensor | None) -> tuple[Tensor, Levels]:
        lifted = super().start(medium, source)
        return lifted.movedim(1, -1).contiguous().movedim(-1, 1), ()

    def compose(
        self, state: tuple[Tensor, Levels], context: None, index: int
    ) -> tuple[Tensor, Levels]:
        return state[0], self.backbone(*state)

    def read(self, medium: Prepared, state: tuple[Tensor, Levels]) -> Tensor:
        return super().read(medium, state[1][0])


class UNetSelf(Multilevel):
    name: ClassVar[str] = "unet-self"
    training_defaults: ClassVar[Mapping[str, Any]] = {"learning_rate": 1e-2}
    tiny: ClassVar[Mapping[str, Any]] = {"width": 16}
    width: int = Field(48, ge=2, le=1024)
    patch: int | None = Field(None, ge=1, le=16)
    """By default up to 4, as far as the grid allows and a patch's values fill half the width."""

    def settled(self, problem: Problem) -> Self:
        patch, levels = self._shape(problem)
        return self.model_copy(update={"patch": patch, "levels": levels})

    def build(self, problem: Problem) -> SelfComposing:
        dims, width, (patch, levels) = problem.dims, self.width, self._shape(problem)
        return Pyramid(
            Convolution(dims, problem.coefficients, width, 2 * patch + 1, stride=patch, bias=True),
            GatedU(dims, width, levels),
            PatchReadout(problem.grid, width, problem.outputs, patch),
        )

    def _shape(self, problem: Problem) -> tuple[int, int]:
        def suits(patch: int) -> bool:
            values = patch**problem.dims * max(problem.coefficients, problem.outputs)
            tiles = not self.periodic or all(size % patch == 0 for size in problem.grid)
            return (
                tiles and 2 * values <= self.width and max(problem.grid) >= _FEWEST_PATCHES * patch
            )

        patch = self.patch or next(filter(suits, (4, 2)), 1)
        return patch, self.levels_on(tuple(patch_grid(problem.grid, patch)))
