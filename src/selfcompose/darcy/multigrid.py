"""A geometric multigrid V-cycle for conductances between neighbours along the axes.

Each level drops every other node along one axis. A dropped node is interpolated from its two
neighbours in proportion to its conductances to them, so the transfers respect jumps of any size
(operator-dependent interpolation: Alcouffe, Brandt, Dendy and Painter, 1981). On the coarser grid,
edges along the axis combine in series and edges across it in parallel. Every level thus keeps the
five- or seven-point form, as in the non-Galerkin operators of Ashby and Falgout (1996).

`levels.py` describes the storage. In the compiled loops, `p` is a place on a level and `q` is a
place on the next coarser one. `edges[axis, p]` joins node `p` to the node ahead of it.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike

from selfcompose.core.compiled import kernel
from selfcompose.darcy.layout import Flat, Shape, at
from selfcompose.darcy.levels import Levels, levels_of, order_of_halving

_SAMPLING_STRIDE = 17
"""One edge in so many enters an axis's mean conductance, which only has to rank the axes. Any small
prime would do, since it seldom divides a row's length."""


class _Operators(NamedTuple):
    """The equations of all levels."""

    edges: Flat
    """The conductances, shaped (axis, node)."""
    inverse_diagonal: Flat
    """Zero where a node is fixed."""
    weights: Flat
    """Of a coarse node in the dropped nodes behind it and ahead of it, shaped (2, node)."""
    nodes: Shape
    """The finest grid. As a tuple, it makes the number of axes known when compiling."""


class Multigrid:
    """The cycle for one operator. It does not change once it is built.

    The set-up and the cycle are one compiled call each, so that threads do not queue for Python.

    Args:
        conductances: Shaped (axis, node), in the layout of `layout.py`.
        nodes: The grid's shape.
        scale: The greatest conductance. Dividing by it keeps single precision in range.
        dtype: The precision of the cycle.
    """

    def __init__(self, conductances: Flat, nodes: Shape, scale: float, dtype: DTypeLike) -> None:
        strengths = conductances[:, ::_SAMPLING_STRIDE].mean(axis=1, dtype=float)
        # The sample of a tiny grid may hold nothing but the padding's zeros.
        strengths = strengths / scale + np.finfo(np.float32).tiny
        self.levels, self.scale = levels_of(nodes, order_of_halving(nodes, strengths)), scale
        size = len(self.levels.free)
        edges = np.zeros((len(nodes), size), dtype)
        for colour, start in enumerate((0, self.levels.starts[1] // 2 + 1)):
            values = conductances[:, colour::2]
            np.divide(values, scale, edges[:, start : start + values.shape[1]], casting="same_kind")
        self.operators = _Operators(edges, np.zeros(size, dtype), np.zeros((2, size), dtype), nodes)
        _set_up(self.levels, self.operators)

    def cycle(self, load: Flat, norm: float, out: Flat) -> None:
        """Write an approximate solution to `out`, by a symmetric and positive definite map.

        Args:
            load: The right-hand side, which is zero at fixed nodes.
            norm: Its size. Dividing by it keeps single precision in range.
            out: Shaped like `load`.
        """
        like, odd_start = self.operators.inverse_diagonal, self.levels.starts[1] // 2 + 1
        loads, u, scratch = np.empty_like(like), np.zeros_like(like), np.empty_like(like)
        _sort_by_colour(load, 1 / norm if norm else 0.0, odd_start, loads)
        _cycle(self.levels, self.operators, loads, u, scratch)
        _sort_by_node(u, norm / self.scale, odd_start, out)


def _row(table: Any, row: int, like: Any) -> Any:
    """A row as a tuple as long as `like`. numba unrolls loops over tuples, but not over arrays."""
    return tuple(table[row])


@overload(_row, strict=False)
def _compile_row(table: Any, row: int, like: Any) -> Any:
    if len(like) == 2:
        return lambda table, row, like: (table[row, 0], table[row, 1])
    return lambda table, row, like: (table[row, 0], table[row, 1], table[row, 2])


@kernel
def _behind(p: Any, stride: int, start: int, stop: int) -> int:
    """The place of the node one step behind `p`, on the level stored from `start` to `stop`.

    That node has the other colour, so it lies in the level's other half. The node ahead of `p` is
    `stride` places after it.
    """
    size = stop - start
    is_even = 2 * p < start + stop
    return p + (((size if is_even else -size) - stride) >> 1)


@kernel
def _set_up(levels: Levels, operators: _Operators) -> None:
    """Fill in the diagonals and the coarse levels, given the finest level's conductances."""
    edges, inverse_diagonal, free = operators.edges, operators.inverse_diagonal, levels.free
    for level in range(len(levels.strides)):
        start, stop = levels.starts[level], levels.starts[level + 1]
        strides = _row(levels.strides, level, operators.nodes)
        if level:
            _coarsen(levels, operators, level)
        for p in range(start, stop):
            if free[at(p)]:
                diagonal = 0.0
                for axis in range(len(strides)):
                    behind = _behind(p, strides[axis], start, stop)
                    diagonal += edges[axis, at(p)] + edges[axis, at(behind)]
                inverse_diagonal[at(p)] = 1 / diagonal


@kernel
def _coarsen(levels: Levels, operators: _Operators, level: int) -> None:
    """Fill in a level's conductances and interpolation weights from the level above it."""
    edges, weights, free = operators.edges, operators.weights, levels.free
    axis = levels.halved_axes[level - 1]
    fine_start = levels.starts[level - 1]
    start, stop = levels.starts[level], levels.starts[level + 1]
    fine_stride, stride = levels.strides[level - 1, axis], levels.strides[level, axis]

    # Along the halved axis, the two edges of a dropped node combine in series.
    for q in range(start, stop):
        if free[at(q)]:
            p = np.int64(levels.fine_places[at(q)])
            behind = _behind(p, fine_stride, fine_start, start)
            ahead = behind + fine_stride
            # Two steps behind `p` is a node of its own colour, one stride before it in storage.
            near, far = edges[axis, at(behind)], edges[axis, at(p - fine_stride)]
            weights[0, at(q)] = near / (near + far)
            edges[axis, at(_behind(q, stride, start, stop))] = near * far / (near + far)
            onward = edges[axis, at(p)]
            # On an axis with an even number of nodes, the last free one has the boundary ahead.
            if operators.inverse_diagonal[at(ahead)]:
                beyond = edges[axis, at(ahead)]
                weights[1, at(q)] = onward / (onward + beyond)
                onward *= beyond / (onward + beyond)
            edges[axis, at(q)] = onward

    # Across it, an edge takes over a share of the dropped edges on either side, in parallel. The
    # share is the mean interpolation weight of its free ends.
    for other in range(len(edges)):
        if other == axis:
            continue
        step = levels.strides[level, other]
        for q in range(start, stop):
            far_end = at(min(_behind(q, step, start, stop) + step, stop - 1))
            free_ends = np.float32(free[at(q)]) + np.float32(free[far_end])
            if free_ends:
                p = np.int64(levels.fine_places[at(q)])
                behind = _behind(p, fine_stride, fine_start, start)
                ahead = behind + fine_stride
                shared = (weights[0, at(q)] + weights[0, far_end]) * edges[other, at(behind)]
                shared += (weights[1, at(q)] + weights[1, far_end]) * edges[other, at(ahead)]
                edges[other, at(q)] = edges[other, at(p)] + shared / free_ends


@kernel
def _sort_by_colour(values: Flat, factor: float, odd_start: int, out: Flat) -> None:
    """Copy a vector into the finest level. Its last node is fixed, and may have no partner."""
    out[odd_start - 1] = 0
    for i in range(len(values) // 2):
        out[i], out[at(odd_start + i)] = factor * values[2 * i], factor * values[2 * i + 1]


@kernel
def _sort_by_node(values: Flat, factor: float, odd_start: int, out: Flat) -> None:
    """The inverse of `_sort_by_colour`."""
    out[-1] = 0
    for i in range(len(out) // 2):
        out[2 * i], out[2 * i + 1] = factor * values[i], factor * values[at(odd_start + i)]


@kernel
def _cycle(levels: Levels, operators: _Operators, load: Flat, u: Flat, scratch: Flat) -> None:
    """One V-cycle. On entry, `load` holds the finest level's right-hand side and `u` is zero."""
    starts, places = levels.starts, levels.fine_places
    weights, inverse_diagonal = operators.weights, operators.inverse_diagonal
    coarsest = len(levels.halved_axes)

    # On the way down, smooth each level and restrict its residual to the next.
    for level in range(coarsest):
        start, stop, coarse_stop = starts[level], starts[level + 1], starts[level + 2]
        stride = levels.strides[level, levels.halved_axes[level]]
        residual = load
        if levels.sweeps[level]:
            # The odd nodes are relaxed last, so they have no residual. That of the even nodes
            # follows from what one more half sweep, written to `scratch`, would change.
            halves = 2 * levels.sweeps[level]
            for half in range(halves + 1):
                _relax(levels, operators, level, half % 2, load, u, u if half < halves else scratch)
            residual, odd_start = scratch, (start + stop + 1) // 2
            for p in range(at(start), at(odd_start)):
                inverse = inverse_diagonal[p]
                residual[p] = (scratch[p] - u[p]) / inverse if inverse else 0
            for p in range(at(odd_start), at(stop)):
                residual[p] = 0
        for q in range(at(stop), at(coarse_stop)):
            load[q] = 0
            if weights[0, q]:  # It is zero at fixed nodes.
                behind = _behind(np.int64(places[q]), stride, start, stop)
                dropped = weights[0, q] * residual[at(behind)]
                dropped += weights[1, q] * residual[at(behind + stride)]
                load[q] = residual[places[q]] + dropped

    # The coarsest level has a single unknown.
    for p in range(starts[coarsest], starts[coarsest + 1]):
        u[p] = load[p] * inverse_diagonal[p]

    # On the way up, add the interpolated correction. Smoothing the colours in the opposite order
    # makes the cycle symmetric.
    for level in range(coarsest - 1, -1, -1):
        start, stop, coarse_stop = starts[level], starts[level + 1], starts[level + 2]
        stride = levels.strides[level, levels.halved_axes[level]]
        for q in range(at(stop), at(coarse_stop)):
            if weights[0, q]:
                behind, correction = _behind(np.int64(places[q]), stride, start, stop), u[q]
                u[at(behind)] += weights[0, q] * correction
                u[places[q]] += correction
                u[at(behind + stride)] += weights[1, q] * correction
        for half in range(2 * levels.sweeps[level]):
            _relax(levels, operators, level, 1 - half % 2, load, u, u)


@kernel
def _relax(
    levels: Levels, operators: _Operators, level: int, colour: int, load: Flat, u: Flat, out: Flat
) -> None:
    """Half a Gauss-Seidel sweep: solve each equation of one colour for its own node."""
    edges, inverse_diagonal = operators.edges, operators.inverse_diagonal
    start, size = levels.starts[level], levels.starts[level + 1] - levels.starts[level]
    strides = _row(levels.strides, level, operators.nodes)
    # The first and last layers along axis 0 are fixed, and skipping them keeps reads in bounds.
    first = start + colour * (size // 2 + 1) + strides[0] // 2 + 1
    # This is `_behind` with its test of the colour taken out of the loop.
    to_other_colour = size * (1 - 2 * colour)
    for p in range(first, first + size // 2 - strides[0]):
        total = load[at(p)]
        for axis in range(len(strides)):
            behind = p + (to_other_colour - strides[axis]) // 2
            ahead = behind + strides[axis]
            total += edges[axis, at(p)] * u[at(ahead)] + edges[axis, at(behind)] * u[at(behind)]
        out[at(p)] = inverse_diagonal[at(p)] * total
