"""Which points of a grid each row of a sparse matrix reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from selfcompose.core.grids import strided

type Offset = tuple[int, ...]
"""The steps along each axis from a point to a neighbour."""


@cache
def box(reach: tuple[int, ...]) -> tuple[Offset, ...]:
    """All offsets of at most `reach` steps along each axis."""
    return tuple(product(*(range(-steps, steps + 1) for steps in reach)))


def part(fields: Tensor, slices: Sequence[slice]) -> Tensor:
    """A view, with one slice for each of the last axes."""
    return fields[(slice(None),) * (fields.ndim - len(slices)) + tuple(slices)]


@dataclass(frozen=True)
class Footprint:
    """The same offsets around every point of a grid."""

    grid: tuple[int, ...]
    periodic: tuple[bool, ...]
    offsets: tuple[Offset, ...]
    """Sorted, and with the opposite of each, so that reversing the list mirrors them."""
    stride: int = 1
    """With 2, there is a row for every second point of each axis, as in a restriction."""

    @cached_property
    def reach(self) -> tuple[int, ...]:
        return tuple(max(map(abs, steps)) for steps in zip(*self.offsets, strict=True))

    @cached_property
    def rows(self) -> tuple[int, ...]:
        """The grid of the rows."""
        return strided(self.grid, self.stride)

    @property
    def centre(self) -> int:
        """The position among the offsets of the point itself."""
        return self.offsets.index((0,) * len(self.grid))

    def padded(self, fields: Tensor) -> Tensor:
        """With the neighbours beyond each side: zero, or those of the opposite side."""
        sides = []
        for axis in range(-1, -len(self.grid) - 1, -1):
            steps = self.reach[axis]
            if self.periodic[axis] and steps:
                ends = fields.narrow(axis, -steps, steps), fields.narrow(axis, 0, steps)
                fields, steps = torch.cat([ends[0], fields, ends[1]], dim=axis), 0
            sides += [steps, steps]
        return functional.pad(fields, sides) if any(sides) else fields

    def window(self, padded: Tensor, offset: Offset) -> Tensor:
        """Each row's neighbour at `offset`, as a view of a padded field."""
        axes = zip(self.reach, offset, self.grid, strict=True)
        return part(padded, [slice(r + k, r + k + size, self.stride) for r, k, size in axes])

    def neighbours(self, fields: Tensor) -> Tensor:
        """From fields shaped (..., channel, *grid) to (..., offset, channel, *rows)."""
        padded = self.padded(fields)
        windows = [self.window(padded, offset) for offset in self.offsets]
        return torch.stack(windows, dim=-2 - len(self.grid))

    @cached_property
    def table(self) -> NDArray[np.int64]:
        """The footprint for compiled loops, on three axes. See `_table`."""
        return _table(self)


@lru_cache(maxsize=256)
def _table(footprint: Footprint) -> NDArray[np.int64]:
    """Two lines that give the grids, and one for each run of neighbours along the last axis.

    A run gives its offset's position, the steps along the first two axes, its first row, its length
    and its first neighbour. An offset that wraps around the last axis has two runs.
    """
    missing, stride = 3 - len(footprint.grid), footprint.stride
    grid, rows = (1,) * missing + footprint.grid, (1,) * missing + footprint.rows
    periodic = (False,) * missing + footprint.periodic
    lines = [(*grid, *periodic), (*rows, stride, 0, 0)]
    for k, offset in enumerate(footprint.offsets):
        x, y, z = (0,) * missing + offset
        for step in (z - grid[2], z, z + grid[2]) if periodic[2] else (z,):
            first, end = max(0, -(step // stride)), min(rows[2], -((step - grid[2]) // stride))
            if first < end:
                lines.append((k, x, y, first, end - first, stride * first + step))
    return np.array(lines, dtype=np.int64)
