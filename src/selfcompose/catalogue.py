"""The names of the models and the generated data sets, and the class behind each name.

A class is given as text and imported on first use. So any package may look a name up here, and
choosing one model does not load the libraries of another.
"""

from pkgutil import resolve_name
from typing import Any

from selfcompose.core.errors import InputError

MODELS = {
    "unet-self": "operators.backbones.unet:UNetSelf",
    "mgno-self": "operators.backbones.mgno:MgNOSelf",
    "mgno": "operators.backbones.mgno:MgNO",
    "fno-self": "operators.backbones.fno:FNOSelf",
    "fno": "operators.backbones.fno:FNO",
    "adaconv-mg": "operators.backbones.adaconv_mg:AdaConvMG",
    "transformer-self": "operators.backbones.transformer:TransformerSelf",
    "darcy-mg": "darcy.architecture:DarcyMG",
    "dilresnet": "operators.baselines.dilresnet:DilResNet",
    "unet": "operators.baselines.unet:UNet",
    "uno": "operators.baselines.uno:UNO",
    "mwt": "operators.baselines.mwt:MWT",
    "gt": "operators.baselines.galerkin:GalerkinTransformer",
    "lsm": "operators.baselines.lsm:LSM",
    "afno": "operators.baselines.afno:AFNO",
    "bfno": "operators.baselines.bfno:BFNO",
}
"""Subclasses of `Architecture`."""

DEFAULT_MODEL = "unet-self"

DATA_SETS = {
    "darcy-smooth": "darcy.datasets:Smooth",
    "darcy-rough": "darcy.datasets:Rough",
    "darcy-multiscale": "darcy.datasets:Multiscale",
    "burgers": "flows.datasets:Burgers",
    "kuramoto-sivashinsky": "flows.datasets:KuramotoSivashinsky",
    "navier-stokes": "flows.datasets:NavierStokes",
    "plates": "plates.datasets:Plates",
    "usct": "ultrasound.datasets:Ultrasound",
    "breasts": "ultrasound.datasets:Breasts",
}
"""Subclasses of `Recipe`."""


def model_class(name: str) -> Any:
    return _look_up("model", name, MODELS)


def data_set_class(name: str) -> Any:
    return _look_up("set", name, DATA_SETS)


def _look_up(what: str, name: str, table: dict[str, str]) -> Any:
    if name.lower() not in table:
        raise InputError(f"unknown {what} '{name}'; choose from {', '.join(table)}")
    return resolve_name(f"selfcompose.{table[name.lower()]}")
