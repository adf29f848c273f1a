"""What a backbone's file provides: a typed config that builds its network."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.scattering import Scattering, has_scattering_shape
from selfcompose.operators.layers.convolution import make_periodic
from selfcompose.operators.layers.positions import PeriodicPositions, position_channels

FINE_TUNING_RATE = 0.25
"""The learning rate for trained weights, over that for fresh ones. It is a rule of thumb."""


class Architecture(Config):
    """A named model. Its fields are the model's options, and its class variables describe it.

    To add a model, subclass this in a file of its own, and give it a line in catalogue.py.
    """

    name: ClassVar[str]
    """The same as in the catalogue."""
    separate_source: ClassVar[bool] = False
    """The last of several inputs is a source, kept apart from the coefficient."""
    linear_in_source: ClassVar[bool] = False
    """The solution is linear in that source, so a source of any amplitude is in range."""
    any_grid: ClassVar[bool] = False
    """The model is right on finer and coarser grids over the same domain."""
    knows_equation: ClassVar[bool] = False
    """The model is a solver: it is right at any depth, and needs a positive coefficient."""
    training_defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings of `fit` that suit this model better than the general defaults."""
    format_1_options: ClassVar[Mapping[str, Any]] = {"positions": False, "form": "literal"}
    """What the options that format 1 did not store were at that time."""
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8}
    """Options for a model that trains in seconds, for tests and trial runs."""
    can_be_periodic: ClassVar[bool] = False
    made_for_scattering: ClassVar[bool] = False
    """`build` knows the scattering form, and `fit` picks that form when the data suit it."""

    form: Literal["auto", "literal", "scattering"] = "auto"
    """`literal` is the model as it was published, and `scattering` is that of scattering.py."""
    periodic: bool = False
    """Opposite sides of the grid are neighbours."""
    positions: bool = True
    """A periodic model also sees where it is, and so can learn a forcing that is fixed in space."""

    @model_validator(mode="after")
    def _check_periodic(self) -> Self:
        if self.periodic and not self.can_be_periodic:
            raise ValueError("this model has no periodic form; the default model has")
        return self

    def network(self, problem: Problem) -> Network[Any, Any]:
        """A network with fresh weights."""
        if self.form != "scattering":
            return self._network(problem)
        if self.knows_equation or not has_scattering_shape(problem):
            raise InputError(
                "the scattering form needs a general model and two inputs: a real speed, and then "
                "the complex field in the background, with the target's channels"
            )
        if self.made_for_scattering:
            return self._network(problem)
        return Scattering(self._network(self.seen(problem)), self.separate_source)

    def seen(self, problem: Problem) -> Problem:
        """The problem that `build` and `settled` are given."""
        if self.form != "scattering" or self.made_for_scattering:
            return problem
        return Scattering.inner_problem(problem, self.separate_source)

    def may_scatter(self) -> bool:
        """Whether the form `auto` stands for scattering, on data that suit it."""
        return False

    def defaults(self) -> Mapping[str, Any]:
        """The `training_defaults`, for a model whose options do not change them."""
        return self.training_defaults

    def batch_factor(self, dims: int) -> int:
        """How many times the usual number of grid points its default batch has."""
        return 1

    def _network(self, problem: Problem) -> Network[Any, Any]:
        if self.periodic and self.positions:
            network = self.build(replace(problem, positions=position_channels(problem.dims)))
            network.encoding = PeriodicPositions(problem.dims)
        else:
            network = self.build(problem)
        if self.periodic:
            make_periodic(network)
        return network

    def fine_tuning_rate(self) -> float:
        return FINE_TUNING_RATE

    def grown(self, problem: Problem) -> Self:
        """The options for fine-tuning on another problem."""
        return self

    def adopt(self, network: Network[Any, Any], trained: Network[Any, Any]) -> None:
        """Give a network with the `grown` options the weights of a trained one."""
        network.load_state_dict(trained.state_dict())

    def review(self, error: float) -> None:
        """Raise if a trained model's validation error shows that it does not suit the data."""

    def settled(self, problem: Problem) -> Self:
        """Fill in the options that follow from the problem, so that checkpoints state them."""
        return self

    @abstractmethod
    def build(self, problem: Problem) -> Network[Any, Any]:
        """Make the lift, the backbone and the projection."""
