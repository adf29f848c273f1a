"""The options of the Darcy model that knows its equation. Its network is in learned_stencil.py."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.darcy.misfit import misfit
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.problem import Problem

_DEPTH = 8
"""On the multiscale set the error stops falling after about five compositions; this leaves room."""

_MISFIT = 0.1
"""A relative error after training that shows the data to obey another equation. It is a judgement,
at about a hundred times the errors of the shipped models."""


class DarcyMG(Architecture):
    """Darcy's equation on a learned stencil. It needs few samples, but fits no other equation."""

    name: ClassVar[str] = "darcy-mg"
    separate_source: ClassVar[bool] = True
    knows_equation: ClassVar[bool] = True
    # The network is small and starts near the answer, so it takes many large, cheap steps. These
    # are the settings that the shipped models were trained with.
    training_defaults: ClassVar[Mapping[str, Any]] = {
        "depths": (_DEPTH,),
        "batch_size": 1,
        "loss": "h1",
        "precision": "float32",
        "learning_rate": 1e-2,
        "max_validation": 8,
    }
    width: int | None = Field(None, ge=1, le=256)
    """Channels. By default 24, or 14 in three dimensions, which has about as many weights."""
    layers: int = Field(3, ge=0, le=32)
    """Hidden convolutions. Each lets an edge see one node further."""

    def build(self, problem: Problem) -> Network[Any, Any]:
        if problem.dims == 1 or max(problem.coefficients, problem.sources, problem.outputs) > 1:
            raise InputError(
                "darcy-mg takes one real coefficient, at most one source and one solution, "
                "in two or three dimensions; use a general model, such as unet-self"
            )
        # Imported here because numba is slow to load, and no other named model needs it.
        from selfcompose.darcy.learned_stencil import LearnedDarcy

        width = self.width or (24 if problem.dims == 2 else 14)
        return LearnedDarcy(problem.dims, width, self.layers, _DEPTH)

    def review(self, error: float) -> None:
        if error > _MISFIT:
            raise misfit(error)
