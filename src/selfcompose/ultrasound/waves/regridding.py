"""A coarser grid around a box, for waves that it still resolves."""

from collections.abc import Sequence
from functools import cached_property
from math import ceil, prod

import numpy as np
import torch
from scipy import special
from torch import Tensor

from selfcompose.ultrasound.waves.green import Box
from selfcompose.ultrasound.waves.sources import Points

_LOBES, _KAISER = 8, 10.0
_COLUMNS = 32
LEAST_POINTS_PER_WAVELENGTH = 3.4
"""From here on, a sinc with that window interpolates a wave to 2e-5."""


class _Banded:
    """A matrix as blocks of a few columns, each with only the rows that are not zero."""

    def __init__(self, matrix: Tensor) -> None:
        self.shape, self.blocks = matrix.shape, []
        for columns in matrix.split(_COLUMNS, dim=1):
            used = columns.any(dim=1).nonzero()
            rows = slice(int(used[0]), int(used[-1]) + 1)
            self.blocks.append((rows, columns[rows]))


class CoarseGrid:
    def __init__(self, box: Box, ratio: float) -> None:
        """A coarse cell is `ratio` fine ones wide."""
        self.fine, self.ratio = box, ratio
        self.box = tuple(range(ceil((len(axis) - 1) / ratio) + 2 * _LOBES) for axis in box)
        self.share = prod(map(len, self.box)) / prod(map(len, box))
        """Of the fine box's number of points."""

    def place(self, points: Points) -> Points:
        return (points - [axis.start for axis in self.fine]) / self.ratio + _LOBES

    def clears(self, support: Tensor, points: Points) -> bool:
        """Whether the fields of these points are smooth enough on a part of the fine box."""
        mask, reach = support.numpy(force=True), (_LOBES + 2) * self.ratio
        inside = points - [axis.start for axis in self.fine]
        starts, stops = ((inside + x).clip(0).astype(int).tolist() for x in (-reach, reach + 1))
        windows = (
            tuple(map(slice, *ends, strict=True)) for ends in zip(starts, stops, strict=True)
        )
        return not any(mask[window].any() for window in windows)

    def interpolate(self, fields: Tensor) -> Tensor:
        return _along_axes(fields, self._refining)

    def gather(self, sources: Tensor) -> Tensor:
        """Sources on the coarse grid that send out the same waves, in units of its own cells."""
        return _along_axes(sources, self._coarsening) * self.ratio ** (2 - len(self.box))

    @cached_property
    def _coarsening(self) -> list[_Banded]:
        return [_Banded(matrix) for matrix in self._weights]

    @cached_property
    def _refining(self) -> list[_Banded]:
        return [_Banded(matrix.T) for matrix in self._weights]

    @cached_property
    def _weights(self) -> list[Tensor]:
        """For each axis, by (fine, coarse)."""
        matrices = []
        for fine, coarse in zip(self.fine, self.box, strict=True):
            positions = np.arange(len(fine))[:, None] / self.ratio
            columns = np.ceil(positions).astype(int) + np.arange(2 * _LOBES)
            offsets = positions - (columns - _LOBES)
            taps = np.sinc(offsets) * special.i0(_KAISER * np.sqrt(1 - (offsets / _LOBES) ** 2))
            matrix = np.zeros((len(fine), len(coarse)), np.float32)
            np.put_along_axis(matrix, columns, taps / taps.sum(axis=1, keepdims=True), axis=1)
            matrices.append(torch.from_numpy(matrix))
        return matrices


def _along_axes(fields: Tensor, matrices: Sequence[_Banded]) -> Tensor:
    """Each product takes the first axis of the grid, and leaves its result last."""
    values = torch.view_as_real(fields)
    for matrix in matrices:
        lines = values.reshape(len(fields), matrix.shape[0], -1).mT
        products = [lines[..., rows] @ block.to(values) for rows, block in matrix.blocks]
        values = torch.cat(products, dim=2)
    parts = values.view(len(fields), 2, *(matrix.shape[1] for matrix in matrices))
    return torch.complex(*parts.unbind(1))
