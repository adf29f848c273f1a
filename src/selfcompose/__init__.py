"""Self-composing neural operators: one block, applied again and again."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from selfcompose.calibration import calibrate as calibrate
    from selfcompose.checkpoint import load as load
    from selfcompose.checkpoint import save as save
    from selfcompose.core.composition import SelfComposing as SelfComposing
    from selfcompose.core.errors import ConvergenceError as ConvergenceError
    from selfcompose.core.errors import InputError as InputError
    from selfcompose.core.errors import SelfComposeError as SelfComposeError
    from selfcompose.data.generation import generate as generate
    from selfcompose.data.inspection import inspect as inspect
    from selfcompose.evaluation import evaluate as evaluate
    from selfcompose.evaluation import predict as predict
    from selfcompose.experiments.driver import reproduce as reproduce
    from selfcompose.exporting import export as export
    from selfcompose.finetuning import finetune as finetune
    from selfcompose.fitting import fit as fit
    from selfcompose.inversion.driver import invert as invert
    from selfcompose.models.operator import Operator as Operator
    from selfcompose.models.registry import build as build
    from selfcompose.simulation import simulate as simulate
    from selfcompose.solving import solve as solve

__version__ = "0.1.0"

# Loaded on first use, so that the command line starts without importing torch.
_HOMES = {
    "ConvergenceError": "core.errors",
    "InputError": "core.errors",
    "Operator": "models.operator",
    "SelfComposeError": "core.errors",
    "SelfComposing": "core.composition",
    "build": "models.registry",
    "calibrate": "calibration",
    "evaluate": "evaluation",
    "export": "exporting",
    "finetune": "finetuning",
    "fit": "fitting",
    "generate": "data.generation",
    "inspect": "data.inspection",
    "invert": "inversion.driver",
    "load": "checkpoint",
    "predict": "evaluation",
    "reproduce": "experiments.driver",
    "save": "checkpoint",
    "simulate": "simulation",
    "solve": "solving",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'selfcompose' has no attribute '{name}'")
    return getattr(import_module(f"selfcompose.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
