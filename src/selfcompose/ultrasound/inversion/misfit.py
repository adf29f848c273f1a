"""One frequency's misfit and its gradient, as functions of the contrast (c₀ / c)² - 1.

The fields come from one composition of the wave solver that `simulate` uses. The gradient is that
of the adjoint-state method (Pratt, 1999). Every element's field is solved for, and by reciprocity
those are the adjoint fields too, so the gradient needs no further solve.
"""

from functools import cached_property
from math import ceil, pi
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from selfcompose.core.resampling import sinc_matrix
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.curvature import curvature_bound
from selfcompose.ultrasound.inversion.recording import Recording, amplitudes
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.iteration import Context, compose_once
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.sources import green

_POINTS_PER_WAVELENGTH = 4.6
"""In the background. Each frequency is solved on its own grid, with an error of about 0.3 %."""
_BATCH = 32
"""The elements that are solved for at once, as in `simulate`."""
_LOBES = 12
"""The reach of the sinc between the image's grid and the solver's, in cells of the coarser."""
_KAISER_BETA = 4.5
"""The shape of its window. It is mild, since the image's finest detail matters more than ripple."""
_CHUNK = 8192
"""The grid points that the gradient is summed over at once, so that the work stays in cache."""
_LEAST_PAIRS = 32
"""With no more pairs measured in both directions, noise cannot be told from a misfit."""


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
    """Call it with the contrast on a block of the image.

    Args:
        recording: The scan.
        number: The index of the frequency.
        axes: The block's coordinates along each axis, in metres.
        spacing: Between the image's points, in metres.
    """

    def __init__(
        self, recording: Recording, number: int, axes: list[Values], spacing: float
    ) -> None:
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
        # The gains minimise the misfit, so their own change adds nothing to its gradient.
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
        box = tuple(map(range, potential.shape))
        scatterer = Scatterer(self.wavenumber, potential, box)
        context = Context(scatterer, FactorisedGreen(self.wavenumber, scatterer.potential))
        fields, blocks = scatterer.incident(self.points), []
        size = ceil(len(fields) / ceil(len(fields) / _BATCH))
        for start in range(0, len(fields), size):
            batch = fields[start : start + size]
            contrast, scattered = compose_once(context, batch)
            # From `start` on, the fields are still the incident ones, which are the weights with
            # which those elements receive.
            block = fields[start:].flatten(1) @ contrast.flatten(1).T
            blocks.append(torch.nn.functional.pad(block, (0, 0, start, 0)))
            batch += scattered
        lower = torch.cat(blocks, dim=1).tril()
        return fields.flatten(1), (lower + lower.tril(-1).T).numpy().astype(complex)

    def _unexplained(self, residual: Values, gains: Values, model: Values) -> float:
        """Noise differs between the two directions of a path, so it cancels in their product."""
        sources = self.recording.sources
        both = self.recording.used[:, sources] & self.recording.used[:, sources].T
        pairs = (residual * gains.conj())[:, sources]
        signal = (model * np.abs(gains) ** 2)[:, sources]
        shared, whole = (np.sum(both * x * x.T.conj()).real for x in (pairs, signal))
        return float(max(shared, 0) / whole) ** 0.5 if both.sum() > _LEAST_PAIRS else 0.0

    @cached_property
    def curvature(self) -> Tensor:
        """An upper bound on the misfit's curvature, which preconditions the descent."""
        return curvature_bound(self.recording, self.number, self.axes, self.spacing)


def _quadratic_form(fields: Tensor, weights: Tensor) -> Tensor:
    """The sum of weights[s, e] fields[s] fields[e] over all pairs of elements, at each point."""
    # The product is symmetric in s and e, so folding the weights onto a triangle halves the work.
    upper = (weights + weights.T).triu() - weights.diag().diag()
    sums = []
    for part in fields.split(_CHUNK, dim=1):
        total = torch.zeros_like(part[0])
        for start in range(0, len(part), 2 * _BATCH):
            rows = slice(start, start + 2 * _BATCH)
            total += (part[rows] * (upper[rows, start:] @ part[start:])).sum(dim=0)
        sums.append(total)
    return torch.cat(sums)


def _resampling(positions: Values, spacing: float, cell: float) -> Tensor:
    """The matrix from the image's points to the solver's, along one axis.

    It keeps the wavenumbers that the coarser of the two grids can hold.
    """
    count = ceil(positions[-1] / cell) + 1
    if cell >= spacing:
        spread = sinc_matrix(torch.tensor(positions / cell), count, _LOBES, _KAISER_BETA)
        return spread.T * (spacing / cell)
    nodes = torch.arange(count, dtype=torch.float64) * (cell / spacing)
    return sinc_matrix(nodes, len(positions), _LOBES, _KAISER_BETA)
