"""The field of point sources in the background."""

from functools import lru_cache, reduce
from math import ceil, pi, sqrt
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from selfcompose.core.threads import in_parallel
from selfcompose.physics.waves.green import Box

Points = NDArray[np.float64]
"""Rows of grid indices, which need not be whole nor inside the grid."""

_CORE = {2: 0.269676, 3: 0.352450}
"""With distances floored here, a sum over the grid integrates the singularity to high order."""
_TABLE_STEP = 1 / 256
"""Cells between entries. Interpolation is right to 5e-6 at four points per wavelength."""
_TABLE_REACH = 2**14


def green(distance: NDArray[Any], wavenumber: float, dims: int) -> NDArray[np.complex128]:
    """The field of a unit point source. It is constant within about a third of a cell."""
    distance = np.maximum(distance, _CORE[dims])
    phase = wavenumber * distance
    if dims == 2:
        return np.asarray(0.25j * special.j0(phase) - 0.25 * special.y0(phase))
    return np.asarray(np.exp(1j * phase) / (4 * pi * distance))


def point_fields(points: Points, box: Box, wavenumber: float, like: Tensor) -> Tensor:
    """`green` on a box for each point, with the type and device of `like`."""
    double = like.dtype == torch.complex128
    fields = np.empty((len(points), *map(len, box)), np.complex128 if double else np.complex64)
    squares = [(np.array(axis) - points[:, [i]]) ** 2 for i, axis in enumerate(box)]
    reach = 256 * ceil((sqrt(np.max(sum(square.max(axis=1) for square in squares))) + 1) / 256)
    table = None if double or reach > _TABLE_REACH else _table(wavenumber, len(box), reach)

    def fill(row: int) -> None:
        *leading, last = (square[row] for square in squares)
        lines = reduce(np.add.outer, leading)
        if table is None:
            fields[row] = green(np.sqrt(np.add.outer(lines, last)), wavenumber, len(box))
        else:
            _look_up(
                table, lines.ravel(), last, fields[row].reshape(-1, len(last)).view(np.float32)
            )

    in_parallel(fill, range(len(points)))
    return torch.from_numpy(fields).to(like.device)


@lru_cache(maxsize=4)
def _table(wavenumber: float, dims: int, reach: int) -> NDArray[np.float32]:
    """Rows of value and slope. Looking a Bessel function up is twenty times faster."""
    values = green(np.arange(0, reach, _TABLE_STEP), wavenumber, dims)
    return np.stack([values[:-1], np.diff(values)], 1).astype(np.complex64).view(np.float32)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _look_up(table: Any, lines: Any, last: Any, out: Any) -> None:
    entries, parts = np.empty(len(last), np.uint32), np.empty(len(last), np.float32)
    for i in range(len(lines)):
        # The arithmetic has a loop of its own so that it is vectorised.
        for j in range(len(last)):
            position = sqrt(lines[i] + last[j]) / _TABLE_STEP
            entries[j] = np.int32(position)
            parts[j] = position - np.int32(position)
        for j in range(len(last)):
            entry, part = entries[j], parts[j]
            out[i, 2 * j] = table[entry, 0] + part * table[entry, 2]
            out[i, 2 * j + 1] = table[entry, 1] + part * table[entry, 3]
