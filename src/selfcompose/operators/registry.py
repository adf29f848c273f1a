"""The models that have a name."""

from collections.abc import Mapping, Sequence
from typing import Any

from selfcompose.catalogue import model_class
from selfcompose.core.errors import validating
from selfcompose.core.network import Network
from selfcompose.operators.backbones.architecture import Architecture, Problem


def architecture(name: str, options: Mapping[str, Any] | None = None) -> Architecture:
    with validating(f"options of {name}"):
        return model_class(name)(**options or {})


def build(
    name: str,
    grid: Sequence[int],
    *,
    coefficients: int = 1,
    sources: int = 0,
    outputs: int = 1,
    **options: Any,
) -> Network[Any, Any]:
    """An untrained network for real fields with these channel counts, for your own loop."""
    problem = Problem(tuple(grid), coefficients, sources, outputs)
    return architecture(name, options).network(problem)
