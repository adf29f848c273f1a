"""Training the wave backbone with no labels: it measures its own error by the true residual."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.krylov import norm
from selfcompose.core.tensors import to_tensor
from selfcompose.io.arrays import fingerprint
from selfcompose.io.maps import Maps
from selfcompose.training.distributed import Shard
from selfcompose.ultrasound.learned.network import WaveNetwork, error_of
from selfcompose.ultrasound.waves.acoustics import Acoustics
from selfcompose.ultrasound.waves.scattering import Scatterer

_VALIDATION_CASES = 6
_SOURCES = 2
_STEPS_PER_EPOCH = 100
_FLOOR = 3e-6
"""Errors below this are rounding, which teaches nothing."""


class LabelFree:
    """Each case is a map, a frequency within the given range, and sources around the map."""

    steps_per_epoch = _STEPS_PER_EPOCH

    def __init__(
        self,
        maps: Maps,
        spacing: float,
        frequencies: Sequence[float],
        background: float,
        seed: int,
        device: torch.device,
    ) -> None:
        self.maps, self.spacing, self.background = maps, spacing, background
        self.band, self.seed, self.device = (min(frequencies), max(frequencies)), seed, device
        for row in range(len(maps)):
            self._acoustics(row, self.band[1])
        self.fingerprint = f"{fingerprint(maps.array)} {spacing} {self.band} {background}"
        held_out = min(len(maps) // 5, _VALIDATION_CASES)
        self.training = range(held_out, len(maps))
        self.validation = range(held_out) or self.training

    def losses(
        self, network: WaveNetwork, step: int, depths: Sequence[int], shard: Shard
    ) -> list[Tensor]:
        rng = np.random.default_rng([self.seed, step])
        case = self._case(rng, int(rng.choice(self.training)), rng.uniform(*self.band))
        return _log_errors(network, *case, depths, shard)

    def errors(self, network: WaveNetwork, depths: Sequence[int], shard: Shard) -> list[float]:
        """Geometric means do not add up, so every process takes all cases."""
        rng, rows = np.random.default_rng(0), np.resize(self.validation, _VALIDATION_CASES)
        logs = [
            torch.stack(_log_errors(network, *self._case(rng, row, frequency), depths, Shard()))
            for row, frequency in zip(rows, np.linspace(*self.band, len(rows)), strict=True)
        ]
        return (_FLOOR / shard.count * torch.stack(logs).mean(dim=0).exp()).tolist()

    def _acoustics(self, row: int, frequency: float) -> Acoustics:
        speed = to_tensor(self.maps.read(row), self.device)
        return Acoustics(speed, self.spacing, frequency, self.background, name=self.maps.name(row))

    def _case(
        self, rng: np.random.Generator, row: int, frequency: float
    ) -> tuple[Scatterer, Tensor]:
        acoustics, grid = self._acoustics(row, frequency), np.array(self.maps.grid)
        scatterer = Scatterer(acoustics.wavenumber, acoustics.potential(torch.complex64))
        directions = rng.standard_normal((_SOURCES, len(grid)))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        return scatterer, scatterer.incident(grid * (0.5 + rng.uniform(0.4, 0.6) * directions))


def _log_errors(
    network: WaveNetwork,
    scatterer: Scatterer,
    incident: Tensor,
    depths: Sequence[int],
    shard: Shard,
) -> list[Tensor]:
    sources, weight = shard.of(range(len(incident)))
    medium, incident = network.bind(scatterer, factorise=False), incident[list(sources)]
    load = scatterer.potential * incident
    errors = (
        error_of(medium, load, network.read(medium, state)) / norm(incident)
        for state in loop.states_at(network, medium, incident, depths)
    )
    return [weight * (error / _FLOOR).log1p().mean() for error in errors]
