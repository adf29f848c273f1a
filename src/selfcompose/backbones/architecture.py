"""What a backbone's file provides: a typed config that builds its network."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from selfcompose.core.composition import SelfComposing
from selfcompose.core.config import Config


@dataclass(frozen=True)
class Problem:
    """The shapes that a network is built for. A complex channel counts as two."""

    grid: tuple[int, ...]
    coefficients: int
    sources: int
    """Zero when there is no separate source."""
    outputs: int
    is_complex: bool = False
    """Whether source and solution are complex."""

    @property
    def dims(self) -> int:
        return len(self.grid)


class Architecture(Config):
    name: ClassVar[str]
    linear_in_source: ClassVar[bool] = False
    """The last of several inputs is a source, kept apart from the coefficient."""
    any_grid: ClassVar[bool] = False
    """Right on finer and coarser grids over the same domain."""
    knows_equation: ClassVar[bool] = False
    """Right at any depth, and needs a positive coefficient."""
    training_defaults: ClassVar[Mapping[str, Any]] = {}

    def review(self, error: float) -> None:
        """Raise if a trained model's validation error shows that it does not suit the data."""

    def for_grid(self, grid: tuple[int, ...]) -> Self:
        """Fill in the options that follow from the grid, so that checkpoints state them."""
        return self

    @abstractmethod
    def build(self, problem: Problem) -> SelfComposing:
        """A network with fresh weights."""
