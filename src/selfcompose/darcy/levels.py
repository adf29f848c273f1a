"""The grids of the geometric multigrid cycle, and where their nodes are stored.

Each level halves one axis of the level above it (semi-coarsening). All levels lie one after
another in one flat array. Within a level, the nodes with an even index in the layout of
`layout.py` come first and the odd ones after them, so that a Gauss-Seidel sweep over one colour
reads consecutive values and is vectorised.
"""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from selfcompose.darcy.layout import Flat, Shape, free_nodes, stored_shape, strides_of

_SWEEPS = 2
"""Red-black Gauss-Seidel sweeps before and after each coarse correction. It was set by trial, for
the least time to an error of 1e-6 on the coefficients of benchmarks/darcy_solve.py."""


class Levels(NamedTuple):
    """All that depends on the grid and on the order of halving, but not on the coefficient."""

    starts: Flat
    """Where each level begins, and where the last one ends. Every level has an odd length."""
    strides: Flat
    """Of each level's grid, shaped (level, axis)."""
    halved_axes: Flat
    """The axis that is halved from each level to the next."""
    sweeps: Flat
    """The number of smoothing sweeps on each level but the coarsest."""
    free: Flat
    """Whether each node is an unknown."""
    fine_places: Flat
    """Where each node of a coarse level is stored on the level above it."""


def order_of_halving(nodes: Shape, strengths: Flat) -> Shape:
    """The axes to halve, one after another, until a single unknown is left.

    Gauss-Seidel smooths the error only along strongly coupled axes, so the strongest goes first.

    Args:
        nodes: The finest grid's shape.
        strengths: A typical conductance along each axis.
    """
    counts, strengths, order = list(nodes), strengths.copy(), []
    while candidates := [axis for axis, count in enumerate(counts) if count > 3]:
        axis = max(candidates, key=lambda axis: strengths[axis])
        order.append(axis)
        counts[axis] = counts[axis] // 2 + 1
        # Edges along the axis become twice as long, and those across it twice as wide.
        strengths[axis] /= 4
    return tuple(order)


@lru_cache(maxsize=16)
def levels_of(nodes: Shape, halved_axes: Shape) -> Levels:
    """The levels that halving these axes in turn gives."""
    grids, starts = [nodes], [0, len(free_nodes(nodes)) | 1]
    fine_places = [np.zeros(starts[1], np.uint32)]
    for axis in halved_axes:
        coarse, kept = _halve(grids[-1], axis)
        fine_start, fine_size = starts[-2], starts[-1] - starts[-2]
        # Node 2k is stored at place k, and node 2k + 1 at place k of the level's second half.
        fine_places.append(_by_colour(fine_start + (kept + kept % 2 * fine_size) // 2))
        grids.append(coarse)
        starts.append(starts[-1] + len(fine_places[-1]))
    # The first coarse levels, on which some axis is still whole, are too large to repay smoothing.
    sweeps = [0 if 0 < level < len(nodes) else _SWEEPS for level in range(len(halved_axes))]
    return Levels(
        starts=np.array(starts),
        strides=np.array([strides_of(grid) for grid in grids]),
        halved_axes=np.array(halved_axes, int),
        sweeps=np.array(sweeps, int),
        free=np.concatenate([_by_colour(free_nodes(grid)) for grid in grids]),
        fine_places=np.concatenate(fine_places),
    )


def _by_colour(values: Flat) -> Flat:
    """The even nodes and then the odd ones, with a filler between if the length would be even."""
    filler = values[:0] if len(values) % 2 else values[:1]
    return np.concatenate([values[::2], filler, values[1::2]])


def _halve(nodes: Shape, axis: int) -> tuple[Shape, Flat]:
    """The grid that keeps an axis's even nodes and its last, and their flat indices in `nodes`."""
    coarse = tuple(count // 2 + 1 if i == axis else count for i, count in enumerate(nodes))
    offsets = []
    for i, (size, stride) in enumerate(zip(stored_shape(coarse), strides_of(nodes), strict=True)):
        positions = np.arange(size) * (2 if i == axis else 1)
        offsets.append((np.minimum(positions, nodes[i] - 1) * stride).astype(np.uint32))
    return coarse, reduce(np.add.outer, offsets).ravel()
