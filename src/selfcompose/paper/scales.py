"""How large an experiment is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from selfcompose.paper.published import DARCY_SETS


@dataclass(frozen=True)
class Size:
    resolution: int
    training: int
    """The validation samples included."""
    validation: int
    test: int


@dataclass(frozen=True)
class Scale:
    darcy: Mapping[str, Size]
    waves: Size
    """The spacing is always the paper's, and so are the points to a wavelength."""
    sources: int
    darcy_budget: Mapping[str, Any]
    wave_budget: Mapping[str, Any]
    recipe: Mapping[str, Any]
    """How the paper's models are trained. Ours keep their defaults."""
    seeds: int = 1
    tiny: bool = False


AUTHORS_RECIPE = {
    "optimizer": "adam",
    "learning_rate": 5e-4,
    "weight_decay": 1e-4,
    "schedule": "one-cycle",
    "batch_size": 8,
    "loss": "banded-h1",
    "precision": "float32",
}
# The authors' rate is for 80,000 steps. A run of a few hundred needs a higher one.
_SHORT_RECIPE = AUTHORS_RECIPE | {"optimizer": "adamw", "learning_rate": 2e-3, "batch_size": 4}

SCALES = {
    "smoke": Scale(
        darcy=dict.fromkeys(DARCY_SETS, Size(16, 10, 2, 2)),
        waves=Size(32, 4, 1, 2),
        sources=2,
        darcy_budget={"epochs": 3},
        wave_budget={"epochs": 3},
        recipe=_SHORT_RECIPE,
        tiny=True,
    ),
    "laptop": Scale(
        darcy=dict.fromkeys(DARCY_SETS, Size(32, 1032, 32, 100)),
        waves=Size(64, 208, 8, 20),
        sources=4,
        darcy_budget={"minutes": 0.75},
        wave_budget={"minutes": 1.0},
        recipe=_SHORT_RECIPE,
        seeds=3,
    ),
    "paper": Scale(
        darcy={
            "darcy-smooth": Size(211, 1100, 100, 100),
            "darcy-rough": Size(256, 1392, 112, 112),
            "darcy-multiscale": Size(256, 1100, 100, 100),
        },
        waves=Size(480, 7200, 32, 800),
        sources=32,
        darcy_budget={"epochs": 500},
        wave_budget={"epochs": 50},
        recipe=AUTHORS_RECIPE,
    ),
}
