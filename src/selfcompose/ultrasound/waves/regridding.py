"""A coarser grid around a box, for waves that it still resolves."""

from collections.abc import Sequence
from functools import cached_property
from math import ceil, prod

import torch
from torch import Tensor

from selfcompose.core.resampling import sinc_matrix
from selfcompose.ultrasound.waves.green import Box
from selfcompose.ultrasound.waves.sources import Points

LEAST_POINTS_PER_WAVELENGTH = 3.4
"""With so many, the sinc below interpolates a wave to 4e-5, as a test checks."""
_LOBES = 8
"""The sinc's reach on each side, in coarse cells. The coarse grid is larger by this margin."""
_KAISER_BETA = 10.0
"""The shape of the sinc's window. It was set by trial, for that accuracy at that reach."""
_COLUMNS = 32
"""In a block of a banded matrix. Narrower blocks hold fewer zeros, but need more calls."""


class CoarseGrid:
    """A grid that covers `box`, with cells that are `ratio` times as wide."""

    def __init__(self, box: Box, ratio: float) -> None:
        self.fine, self.ratio = box, ratio
        self.box = tuple(range(ceil((len(axis) - 1) / ratio) + 2 * _LOBES) for axis in box)
        self.share = prod(map(len, self.box)) / prod(map(len, box))
        """Its number of points, over that of the fine box."""

    def place(self, points: Points) -> Points:
        """From indices of the map to indices of this grid."""
        return (points - [axis.start for axis in self.fine]) / self.ratio + _LOBES

    def clears(self, support: Tensor, points: Points) -> bool:
        """Whether all `points` are beyond the sinc's reach from `support`, a mask on the fine box.

        A point source's field is singular at the source, so it cannot be interpolated near there.
        """
        mask, reach = support.numpy(force=True), (_LOBES + 2) * self.ratio
        inside = points - [axis.start for axis in self.fine]
        starts, stops = ((inside + x).clip(0).astype(int).tolist() for x in (-reach, reach + 1))
        windows = (
            tuple(map(slice, *ends, strict=True)) for ends in zip(starts, stops, strict=True)
        )
        return not any(mask[window].any() for window in windows)

    def interpolate(self, fields: Tensor) -> Tensor:
        """From fields on this grid to fields on the fine box."""
        return _along_axes(fields, self._refining)

    def gather(self, sources: Tensor) -> Tensor:
        """Sources on this grid that send out the same waves, in units of its own cells."""
        return _along_axes(sources, self._coarsening) * self.ratio ** (2 - len(self.box))

    @cached_property
    def _coarsening(self) -> list[_Banded]:
        return [_Banded(matrix) for matrix in self._weights]

    @cached_property
    def _refining(self) -> list[_Banded]:
        return [_Banded(matrix.T) for matrix in self._weights]

    @cached_property
    def _weights(self) -> list[Tensor]:
        """The interpolation along each axis, shaped (fine, coarse)."""
        matrices = []
        for fine, coarse in zip(self.fine, self.box, strict=True):
            positions = torch.arange(len(fine), dtype=torch.float64) / self.ratio + _LOBES
            matrices.append(sinc_matrix(positions, len(coarse), _LOBES, _KAISER_BETA))
        return matrices


class _Banded:
    """A matrix as blocks of a few columns, each with only the rows that are not zero."""

    def __init__(self, matrix: Tensor) -> None:
        self.shape, self.blocks = matrix.shape, []
        for columns in matrix.split(_COLUMNS, dim=1):
            used = columns.any(dim=1).nonzero()
            rows = slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(1)
            self.blocks.append((rows, columns[rows]))


def _along_axes(fields: Tensor, matrices: Sequence[_Banded]) -> Tensor:
    """Multiply complex fields by one real matrix along each axis of their grid.

    Each product takes the first axis and leaves its result last. So after all of them the axes are
    back in order, with the real and imaginary parts in front.
    """
    values = torch.view_as_real(fields)
    for matrix in matrices:
        lines = values.reshape(len(fields), matrix.shape[0], -1).mT
        products = [lines[..., rows] @ block.to(values) for rows, block in matrix.blocks]
        values = torch.cat(products, dim=2)
    parts = values.view(len(fields), 2, *(matrix.shape[1] for matrix in matrices))
    return torch.complex(*parts.unbind(1))
