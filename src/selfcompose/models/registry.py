"""The models that have a name."""

from collections.abc import Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from selfcompose.backbones.architecture import Architecture, Problem
from selfcompose.core.composition import SelfComposing
from selfcompose.core.errors import InputError, validating

_REGISTERED = (
    "backbones.unet:UNetSelf",
    "backbones.mgno:MgNOSelf",
    "backbones.mgno:MgNO",
    "backbones.fno:FNOSelf",
    "backbones.fno:FNO",
    "backbones.adaconv_mg:AdaConvMG",
    "backbones.transformer:TransformerSelf",
    "backbones.darcy_mg:DarcyMG",
    "models.baselines.dilresnet:DilResNet",
    "models.baselines.unet:UNet",
    "models.baselines.uno:UNO",
    "models.baselines.mwt:MWT",
    "models.baselines.galerkin:GalerkinTransformer",
    "models.baselines.lsm:LSM",
    "models.baselines.afno:AFNO",
    "models.baselines.bfno:BFNO",
)
ARCHITECTURES: dict[str, type[Architecture]] = {
    kind.name: kind for kind in (resolve_name(f"selfcompose.{line}") for line in _REGISTERED)
}
DEFAULT_MODEL = "unet-self"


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
    return architecture(name, options).network(problem)
