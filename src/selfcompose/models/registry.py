"""The models that have a name."""

from collections.abc import Mapping, Sequence
from typing import Any

from selfcompose.backbones.adaconv_mg import AdaConvMG
from selfcompose.backbones.architecture import Architecture, Problem
from selfcompose.backbones.darcy_mg import DarcyMG
from selfcompose.backbones.fno import FNO, FNOSelf
from selfcompose.backbones.mgno import MgNO, MgNOSelf
from selfcompose.backbones.transformer import TransformerSelf
from selfcompose.backbones.unet import UNetSelf
from selfcompose.core.composition import SelfComposing
from selfcompose.core.errors import InputError, validating
from selfcompose.models.baselines.afno import AFNO
from selfcompose.models.baselines.bfno import BFNO
from selfcompose.models.baselines.dilresnet import DilResNet
from selfcompose.models.baselines.galerkin import GalerkinTransformer
from selfcompose.models.baselines.lsm import LSM
from selfcompose.models.baselines.mwt import MWT
from selfcompose.models.baselines.unet import UNet
from selfcompose.models.baselines.uno import UNO

ARCHITECTURES: dict[str, type[Architecture]] = {
    kind.name: kind
    for kind in (
        UNetSelf,
        MgNOSelf,
        MgNO,
        FNOSelf,
        FNO,
        AdaConvMG,
        TransformerSelf,
        DarcyMG,
        DilResNet,
        UNet,
        UNO,
        MWT,
        GalerkinTransformer,
        LSM,
        AFNO,
        BFNO,
    )
}
DEFAULT_MODEL = UNetSelf.name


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
