"""Options common to the architectures that work on a hierarchy of grids."""

from typing import Self

from pydantic import Field

from selfcompose.backbones.architecture import Architecture

_COARSEST_SIDE = 4
_MOST_LEVELS = 7


class Multilevel(Architecture):
    width: int = Field(24, ge=2, le=1024)
    levels: int | None = Field(None, ge=1, le=16)
    """By default, as many as bring the longest side down to 4 points, and at most 7."""

    def for_grid(self, grid: tuple[int, ...]) -> Self:
        return self.model_copy(update={"levels": self.levels_on(grid)})

    def levels_on(self, grid: tuple[int, ...]) -> int:
        halvings = (-(-max(grid) // _COARSEST_SIDE) - 1).bit_length()
        return self.levels or min(1 + halvings, _MOST_LEVELS)
