"""The grids of the geometric multigrid cycle, and where their nodes are stored.

Each level halves one axis of the level above it (semi-coarsening). All levels lie one after
another in one flat array. Within a level, the nodes with an even index in the layout of
`layout.py` come first and the odd ones after them, so that a Gauss-Seidel sweep over one colour
reads consecutive values and is vectorised.
"""

from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from selfcompose.core.compiled import kernel
from selfcompose.darcy.layout import Flat, Shape, free_nodes, stored_shape, strides_of

_SWEEPS = 2
"""Red-black Gauss-Seidel sweeps before and after each coarse correction. It was set by trial, for
the least time to an error of 1e-6 on the coefficients of benchmarks/darcy_solve.py."""

TASK_NODES = 2**13
"""In one task of `tasks.py`. They take some microseconds, far more than handing out the task."""


class Halving(NamedTuple):
    """What decides the levels."""

    nodes: Shape
    """The finest grid."""
    axes: Shape
    """Those to halve, in turn."""
    unsmoothed: int
    """The number of the first coarse levels, which are the largest, that get no sweeps."""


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


def colour_range(levels: Levels, level: int, colour: int) -> tuple[int, int]:
    """Where a level's even (0) or odd (1) nodes are stored."""
    start, stop = levels.starts[level : level + 2].tolist()
    odd_start = (start + stop + 1) // 2
    return (odd_start, stop) if colour else (start, odd_start)


@kernel
def place_behind(p: Any, stride: int, start: int, stop: int) -> int:
    """The place of the node one step behind `p`, on the level stored from `start` to `stop`.

    That node has the other colour, so it lies in the level's other half. The node ahead of `p` is
    `stride` places after it.
    """
    size = stop - start
    is_even = 2 * p < start + stop
    return p + (((size if is_even else -size) - stride) >> 1)


@kernel
def inner_part(levels: Levels, level: int, first: int, last: int) -> tuple[int, int, int]:
    """Prepare a loop that can be vectorised, over a range of places of one colour.

    Returns:
        The range without the first and last layers along axis 0. Those are fixed, and skipping
        them keeps reads in bounds. And then the n for which `place_behind` is
        p + (n - stride) // 2.
    """
    start, size = levels.starts[level], levels.starts[level + 1] - levels.starts[level]
    colour, layer = first > start + size // 2, levels.strides[level, 0]
    lowest = start + colour * (size // 2 + 1) + layer // 2 + 1
    return max(first, lowest), min(last, lowest + size // 2 - layer), size * (1 - 2 * colour)


def strides_on(levels: Levels, level: int, nodes: Shape) -> Shape:
    """A level's strides as a tuple, since numba unrolls loops over tuples but not over arrays."""
    return tuple(levels.strides[level])


@overload(strides_on, strict=False)
def _compile_strides_on(levels: Any, level: int, nodes: Any) -> Any:
    if len(nodes) == 2:
        return lambda levels, level, nodes: (levels.strides[level, 0], levels.strides[level, 1])
    return lambda levels, level, nodes: (
        levels.strides[level, 0],
        levels.strides[level, 1],
        levels.strides[level, 2],
    )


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
def levels_of(halving: Halving) -> Levels:
    nodes, halved_axes, unsmoothed = halving
    grids, starts = [nodes], [0, len(free_nodes(nodes)) | 1]
    fine_places = [np.zeros(starts[1], np.uint32)]
    for axis in halved_axes:
        coarse, kept = _halve(grids[-1], axis)
        fine_start, fine_size = starts[-2], starts[-1] - starts[-2]
        # Node 2k is stored at place k, and node 2k + 1 at place k of the level's second half.
        fine_places.append(_by_colour(fine_start + (kept + kept % 2 * fine_size) // 2))
        grids.append(coarse)
        starts.append(starts[-1] + len(fine_places[-1]))
    sweeps = [0 if 0 < level <= unsmoothed else _SWEEPS for level in range(len(halved_axes))]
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
