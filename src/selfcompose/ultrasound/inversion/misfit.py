"""One frequency's misfit as a function of the contrast (c₀ / c)² - 1 on a block of the image."""

from functools import cached_property
from math import ceil, pi
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.curvature import curvature_bound
from selfcompose.ultrasound.inversion.recording import Recording, amplitudes
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.sources import green, point_fields

_POINTS_PER_WAVELENGTH = 4.6
"""In the background. Each frequency is solved on its own grid, with an error of about 0.3 %."""
_BATCH = 32
_LOBES = 12
_CHUNK = 8192


class Evaluation(NamedTuple):
    gradient: Tensor
    """Of half the sum of the squared residuals."""
    noise: float
    """The mean squared residual."""
    misfit: float
    """The residual's norm over the data's."""
    unexplained: float
    """The part of that which is the same in both directions of a path, and so is not noise."""


class Misfit:
    def __init__(
        self, recording: Recording, number: int, axes: list[Values], spacing: float
    ) -> None:
        """`axes` are the block's coordinates in metres."""
        self.recording, self.number, self.axes, self.spacing = recording, number, axes, spacing
        self.data = recording.data[number]
        cell = recording.background / recording.frequencies[number] / _POINTS_PER_WAVELENGTH
        self.wavenumber = 2 * pi / _POINTS_PER_WAVELENGTH
        self.points = (recording.elements - [axis[0] for axis in axes]) / cell
        self.resampling = [_resampling(axis - axis[0], spacing, cell) for axis in axes]

    def __call__(self, contrast: Tensor) -> Evaluation:
        rows, columns = self.resampling
        fields, scattered = self._solve(self.wavenumber**2 * (rows @ contrast @ columns.T))
        sources, used = self.recording.sources, self.recording.used
        model = scattered[sources] + green(
            cdist(self.points[sources], self.points), self.wavenumber, 2
        )
        gains = amplitudes(self.data, model, used)
        residual = used * (gains * model - self.data)
        weights = np.zeros_like(scattered)
        np.add.at(weights, sources, gains * residual.conj())
        sensitivity = _quadratic_form(fields, torch.from_numpy(weights).to(fields)).real
        gradient = self.wavenumber**2 * (rows.T @ sensitivity.view(len(rows), -1) @ columns)
        power, noise = (np.mean(np.abs(x[used]) ** 2) for x in (self.data, residual))
        return Evaluation(
            gradient,
            float(noise),
            float(noise / power) ** 0.5,
            self._unexplained(residual, gains, model),
        )

    def _solve(self, potential: Tensor) -> tuple[Tensor, Values]:
        """Every element's field, and the scattered data between all pairs of elements.

        The data are symmetric, so only half of them are summed.
        """
        potential = potential.to(torch.complex64)
        box = tuple(map(range, potential.shape))
        approximate = FactorisedGreen(self.wavenumber, potential)
        fields, blocks = point_fields(self.points, box, self.wavenumber, potential), []
        size = ceil(len(fields) / ceil(len(fields) / _BATCH))
        for start in range(0, len(fields), size):
            batch = fields[start : start + size]
            scattered = approximate(potential * batch)
            contrast = (scattered + batch).mul_(potential)
            block = fields[start:].flatten(1) @ contrast.flatten(1).T
            blocks.append(torch.nn.functional.pad(block, (0, 0, start, 0)))
            batch += scattered
        lower = torch.cat(blocks, dim=1).tril()
        return fields.flatten(1), (lower + lower.tril(-1).T).numpy().astype(complex)

    def _unexplained(self, residual: Values, gains: Values, model: Values) -> float:
        sources = self.recording.sources
        both = self.recording.used[:, sources] & self.recording.used[:, sources].T
        pairs = (residual * gains.conj())[:, sources]
        signal = (model * np.abs(gains) ** 2)[:, sources]
        shared, whole = (np.sum(both * x * x.T.conj()).real for x in (pairs, signal))
        return float(max(shared, 0) / whole) ** 0.5 if both.sum() > _BATCH else 0.0

    @cached_property
    def curvature(self) -> Tensor:
        return curvature_bound(self.recording, self.number, self.axes, self.spacing)


def _quadratic_form(fields: Tensor, weights: Tensor) -> Tensor:
    """Σ weights[s, e] fields[s] fields[e]. By reciprocity the adjoint fields are these too."""
    upper = (weights + weights.T).triu() - weights.diag().diag()
    sums = [
        sum(
            (part[s : s + 2 * _BATCH] * (upper[s : s + 2 * _BATCH, s:] @ part[s:])).sum(dim=0)
            for s in range(0, len(part), 2 * _BATCH)
        )
        for part in fields.split(_CHUNK, dim=1)
    ]
    return torch.cat(list(map(torch.as_tensor, sums)))


def _resampling(positions: Values, spacing: float, cell: float) -> Tensor:
    """From the image's points to the solver's, keeping what the coarser of them can hold."""
    width = max(spacing, cell)
    offsets = (cell * np.arange(ceil(positions[-1] / cell) + 1)[:, None] - positions) / width
    taps = np.sinc(offsets) * np.sinc(offsets / _LOBES) * (np.abs(offsets) < _LOBES)
    return torch.tensor(taps * spacing / width, dtype=torch.float32)
