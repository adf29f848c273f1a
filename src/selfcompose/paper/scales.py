"""The three sizes at which an experiment can run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from selfcompose.paper.published import DARCY_SETS


@dataclass(frozen=True)
class Size:
    """A data set's grid, and its numbers of samples."""

    resolution: int
    """Points a side."""
    training: int
    """This includes the validation samples."""
    validation: int
    test: int

    def changed(self, resolution: int | None, samples: int | None) -> Size:
        """With the user's grid and number of samples to train on, where those are given."""
        training = samples + self.validation if samples else self.training
        return replace(self, resolution=resolution or self.resolution, training=training)


@dataclass(frozen=True)
class Scale:
    """The data, the budgets and the way of training at one size."""

    darcy: Mapping[str, Size]
    waves: Size
    """The spacing is always the paper's, so a smaller grid keeps its points to a wavelength."""
    sources: int
    """For each ultrasound phantom."""
    darcy_budget: Mapping[str, Any]
    """Of one training, as the keyword `epochs` or `minutes` of `fit`."""
    wave_budget: Mapping[str, Any]
    recipe: Mapping[str, Any]
    """The keywords of `fit` that stand for the paper's recipe."""
    seeds: int = 1
    """How often the models are trained that a verdict compares."""
    search_steps: int = 3
    """The most steps that the search for a learning rate takes from the model's default."""
    tiny: bool = False
    """Whether each model takes its smallest options, in the place of the published ones."""


AUTHORS_RECIPE = {
    "optimizer": "adam",
    "learning_rate": 5e-4,
    "weight_decay": 1e-4,
    "schedule": "one-cycle",
    "batch_size": 8,
    "loss": "banded-h1",
    "precision": "float32",
}
"""How the authors train all the models of Table 1."""

_SHORT_RECIPE = AUTHORS_RECIPE | {"optimizer": "adamw", "learning_rate": 2e-3, "batch_size": 4}
"""The authors' rate is for some 80,000 steps. A run of a few hundred needs a higher rate and
smaller batches. These are our choice, and are the same for all of the paper's models."""

# Only `paper` takes its sizes from the paper, which states neither the sources nor the epochs for
# ultrasound. `laptop` is sized for leaving the first plateau: on waves at 64², `adaconv-mg` in the
# paper's form was still on it after one minute of one core, and had left it after four.
SCALES = {
    "smoke": Scale(
        darcy=dict.fromkeys(DARCY_SETS, Size(16, 10, 2, 2)),
        waves=Size(32, 4, 1, 2),
        sources=2,
        darcy_budget={"epochs": 3},
        wave_budget={"epochs": 3},
        recipe=_SHORT_RECIPE,
        search_steps=1,
        tiny=True,
    ),
    "laptop": Scale(
        darcy=dict.fromkeys(DARCY_SETS, Size(32, 1032, 32, 100)),
        waves=Size(64, 1024, 24, 40),
        sources=8,
        darcy_budget={"minutes": 2.0},
        wave_budget={"minutes": 4.0},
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
