"""The field at receivers, which may lie anywhere: on or off the grid, inside the map or outside."""

from collections.abc import Iterable, Iterator
from math import pi, prod

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from selfcompose.ultrasound.waves.green import Box
from selfcompose.ultrasound.waves.regridding import LEAST_POINTS_PER_WAVELENGTH, CoarseGrid
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.sources import Points, green, point_fields

_KEPT_BYTES = 2**31
"""The most memory that the receivers' fields may hold between batches of sources."""
_BLOCK_BYTES = 2**24
"""The size of the blocks in which they are computed, so that they stay near the cache."""
_COARSE_FROM = 32
"""Receivers. With fewer, moving to a coarse grid costs more than it saves. Set by trial."""
_COARSE_BELOW = 0.6
"""The coarse grid's share of the points, above which it does not pay either. Set by trial."""
_NEIGHBOURHOOD = 0.1
"""The reach of a receiver's neighbours, as a share of the array's width.

On a ring of 256 it spans 17 elements, which is a few of a breast's interference fringes.
"""

type _Responses = tuple[CoarseGrid | None, Iterable[Tensor]]
"""The coarse grid that the receivers' fields lie on, if any, and those fields in blocks."""


class Receivers:
    """Sums what contrast sources send to each receiver.

    By reciprocity, the weights of that sum are the field of a point source at the receiver. An
    instance belongs to one call of a solver, and so to one thread.

    Args:
        points: Their grid indices.
        reused: Whether several batches of sources will come, so that the weights are worth keeping.
    """

    def __init__(self, points: Points, reused: bool = False) -> None:
        self.points, self._reused = points, reused
        self._kept: dict[Scatterer, _Responses] = {}

    def total(self, scatterer: Scatterer, sources: Points, contrast: Tensor) -> Tensor:
        """The total field, shaped (source, receiver)."""
        return self.direct(scatterer, sources) + self.scattered(scatterer, contrast)

    def direct(self, scatterer: Scatterer, sources: Points) -> Tensor:
        """The field that they would record in the background alone."""
        values = green(cdist(sources, self.points), scatterer.wavenumber, len(scatterer.box))
        return torch.from_numpy(values).to(scatterer.potential)

    def scattered(
        self, scatterer: Scatterer, contrast: Tensor, lies_on: CoarseGrid | None = None
    ) -> Tensor:
        """The field of the contrast sources, on the map's grid or on the one that they lie on."""
        points = lies_on.place(self.points) if lies_on else self.points
        grid, blocks = self._kept.get(scatterer) or _responses(scatterer, points)
        fits = len(self.points) * scatterer.potential.nbytes <= _KEPT_BYTES
        if self._reused and fits and scatterer not in self._kept:
            blocks = [torch.cat(list(blocks))]
            self._kept = {scatterer: (grid, blocks)}
        if grid:
            contrast = grid.gather(contrast)
        return torch.cat([block.flatten(1) @ contrast.flatten(1).T for block in blocks]).T

    def faintest(self, levels: Tensor, below: float) -> float:
        """The least root mean square of `levels` over a receiver and its neighbours.

        `levels` is shaped (source, receiver). Only receivers with a level under `below` are tried.
        """
        power = levels.numpy(force=True) ** 2
        faint = self.points[power.min(axis=0) < below**2]
        reach = _NEIGHBOURHOOD * np.ptp(self.points, axis=0).max()
        neighbours = (cdist(self.points, faint) <= reach).astype(power.dtype)
        # This product is torch's, so that NumPy's BLAS starts no threads of its own beside those.
        sums = (torch.from_numpy(power) @ torch.from_numpy(neighbours)).numpy()
        return float((sums / neighbours.sum(axis=0)).min(initial=below**2) ** 0.5)


def _responses(scatterer: Scatterer, points: Points) -> _Responses:
    """A distant receiver's field is smooth over the scatterer, and so needs few points."""
    wavenumber, like = scatterer.wavenumber, scatterer.potential
    grid = CoarseGrid(scatterer.box, 2 * pi / wavenumber / LEAST_POINTS_PER_WAVELENGTH)
    pays = len(points) >= _COARSE_FROM and grid.share < _COARSE_BELOW
    # The coarse grid's error is too large for a solve in double precision.
    if pays and like.dtype == torch.complex64 and grid.clears(scatterer.support, points):
        return grid, _in_blocks(grid.place(points), grid.box, wavenumber * grid.ratio, like)
    return None, _in_blocks(points, scatterer.box, wavenumber, like)


def _in_blocks(points: Points, box: Box, wavenumber: float, like: Tensor) -> Iterator[Tensor]:
    size = max(1, _BLOCK_BYTES // (prod(map(len, box)) * like.itemsize))
    for start in range(0, len(points), size):
        yield point_fields(points[start : start + size], box, wavenumber, like)
