"""The equations on the coarse grids of the geometric cycle.

Each level drops every other node along one axis. A dropped node is interpolated from its two
neighbours in proportion to its conductances to them, so the transfers respect jumps of any size
(operator-dependent interpolation: Alcouffe, Brandt, Dendy and Painter, 1981). On the coarser grid,
edges along the axis combine in series and edges across it in parallel. Every level thus keeps the
five- or seven-point form, as in the non-Galerkin operators of Ashby and Falgout (1996).

`levels.py` describes the storage. In the compiled loops, `p` is a place on a level and `q` is a
place on the next coarser one. `edges[axis, p]` joins node `p` to the node ahead of it.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from selfcompose.core.compiled import kernel
from selfcompose.darcy.layout import Flat, Shape, at
from selfcompose.darcy.levels import (
    TASK_NODES,
    Halving,
    Levels,
    colour_range,
    inner_part,
    levels_of,
    place_behind,
    strides_on,
)
from selfcompose.darcy.tasks import Plan, Stage, next_task

_COPY, _IN_SERIES, _IN_PARALLEL, _SLANT, _DIAGONAL = range(5)
"""The kinds of stage."""


class Operators(NamedTuple):
    """The equations of all levels."""

    edges: Flat
    """The conductances, shaped (axis, node)."""
    inverse_diagonal: Flat
    """Zero where a node is fixed, and on levels that are not smoothed."""
    weights: Flat
    """Of a coarse node in the dropped nodes behind it and ahead of it, shaped (2, node)."""
    nodes: Shape
    """The finest grid. As a tuple, it makes the number of axes known when compiling."""


def operators_of(
    conductances: Flat, scale: float, halving: Halving, slanted: bool, dtype: DTypeLike
) -> Operators:
    """The equations of all levels, from those of the finest.

    Args:
        conductances: Shaped (axis, node), in the layout of `layout.py`.
        scale: They are divided by this.
        halving: Gives the levels.
        slanted: Whether to spend time on channels that run at a slant; see `_add_slant`.
        dtype: The precision of the result.
    """
    levels, nodes = levels_of(halving), halving.nodes
    edges, weights = (np.zeros((rows, len(levels.free)), dtype) for rows in (len(nodes), 2))
    operators = Operators(edges, np.zeros(len(levels.free), dtype), weights, nodes)
    _plan(halving, slanted).run(_work, levels, operators, conductances, 1 / scale)
    return operators


@lru_cache(maxsize=16)
def _plan(halving: Halving, slanted: bool) -> Plan:
    levels = levels_of(halving)
    stages = [Stage(_COPY, 0, 0, levels.starts[1] // 2)]
    for level, whole in enumerate(pairwise(levels.starts)):
        if level:
            kinds = [_IN_SERIES, _IN_PARALLEL, *[_SLANT] * slanted]
            stages += [Stage(kind, level, *whole) for kind in kinds]
        if level == len(halving.axes) or levels.sweeps[level]:
            stages += [Stage(_DIAGONAL, level, *colour_range(levels, level, c)) for c in (0, 1)]
    return Plan.of(stages, 2 * TASK_NODES)


@kernel
def _work(
    tasks: Flat, counters: Flat, levels: Levels, operators: Operators, given: Flat, factor: float
) -> None:
    edges, odd_start = operators.edges, levels.starts[1] // 2 + 1
    task = next_task(tasks, counters, np.int64(-1))
    while task >= 0:
        _, kind, level, first, stop = tasks[task]
        if kind == _COPY:
            for axis in range(len(edges)):
                sort_by_colour(first, stop, given[axis], factor, odd_start, edges[axis])
        elif kind == _IN_SERIES:
            _combine_in_series(levels, operators, level, first, stop)
        elif kind == _IN_PARALLEL:
            _combine_in_parallel(levels, operators, level, first, stop)
        elif kind == _SLANT:
            _add_slant(levels, operators, level, first, stop)
        else:
            _invert_diagonal(levels, operators, level, first, stop)
        task = next_task(tasks, counters, task)


@kernel
def sort_by_colour(
    first: int, stop: int, values: Flat, factor: float, odd_start: int, out: Flat
) -> None:
    """Copy some pairs of an even and an odd node into the finest level."""
    for pair in range(first, stop):
        out[at(pair)] = factor * values[at(2 * pair)]
        out[at(odd_start + pair)] = factor * values[at(2 * pair + 1)]


@kernel
def _combine_in_series(
    levels: Levels, operators: Operators, level: int, first: int, last: int
) -> None:
    """Along the halved axis, a dropped node's two edges give one edge and two weights."""
    edges, weights, free = operators.edges, operators.weights, levels.free
    axis, places = levels.halved_axes[level - 1], levels.fine_places
    fine_start, start, stop = levels.starts[level - 1 : level + 2]
    fine_stride, stride = levels.strides[level - 1, axis], levels.strides[level, axis]
    for q in range(first, last):
        if free[at(q)]:
            p = np.int64(places[at(q)])
            behind = place_behind(p, fine_stride, fine_start, start)
            ahead = behind + fine_stride
            # Two steps behind `p` is a node of its own colour, one stride before it in storage.
            near, far = edges[axis, at(behind)], edges[axis, at(p - fine_stride)]
            weights[0, at(q)] = weight = near / (near + far)
            coarse_behind = at(place_behind(q, stride, start, stop))
            if not free[coarse_behind]:
                edges[axis, coarse_behind] = far * weight
            onward = edges[axis, at(p)]
            # On an axis with an even number of nodes, the last free one has the boundary ahead.
            if free[at(ahead)]:
                beyond = edges[axis, at(ahead)]
                weights[1, at(q)] = weight = onward / (onward + beyond)
                onward = beyond * weight
            edges[axis, at(q)] = onward


@kernel
def _combine_in_parallel(
    levels: Levels, operators: Operators, level: int, first: int, last: int
) -> None:
    """Across the halved axis, an edge takes over a share of the dropped edges on either side.

    The share is the mean interpolation weight of its free ends.
    """
    edges, weights, free = operators.edges, operators.weights, levels.free
    axis, places = levels.halved_axes[level - 1], levels.fine_places
    fine_start, start, stop = levels.starts[level - 1 : level + 2]
    fine_stride = levels.strides[level - 1, axis]
    for other in range(len(edges)):
        if other == axis:
            continue
        step = levels.strides[level, other]
        for q in range(first, last):
            far_end = at(min(place_behind(q, step, start, stop) + step, stop - 1))
            if free[at(q)] | free[far_end]:
                p = np.int64(places[at(q)])
                behind = place_behind(p, fine_stride, fine_start, start)
                ahead = behind + fine_stride
                shared = (weights[0, at(q)] + weights[0, far_end]) * edges[other, at(behind)]
                shared += (weights[1, at(q)] + weights[1, far_end]) * edges[other, at(ahead)]
                share = np.float32(0.5 if free[at(q)] & free[far_end] else 1)
                edges[other, at(q)] = edges[other, at(p)] + share * shared


@kernel
def _add_slant(levels: Levels, operators: Operators, level: int, first: int, last: int) -> None:
    """Keep a channel in one piece where it runs at a slant to the axes.

    There the two ends of a dropped edge follow different coarse nodes, so the edge carries flow
    along the halved axis too. In the Galerkin operator, an edge c whose ends have the weights v
    and w adds the energy c (v - w)² times the square of the mean difference along that axis. Here
    each of the two coarse edges beside it gets half of c (v - w)².
    """
    edges, weights, free = operators.edges, operators.weights, levels.free
    axis, places = levels.halved_axes[level - 1], levels.fine_places
    fine_start, start, stop = levels.starts[level - 1 : level + 2]
    fine_stride, stride = levels.strides[level - 1, axis], levels.strides[level, axis]
    for other in range(len(edges)):
        if other == axis:
            continue
        fine_step, step = levels.strides[level - 1, other], levels.strides[level, other]
        for q in range(first, last):
            if free[at(q)]:
                dropped = place_behind(np.int64(places[at(q)]), fine_stride, fine_start, start)
                fine_side = place_behind(dropped, fine_step, fine_start, start)
                side, extra = place_behind(q, step, start, stop), 0.0
                for neighbour, edge in ((side, fine_side), (side + step, dropped)):
                    slant = (weights[0, at(q)] - weights[0, at(neighbour)]) * free[at(neighbour)]
                    extra += slant * slant * edges[other, at(edge)]
                edges[axis, at(place_behind(q, stride, start, stop))] += extra / 2


@kernel
def _invert_diagonal(
    levels: Levels, operators: Operators, level: int, first: int, last: int
) -> None:
    edges, inverse_diagonal, free = operators.edges, operators.inverse_diagonal, levels.free
    strides = strides_on(levels, level, operators.nodes)
    first, last, to_other_colour = inner_part(levels, level, first, last)
    for p in range(first, last):
        diagonal = np.float32(0)
        for axis in range(len(strides)):
            behind = p + (to_other_colour - strides[axis]) // 2
            diagonal += edges[axis, at(p)] + edges[axis, at(behind)]
        # If all sides are sealed, the coarsest level's one unknown has no edge, and stays zero.
        is_unknown = free[at(p)] & (diagonal > 0)
        inverse_diagonal[at(p)] = np.float32(is_unknown) / (diagonal + np.float32(not is_unknown))
