"""The options of the Darcy model that knows its equation. Its network is in learned_stencil.py."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.darcy.misfit import misfit
from selfcompose.operators.backbones.architecture import Architecture, Problem

_MISFIT = 0.1
"""A relative error after training that shows the data to obey another equation."""


class DarcyMG(Architecture):
    name: ClassVar[str] = "darcy-mg"
    separate_source: ClassVar[bool] = True
    knows_equation: ClassVar[bool] = True
    training_defaults: ClassVar[Mapping[str, Any]] = {
        "depths": (8,),
        "batch_size": 1,
        "loss": "h1",
        "precision": "float32",
        "learning_rate": 1e-2,
        "max_validation": 8,
    }
    width: int | None = Field(None, ge=1, le=256)
    """By default 24, or 14 in three dimensions."""
    layers: int = Field(3, ge=0, le=32)

    def build(self, problem: Problem) -> Network[Any, Any]:
        if problem.dims == 1 or max(problem.coefficients, problem.sources, problem.outputs) > 1:
            raise InputError(
                "darcy-mg takes one real coefficient, at most one source and one solution, "
                "in two or three dimensions; use a general model, such as unet-self"
            )
        # Imported here because numba is slow to load, and no other named model needs it.
        from selfcompose.darcy.learned_stencil import LearnedDarcy

        return LearnedDarcy(
            problem.dims, self.width or (24 if problem.dims == 2 else 14), self.layers
        )

    def review(self, error: float) -> None:
        if error > _MISFIT:
            raise misfit(error)
