"""One frequency's misfit and its gradient, as functions of the contrast (c₀ / c)² - 1.

The fields come from one composition of the wave solver that `simulate` uses. The gradient is that
of the adjoint-state method (Pratt, 1999). Every element's field is solved for, and by reciprocity
those are the adjoint fields too, so the gradient needs no further solve.

The fields are solved and multiplied on the device. All else is small, and stays on the CPU.
"""

from functools import cached_property
from math import ceil, pi
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from selfcompose.core.resampling import resize, sinc_matrix
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion import relations
from selfcompose.ultrasound.inversion.curvature import curvature_bound
from selfcompose.ultrasound.inversion.recording import Recording
from selfcompose.ultrasound.inversion.scanner import Gains, Paths, Scanner
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.iteration import Context, compose_once
from selfcompose.ultrasound.waves.scattering import Scatterer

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
_DEVIATIONS = 4
"""By so many standard errors, the noise on the water paths may seem lower than it is."""
_GAIN_SPREAD = {"nothing": 0.0, "the scan": 0.1, "water": 0.03}
"""By how the scanner was calibrated: the share by which its receivers' gains may still be off."""
_GAIN_ROUNDS = 4
"""Of their fit. With paths in all directions it converges at once."""
_PATTERN_CELLS = 4
"""An element's directivity is smooth, so it is computed at one in so many points on each axis."""
_PROBES = 32
"""The sources among which the scanner's `own_share` is tested. It is one number, so few will do."""


class Evaluation(NamedTuple):
    gradient: Tensor
    """Of half the sum of the squared residuals, by the real and the imaginary contrast."""
    noise: float
    """The mean squared residual."""
    misfit: float
    """The residual's norm over the data's."""
    unexplained: float
    """The part of that which is not noise, like what is the same in both directions of a path."""
    gains: Gains
    echoes: Values
    """What the tissue adds on the pairs in use, at gains of 1."""
    by_element: Values
    """The sums of the squared residuals and of the squared data, over each element's pairs."""
    share_slope: float
    share_curvature: float
    """The misfit's two derivatives along the scanner's `own_share`, on some of the pairs."""


class Misfit:
    """Call it with the complex contrast on a block of the image, and the scanner.

    Args:
        recording: The scan.
        number: The index of the frequency.
        axes: The block's coordinates along each axis, in metres.
        spacing: Between the image's points, in metres.
        device: Where the waves are solved.
    """

    def __init__(
        self,
        recording: Recording,
        number: int,
        axes: list[Values],
        spacing: float,
        device: torch.device,
    ) -> None:
        self.recording, self.number, self.axes, self.spacing = recording, number, axes, spacing
        wavelength = 2 * pi / recording.scanner.wavenumber(number)
        self.cell, self.device = wavelength / _POINTS_PER_WAVELENGTH, device
        self.resampling = [_resampling(axis - axis[0], spacing, self.cell) for axis in axes]
        shape = tuple(map(len, axes))
        self.density_term = relations.density_term(shape, wavelength / spacing)
        self.dispersion_term = relations.dispersion_term(recording.frequencies, number)

    def __call__(self, contrast: Tensor, scanner: Scanner) -> Evaluation:
        recording, pairs, number = self.recording, self.recording.pairs, self.number
        rows, columns = (matrix.to(contrast) for matrix in self.resampling)
        wavenumber, calibration = scanner.wavenumber(number) * self.cell, scanner.calibration
        potential = (wavenumber**2 * (rows @ contrast @ columns.T)).to(self.device)
        fields, scattered, by_share = self._solve(wavenumber, potential, scanner)

        # The fields have the elements' own share of the directivity, and the pairs take the rest.
        paths, data = Paths(scanner, pairs), recording.data[number, pairs.mask]
        directivity, ends = paths.log_directivity(number), tuple(paths.ends)
        rest = np.exp((1 - calibration.own_share) * directivity)
        echoes = rest * scattered[ends]
        model = paths.water(number) + echoes

        # The gains minimise the misfit, so their own change adds nothing to its gradient.
        spread, expected = _GAIN_SPREAD[calibration.found_from], recording.gains.receivers[number]
        gains = pairs.fit_gains(data, model, expected, spread, _GAIN_ROUNDS)
        both = pairs.product(gains)
        residual = both * model - data
        weights = np.zeros_like(scattered)
        np.add.at(weights, ends, both * rest * residual.conj())
        sensitivity = _quadratic_form(fields, torch.from_numpy(weights).to(fields)).cpu()
        gradient = wavenumber**2 * (rows.T @ sensitivity.view(len(rows), -1) @ columns)

        change = np.nan_to_num(both * (rest * by_share[ends] - directivity * echoes))
        squares = np.abs([residual, data]) ** 2
        noise, power = squares.mean(axis=1)
        # Noise is no louder through tissue than past it. A residual that is, as after a patient
        # has moved, is not noise either.
        past = squares[0, recording.water_pairs.mask[pairs.mask]]
        excess = max(noise - past.mean() * (1 + _DEVIATIONS / len(past) ** 0.5), 0) / power
        shared = self._unexplained(residual * both.conj(), model * np.abs(both) ** 2)
        return Evaluation(
            gradient.conj_physical(),
            float(noise),
            float(noise / power) ** 0.5,
            max(shared, float(excess) ** 0.5),
            gains,
            echoes,
            np.array(
                [np.bincount(paths.ends.ravel(), np.tile(x, 2), len(fields)) for x in squares]
            ),
            float(np.sum(change.conj() * residual).real),
            float(np.sum(np.abs(change) ** 2)),
        )

    def _solve(
        self, wavenumber: float, potential: Tensor, scanner: Scanner
    ) -> tuple[Tensor, Values, Values]:
        """Every element's field, and the scattered data between all pairs of elements.

        Last comes the derivative of those data by the `own_share`, which is NaN but among a few.
        The data are symmetric, so only half of them are summed.
        """
        box = tuple(map(range, potential.shape))
        scatterer = Scatterer(wavenumber, potential, box)
        context = Context(scatterer, FactorisedGreen(wavenumber, scatterer.potential))
        points = (scanner.elements - [axis[0] for axis in self.axes]) / self.cell
        fields, blocks = scatterer.incident(points), []
        size = ceil(len(fields) / ceil(len(fields) / _BATCH))
        probes, tilted = np.unique(scanner.sources)[:: ceil(len(scanner.sources) / _PROBES)], None
        if any(scanner.calibration.directivity):
            for numbers in np.array_split(range(len(fields)), ceil(len(fields) / size)):
                pattern = scanner.calibration.own_share * self._patterns(scanner, numbers)
                fields[numbers[0] : numbers[-1] + 1] *= pattern.exp_()
            tilted = fields[probes.tolist()].mul_(self._patterns(scanner, probes)).flatten(1)
        for start in range(0, len(fields), size):
            batch = fields[start : start + size]
            contrast, scattered = compose_once(context, batch)
            # From `start` on, the fields are still the incident ones, which are the weights with
            # which those elements receive.
            block = fields[start:].flatten(1) @ contrast.flatten(1).T
            blocks.append(functional.pad(block, (0, 0, start, 0)))
            batch += scattered
        lower, by_share = torch.cat(blocks, dim=1).tril(), np.full((len(fields),) * 2, np.nan + 0j)
        if tilted is not None:
            one_end = tilted @ fields[probes.tolist()].mul_(scatterer.potential).flatten(1).T
            by_share[np.ix_(probes, probes)] = (one_end + one_end.T).numpy(force=True)
        whole = (lower + lower.tril(-1).T).numpy(force=True).astype(complex)
        return fields.flatten(1), whole, by_share

    def _patterns(self, scanner: Scanner, numbers: Values) -> Tensor:
        """The logarithm of some elements' directivity, towards each point of the solver's grid."""
        shape = [len(matrix) for matrix in self.resampling]
        axes = [
            axis[0] + self.cell * np.linspace(0, size - 1, ceil(size / _PATTERN_CELLS) + 1)
            for axis, size in zip(self.axes, shape, strict=True)
        ]
        places = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        cosines = scanner.cosines(numbers[:, None, None], places).astype(np.float32)
        coarse = torch.tensor(scanner.log_directivity(self.number, cosines), dtype=torch.float32)
        return resize(coarse[None].to(self.device), shape)[0]

    def _unexplained(self, residual: Values, model: Values) -> float:
        """Noise differs between the two directions of a path, so it cancels in their product.

        Both arguments are on the pairs in use, and are multiplied by their gains' conjugates.
        """
        pairs, sources = self.recording.pairs, self.recording.scanner.sources
        if np.sum(pairs.mask[:, sources] & pairs.mask[:, sources].T) <= _LEAST_PAIRS:
            return 0.0
        squares = (pairs.matrix(x).toarray()[:, sources] for x in (residual, model))
        shared, whole = (np.sum(x * x.T.conj()).real for x in squares)
        return float(max(shared, 0) / whole) ** 0.5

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
