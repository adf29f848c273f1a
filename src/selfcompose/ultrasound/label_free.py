"""Training the sweeps with no labels. The true residual tells each answer's error."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.krylov import norm
from selfcompose.training.distributed import Shard
from selfcompose.training.record import Record
from selfcompose.ultrasound.media import Media
from selfcompose.ultrasound.model import WaveModel
from selfcompose.ultrasound.waves.iteration import Context, WaveIteration, field_error
from selfcompose.ultrasound.waves.scattering import Scatterer

_VALIDATION_CASES = 6
"""The most maps that are held out, and the number of frequencies that they are tried at."""
_SOURCES = 2
"""In each step. With two, they share the medium's set-up and a step is still short."""
_SOURCE_DISTANCE = (0.4, 0.6)
"""From the map's centre, in widths of the map. So some sources lie inside it and some outside."""
_STEPS_PER_EPOCH = 100
"""Cases are drawn at random, so an epoch is only a unit for budgets and for validation."""
_FLOOR = 3e-6
"""Errors below this are the rounding of single precision, which teaches nothing."""


class LabelFree:
    """The trainer's `Task`. A case is a map, a frequency in `band`, and sources around the map.

    The loss is the logarithm of the field's error, so that easy and hard cases count alike.
    """

    steps_per_epoch = _STEPS_PER_EPOCH

    def __init__(
        self, media: Media, band: tuple[float, float], seed: int, fingerprint: str
    ) -> None:
        self.media, self.band, self.seed, self.fingerprint = media, band, seed, fingerprint
        count = len(media.maps)
        held_out = min(count // 5, _VALIDATION_CASES)
        self.training = range(held_out, count)
        # With under five maps, validation differs only in its sources and frequencies.
        self.validation = range(held_out) or self.training

    def losses(
        self, model: WaveModel, step: int, depths: Sequence[int], shard: Shard
    ) -> list[Tensor]:
        rng = np.random.default_rng([self.seed, step])
        case = self._case(rng, int(rng.choice(self.training)), rng.uniform(*self.band))
        return _log_errors(model, *case, depths, shard)

    def errors(self, model: WaveModel, depths: Sequence[int], shard: Shard) -> list[float]:
        """These are geometric means, which do not add up, so every process takes all cases."""
        rng, rows = np.random.default_rng(0), np.resize(self.validation, _VALIDATION_CASES)
        logs = [
            torch.stack(_log_errors(model, *self._case(rng, row, frequency), depths, Shard()))
            for row, frequency in zip(rows, np.linspace(*self.band, len(rows)), strict=True)
        ]
        return (_FLOOR / shard.count * torch.stack(logs).mean(dim=0).exp()).tolist()

    def review(self, model: WaveModel, record: Record, done: float) -> None:
        """The cases are drawn in the same way throughout."""

    def _case(
        self, rng: np.random.Generator, row: int, frequency: float
    ) -> tuple[Scatterer, Tensor]:
        """A medium, and the incident fields of random sources."""
        acoustics, grid = self.media.read(row, frequency), np.array(self.media.maps.grid)
        scatterer = Scatterer(acoustics.wavenumber, acoustics.potential(torch.complex64))
        directions = rng.standard_normal((_SOURCES, len(grid)))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        sources = grid * (0.5 + rng.uniform(*_SOURCE_DISTANCE) * directions)
        return scatterer, scatterer.incident(sources)


def _log_errors(
    model: WaveModel, scatterer: Scatterer, incident: Tensor, depths: Sequence[int], shard: Shard
) -> list[Tensor]:
    """The shard's part of the mean of log(1 + error / floor), at each depth."""
    sources, weight = shard.of(range(len(incident)))
    iteration, incident = WaveIteration(), incident[list(sources)]
    context = Context(scatterer, model.sweeps(scatterer.wavenumber, scatterer.potential))
    load = scatterer.potential * incident
    errors = (
        field_error(context, load, iteration.read(context, state)) / norm(incident)
        for state in loop.states_at(iteration, context, incident, depths)
    )
    return [weight * (error / _FLOOR).log1p().mean() for error in errors]
