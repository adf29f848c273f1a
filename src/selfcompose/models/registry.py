"""The models that have a name."""

from collections.abc import Mapping, Sequence
from typing import Any

from selfcompose.backbones.adaconv_mg import AdaConvMG
from selfcompose.backbones.architecture import Architecture, Problem
from selfcompose.backbones.darcy_mg import DarcyMG
from selfcompose.backbones.fno import FNO, FNOSelf
from selfcompose.backbones.mgno import MgNO, MgNOSelf
from selfcompose.core.composition import SelfComposing
from selfcompose.core.errors import InputError, validating

ARCHITECTURES: dict[str, type[Architecture]] = {
    kind.name: kind
    for kind in (
        MgNOSelf,
        MgNO,
        FNOSelf,
        FNO,
        AdaConvMG,
        DarcyMG,
    )
}
DEFAULT_MODEL = MgNOSelf.name


def architecture(name: str, options: Mapping[str, Any] | None = None) -> Architecture:
    if name.lower() not in ARCHITECTURES:
        raise InputError(f"unknown model '{name}'; choose from {', '.join(ARCHITECTURES)}")
    with validating(f"options of {name}"):
        return ARCHITECTURES[name.lower()](**options or {})


def build(
    name: str,
    grid: Sequence[int],
    *,
    coefficients: int = 1,
    sources: int = 0,
    outputs: int = 1,
    **options: Any,
) -> SelfComposing:
    """An untrained network for real fields with these channel counts, for your own loop."""
    problem = Problem(tuple(grid), coefficients, sources, outputs)
    return architecture(name, options).build(problem)
