"""What a backbone's file provides: a typed config that builds its network."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import model_validator

from selfcompose.core.config import Config
from selfcompose.core.network import Network
from selfcompose.operators.layers.convolution import make_periodic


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
    separate_source: ClassVar[bool] = False
    """The last of several inputs is a source, kept apart from the coefficient."""
    any_grid: ClassVar[bool] = False
    """Right on finer and coarser grids over the same domain."""
    knows_equation: ClassVar[bool] = False
    """Right at any depth, and needs a positive coefficient."""
    training_defaults: ClassVar[Mapping[str, Any]] = {}
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8}
    """Options for a model that trains in seconds, for tests and trial runs."""
    can_be_periodic: ClassVar[bool] = False

    periodic: bool = False
    """Opposite sides of the grid are neighbours."""

    @model_validator(mode="after")
    def _check_periodic(self) -> Self:
        if self.periodic and not self.can_be_periodic:
            raise ValueError("this model has no periodic form; the default model has")
        return self

    def network(self, problem: Problem) -> Network[Any, Any]:
        """A network with fresh weights."""
        network = self.build(problem)
        if self.periodic:
            make_periodic(network)
        return network

    def review(self, error: float) -> None:
        """Raise if a trained model's validation error shows that it does not suit the data."""

    def settled(self, problem: Problem) -> Self:
        """Fill in the options that follow from the problem, so that checkpoints state them."""
        return self

    @abstractmethod
    def build(self, problem: Problem) -> Network[Any, Any]:
        """What `network` starts from."""
