"""The field of point sources in the background."""

from functools import lru_cache, partial
from math import ceil, pi, sqrt
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from selfcompose.core.threads import in_parallel
from selfcompose.ultrasound.waves import radial
from selfcompose.ultrasound.waves.green import Box

type Points = NDArray[np.float64]
"""Rows of grid indices, which need not be whole nor inside the grid."""

_CORE = {2: 0.269676, 3: 0.352450}
"""In cells, by dimension. Distances are floored here, so that the field is finite at its source.

At this radius the singular term equals the central weight of the corrected trapezoidal rule (Marin,
Runborg and Tornberg, 2014), so a plain sum over the grid integrates the singularity accurately.
"""
_TABLE_STEP = 1 / 40
"""Cells between entries. Interpolation is right to 1e-6 at three points per wavelength."""
_TABLE_REACH = 2**14
"""In cells. For farther points a table would be too large, and the formula is used."""
_REACH_STEP = 256
"""A table's reach is rounded up to so many cells, so that one table serves many calls."""


def green(distance: NDArray[Any], wavenumber: float, dims: int) -> NDArray[np.complex128]:
    """The field of a unit point source: (i/4) H₀⁽¹⁾(kr) in 2D, and exp(ikr) / 4πr in 3D.

    It is held constant within about a third of a cell of the source.
    """
    distance = np.maximum(distance, _CORE[dims])
    phase = wavenumber * distance
    if dims == 2:
        return np.asarray(0.25j * special.j0(phase) - 0.25 * special.y0(phase))
    return np.asarray(np.exp(1j * phase) / (4 * pi * distance))


def point_fields(points: Points, box: Box, wavenumber: float, like: Tensor) -> Tensor:
    """`green` around each point, shaped (point, *box), with the type and device of `like`."""
    double = like.dtype == torch.complex128
    fields = np.empty((len(points), *map(len, box)), np.complex128 if double else np.complex64)
    squares = [(np.array(axis) - points[:, [i]]) ** 2 for i, axis in enumerate(box)]
    farthest = sqrt(np.max(sum(square.max(axis=1) for square in squares)))
    reach = _REACH_STEP * ceil((farthest + 1) / _REACH_STEP)
    table = None if double or reach > _TABLE_REACH else _table(wavenumber, len(box), reach)

    def fill(row: int) -> None:
        offsets = [square[row] for square in squares]
        if table is None:
            fields[row] = green(radial.distances(offsets), wavenumber, len(box))
        else:
            table.fill(offsets, fields[row])

    in_parallel(fill, range(len(points)))
    return torch.from_numpy(fields).to(like.device)


@lru_cache(maxsize=4)
def _table(wavenumber: float, dims: int, reach: int) -> radial.Table:
    function = partial(green, wavenumber=wavenumber, dims=dims)
    return radial.Table(function, _CORE[dims], reach, _TABLE_STEP)
