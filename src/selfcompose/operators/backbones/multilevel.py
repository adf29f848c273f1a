"""Options common to the architectures that work on a hierarchy of grids."""

from typing import ClassVar, Self

from pydantic import Field

from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.problem import Problem

_COARSEST_SIDE = 4
"""On so few points, two 3x3 convolutions join every point to every other."""


class Multilevel(Architecture):
    can_be_periodic: ClassVar[bool] = True
    most_levels: ClassVar[int] = 7
    levels: int | None = Field(None, ge=1, le=16)
    """By default, as many as bring the longest side down to 4 points, up to `most_levels`."""

    def settled(self, problem: Problem) -> Self:
        return self.model_copy(update={"levels": self.levels_on(problem.grid)})

    def levels_on(self, grid: tuple[int, ...], coarsest_side: int = _COARSEST_SIDE) -> int:
        halvings = (-(-max(grid) // coarsest_side) - 1).bit_length()
        return self.levels or min(1 + halvings, self.most_levels)
