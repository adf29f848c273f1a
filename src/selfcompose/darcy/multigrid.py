"""A multigrid V-cycle for conductances between axis neighbours, in any number of dimensions.

Each level halves one axis. A dropped node follows its two neighbours in proportion to its
conductances, so transfers respect jumps of any size; edges along the axis combine in series and
those across it in parallel, so every level is again conservative.

Arrays are flat, the rim of fixed nodes included. All strides are odd, which makes the parity of a
flat index the colour of red-black Gauss-Seidel. A level is stored by colour, its even nodes first,
so that a sweep over one colour reads runs of neighbours and is vectorised.
"""

from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike, NDArray

from selfcompose.core.compiled import kernel

Shape = tuple[int, ...]
Flat = NDArray[Any]

_SWEEPS = 2

at = np.uint64
"""An index without a sign spares the check for counting from the end."""


def stored_shape(nodes: Shape) -> Shape:
    return (nodes[0], *(count | 1 for count in nodes[1:]))


def strides_of(nodes: Shape) -> Shape:
    return tuple(prod(stored_shape(nodes)[axis + 1 :]) for axis in range(len(nodes)))


@lru_cache(maxsize=64)
def free_nodes(nodes: Shape) -> NDArray[np.bool_]:
    free = np.zeros(stored_shape(nodes), bool)
    free[tuple(slice(1, count - 1) for count in nodes)] = True
    return free.ravel()


class _Plan(NamedTuple):
    """What follows from the grid alone. Levels lie one after another in each flat array."""

    starts: Flat
    """Every level has an odd length."""
    strides: Flat
    """By (level, axis)."""
    axes: Flat
    """The one that each level halves for the next."""
    sweeps: Flat
    """None on the first coarse levels, which are large and have some axis still unhalved."""
    free: Flat
    places: Flat
    """Of each node on the level above it."""


class _Operator(NamedTuple):
    edges: Flat
    """The conductances, by (axis, node)."""
    inverse: Flat
    """Of the diagonal, or 0 where a node is fixed."""
    weights: Flat
    """How far the dropped nodes before and after a coarse node follow it."""
    nodes: Shape
    """Its length makes the number of axes known when compiling."""


class Hierarchy:
    """Set-up and cycle are one compiled call each, so that threads do not queue for Python."""

    def __init__(self, conductances: Flat, nodes: Shape, scale: float, dtype: DTypeLike) -> None:
        """Of the operator `conductances / scale`."""
        strengths = conductances[:, ::17].mean(axis=1, dtype=float) / scale + 1e-30
        counts, halved = list(nodes), []
        while axes := [axis for axis, count in enumerate(counts) if count > 3]:
            halved.append(max(axes, key=strengths.__getitem__))
            strengths[halved[-1]] /= 4
            counts[halved[-1]] = counts[halved[-1]] // 2 + 1
        self.plan = plan = _plan(nodes, tuple(halved))
        edges, weights = (np.zeros((n, len(plan.free)), dtype) for n in (len(nodes), 2))
        for colour, start in enumerate((0, plan.starts[1] // 2 + 1)):
            values = conductances[:, colour::2]
            np.divide(values, scale, edges[:, start : start + values.shape[1]], casting="same_kind")
        self.operator = _Operator(edges, np.zeros_like(weights[0]), weights, nodes)
        _set_up(self.plan, self.operator)

    def cycle(self, load: Flat, factor: float, out: Flat) -> None:
        """An approximate solution for `factor * load`, by a symmetric and positive definite map."""
        inverse = self.operator.inverse
        work = np.empty_like(inverse), np.zeros_like(inverse), np.empty_like(inverse)
        _cycle(self.plan, self.operator, load, factor, out, *work)


@lru_cache(maxsize=16)
def _plan(nodes: Shape, halved: Shape) -> _Plan:
    grids, starts = [nodes], [0, len(free_nodes(nodes)) | 1]
    places = [np.zeros(starts[1], np.uint32)]
    for axis in halved:
        kept, coarse = _coarser(grids[-1], axis)
        size = starts[-1] - starts[-2]
        places.append(_by_colour(starts[-2] + (kept + kept % 2 * size) // 2))
        grids.append(coarse)
        starts.append(starts[-1] + len(places[-1]))
    return _Plan(
        np.array(starts),
        np.array([strides_of(grid) for grid in grids]),
        np.array(halved, int),
        np.array([0 if 0 < depth < len(nodes) else _SWEEPS for depth in range(len(halved))], int),
        np.concatenate([_by_colour(free_nodes(grid)) for grid in grids]),
        np.concatenate(places),
    )


def _by_colour(values: Flat) -> Flat:
    return np.concatenate([values[::2], values[:1][: 1 - len(values) % 2], values[1::2]])


def _coarser(nodes: Shape, axis: int) -> tuple[Flat, Shape]:
    """Keeps the even nodes of an axis, and its last."""
    coarse = tuple(count // 2 + 1 if i == axis else count for i, count in enumerate(nodes))
    offsets = [
        np.minimum(np.arange(size) * (1 + (i == axis)), nodes[i] - 1) * stride
        for i, (size, stride) in enumerate(
            zip(stored_shape(coarse), strides_of(nodes), strict=True)
        )
    ]
    return reduce(np.add.outer, [offset.astype(np.uint32) for offset in offsets]).ravel(), coarse


def _row(table: Any, row: int, like: Any) -> Any:
    """As a tuple. Loops over one are unrolled, which those over an array are not."""
    return tuple(table[row])


@overload(_row, strict=False)
def _compile_row(table: Any, row: int, like: Any) -> Any:
    if len(like) == 2:
        return lambda table, row, like: (table[row, 0], table[row, 1])
    return lambda table, row, like: (table[row, 0], table[row, 1], table[row, 2])


@kernel
def _behind(p: Any, stride: int, start: int, stop: int) -> int:
    """The neighbour one step back, on the level between these ends. That ahead is `stride` on."""
    size = stop - start
    return p + (((size if 2 * p < start + stop else -size) - stride) >> 1)


@kernel
def _set_up(plan: Any, operator: Any) -> None:
    c, inverse, free = operator.edges, operator.inverse, plan.free
    for depth in range(len(plan.strides)):
        start, stop = plan.starts[depth], plan.starts[depth + 1]
        strides = _row(plan.strides, depth, operator.nodes)
        if depth:
            _coarsen(plan, operator, depth)
        for p in range(start, stop):
            if free[at(p)]:
                total = 0.0
                for axis in range(len(strides)):
                    total += c[axis, at(p)] + c[axis, at(_behind(p, strides[axis], start, stop))]
                inverse[at(p)] = 1 / total


@kernel
def _coarsen(plan: Any, operator: Any, depth: int) -> None:
    """Fills a level's conductances and weights from the level above."""
    c, weights, free, axis = operator.edges, operator.weights, plan.free, plan.axes[depth - 1]
    above, start, stop = plan.starts[depth - 1], plan.starts[depth], plan.starts[depth + 1]
    s, own = plan.strides[depth - 1, axis], plan.strides[depth, axis]
    for q in range(start, stop):
        if free[at(q)]:
            p = np.int64(plan.places[at(q)])
            back = _behind(p, s, above, start)
            far, near, onward = c[axis, at(p - s)], c[axis, at(back)], c[axis, at(p)]
            weights[0, at(q)] = near / (near + far)
            c[axis, at(_behind(q, own, start, stop))] = near * far / (near + far)
            if operator.inverse[at(back + s)]:
                beyond = c[axis, at(back + s)]
                weights[1, at(q)] = onward / (onward + beyond)
                onward *= beyond / (onward + beyond)
            c[axis, at(q)] = onward
    for other in range(len(c)):
        step = plan.strides[depth, other]
        for q in range(start, stop if other != axis else start):
            r = at(min(_behind(q, step, start, stop) + step, stop - 1))
            ends = np.float32(free[at(q)]) + np.float32(free[r])
            if ends:
                p = np.int64(plan.places[at(q)])
                back = _behind(p, s, above, start)
                before = (weights[0, at(q)] + weights[0, r]) * c[other, at(back)]
                after = (weights[1, at(q)] + weights[1, r]) * c[other, at(back + s)]
                c[other, at(q)] = c[other, at(p)] + (before + after) / ends


@kernel
def _cycle(
    plan: Any, operator: Any, given: Any, factor: float, out: Any, load: Any, u: Any, spare: Any
) -> None:
    """The last three arrays are room to work in, with `u` at zero."""
    starts, places, weights, inverse = plan.starts, plan.places, operator.weights, operator.inverse
    odd, coarsest = starts[1] // 2 + 1, len(plan.axes)
    load[odd - 1] = 0
    for i in range(len(given) // 2):
        load[i], load[at(odd + i)] = factor * given[2 * i], factor * given[2 * i + 1]
    for depth in range(coarsest):
        start, stop, end = starts[depth], starts[depth + 1], starts[depth + 2]
        residual, s = load, plan.strides[depth, plan.axes[depth]]
        if plan.sweeps[depth]:
            # After the sweeps the odd nodes have no residual, and the even ones' is what one
            # more would change.
            residual, last = spare, 2 * plan.sweeps[depth]
            for half in range(last + 1):
                _relax(plan, operator, depth, half % 2, load, u, u if half < last else spare)
            for p in range(at(start), at((start + stop + 1) // 2)):
                spare[p] = (spare[p] - u[p]) / inverse[p] if inverse[p] else 0
            for p in range(at((start + stop + 1) // 2), at(stop)):
                spare[p] = 0
        for q in range(at(stop), at(end)):
            load[q] = 0
            if weights[0, q]:
                back = _behind(np.int64(places[q]), s, start, stop)
                sides = weights[0, q] * residual[at(back)] + weights[1, q] * residual[at(back + s)]
                load[q] = residual[places[q]] + sides
    for p in range(starts[coarsest], starts[coarsest + 1]):
        u[p] = load[p] * inverse[p]
    for depth in range(coarsest - 1, -1, -1):
        start, stop, end = starts[depth], starts[depth + 1], starts[depth + 2]
        s = plan.strides[depth, plan.axes[depth]]
        for q in range(at(stop), at(end)):
            if weights[0, q]:
                back, value = _behind(np.int64(places[q]), s, start, stop), u[q]
                u[at(back)] += weights[0, q] * value
                u[places[q]] += value
                u[at(back + s)] += weights[1, q] * value
        for half in range(2 * plan.sweeps[depth]):
            _relax(plan, operator, depth, 1 - half % 2, load, u, u)
    out[-1] = 0
    for i in range(len(out) // 2):
        out[2 * i], out[2 * i + 1] = u[i], u[at(odd + i)]


@kernel
def _relax(plan: Any, operator: Any, depth: int, colour: int, load: Any, u: Any, out: Any) -> None:
    c, inverse, start = operator.edges, operator.inverse, plan.starts[depth]
    size, strides = plan.starts[depth + 1] - start, _row(plan.strides, depth, operator.nodes)
    first = start + colour * (size // 2 + 1) + strides[0] // 2 + 1
    other = size * (1 - 2 * colour)
    for p in range(first, first + size // 2 - strides[0]):
        total = load[at(p)]
        for axis in range(len(strides)):
            back = p + (other - strides[axis]) // 2
            total += c[axis, at(p)] * u[at(back + strides[axis])] + c[axis, at(back)] * u[at(back)]
        out[at(p)] = inverse[at(p)] * total
