"""A multigrid V-cycle for conductances between axis neighbours, in any number of dimensions.

Each level halves one axis. A dropped node follows its two neighbours in proportion to its
conductances, so transfers respect jumps of any size; edges along the axis combine in series and
those across it in parallel, so every level is again conservative.

Arrays are flat, the rim of fixed nodes included. All strides are odd, which makes the parity of a
flat index the colour of red-black Gauss-Seidel.
"""

from functools import lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import DTypeLike, NDArray

Shape = tuple[int, ...]
Flat = NDArray[Any]

kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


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
    strides: Flat
    """By (level, axis)."""
    axes: Flat
    """The one that each level halves for the next."""
    free: Flat
    places: Flat
    """Of each node on the level above it."""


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
        plan, self.dtype = _plan(nodes, tuple(halved)), dtype
        edges, inverse, weights = (np.zeros(n * len(plan.free), dtype) for n in (len(nodes), 1, 2))
        np.divide(conductances.ravel(), scale, out=edges[: conductances.size], casting="same_kind")
        # The last is there for its length, which makes the number of axes known when compiling.
        self.parts = (*plan, edges, inverse, weights, nodes)
        _set_up(self.parts)

    def cycle(self, load: Flat) -> Flat:
        """An approximate solution, by a symmetric and positive definite map of the load."""
        return _cycle(self.parts, load)


@lru_cache(maxsize=16)
def _plan(nodes: Shape, halved: Shape) -> _Plan:
    grids, places = [nodes], [np.zeros(len(free_nodes(nodes)), np.uint32)]
    for axis in halved:
        kept, coarse = _coarser(grids[-1], axis)
        grids.append(coarse)
        places.append(kept)
    return _Plan(
        np.cumsum([0, *map(len, places)]),
        np.array([strides_of(grid) for grid in grids], np.uint64),
        np.array(halved, int),
        np.concatenate([free_nodes(grid) for grid in grids]),
        np.concatenate(places),
    )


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


def _as_tuple(row: Any, like: Any) -> Any:
    """Loops over a tuple are unrolled, which those over an array are not."""
    return tuple(row)


@overload(_as_tuple, strict=False)
def _compile_as_tuple(row: Any, like: Any) -> Any:
    if len(like) == 2:
        return lambda row, like: (row[0], row[1])
    return lambda row, like: (row[0], row[1], row[2])


@kernel
def _level(parts: Any, depth: int) -> Any:
    """The conductances by (axis, node), the diagonal's inverse or 0 if fixed, and the strides."""
    starts, strides, _, _, _, edges, inverse, _, nodes = parts
    start, stop, dims = starts[depth], starts[depth + 1], len(nodes)
    conductances = edges[dims * start : dims * stop].reshape(dims, -1)
    return conductances, inverse[start:stop], _as_tuple(strides[depth], nodes)


@kernel
def _transfer(parts: Any, depth: int) -> Any:
    """To the next level: its nodes' places, how far those dropped follow them, and the stride."""
    starts, strides, axes, _, places, _, _, weights, _ = parts
    start, stop = starts[depth + 1], starts[depth + 2]
    sides = weights[2 * start : 2 * stop].reshape(2, -1)
    return places[start:stop], sides, strides[depth, axes[depth]]


@kernel
def _set_up(parts: Any) -> None:
    starts, _, axes, free = parts[:4]
    for depth in range(len(axes) + 1):
        c, inverse, strides = _level(parts, depth)
        mask = free[starts[depth] : starts[depth + 1]]
        if depth:
            places, weights, _ = _transfer(parts, depth - 1)
            above, held, steps = _level(parts, depth - 1)
            _coarsen(above, held, steps, axes[depth - 1], places, mask, strides, weights, c)
        _invert_diagonal(c, mask, strides, inverse)


@kernel
def _cycle(parts: Any, load: Any) -> Any:
    levels, dims = len(parts[2]), len(parts[-1])
    loads, solutions = [load], []
    for depth in range(levels):
        c, inverse, strides = _level(parts, depth)
        residual = load = loads[depth]
        u = load * inverse if _sweeps(depth, dims) else np.zeros_like(load)
        for half in range(1, 2 * _sweeps(depth, dims)):
            _relax(c, inverse, strides, load, u, half % 2)
        if _sweeps(depth, dims):
            residual = _residual(c, inverse, strides, load, u)
        solutions.append(u)
        places, weights, stride = _transfer(parts, depth)
        loads.append(_restrict(places, weights, stride, residual))
    coarse = loads[levels] * _level(parts, levels)[1]
    for depth in range(levels - 1, -1, -1):
        c, inverse, strides = _level(parts, depth)
        places, weights, stride = _transfer(parts, depth)
        _prolong(places, weights, stride, coarse, solutions[depth])
        coarse = solutions[depth]
        for half in range(1, 2 * _sweeps(depth, dims) + 1):
            _relax(c, inverse, strides, loads[depth], coarse, half % 2)
    return coarse


@kernel
def _sweeps(depth: int, dims: int) -> int:
    """Between two relaxed levels every axis is halved once, as a rule. Coarse ones are cheap."""
    return 0 if depth % dims else 2 if depth else 1


@kernel
def _invert_diagonal(c: Any, free: Any, strides: Any, inverse: Any) -> None:
    for p in range(strides[0], np.uint64(len(free))):
        total = 0.0
        for axis in range(len(strides)):
            total += c[axis, p] + c[axis, p - strides[axis]]
        inverse[p] = 1 / total if free[p] else 0


@kernel
def _coarsen(
    c: Any,
    inverse: Any,
    strides: Any,
    axis: int,
    places: Any,
    free: Any,
    steps: Any,
    weights: Any,
    out: Any,
) -> None:
    s, along = strides[axis], c[axis]
    for q in range(np.uint64(len(places))):
        if free[q]:
            p = places[q]
            weights[0, q] = along[p - s] / (along[p - s] + along[p - s - s])
            out[axis, q - steps[axis]] = weights[0, q] * along[p - s - s]
            out[axis, q] = along[p]
            if inverse[p + s]:
                weights[1, q] = along[p] / (along[p] + along[p + s])
                out[axis, q] = weights[1, q] * along[p + s]
    for other in range(len(strides)):
        across, step = c[other], steps[other]
        for q in range(np.uint64(len(places)) - step):
            ends = np.float32(free[q]) + np.float32(free[q + step])
            if other != axis and ends:
                p = places[q]
                before = (weights[0, q] + weights[0, q + step]) * across[p - s]
                after = (weights[1, q] + weights[1, q + step]) * across[p + s]
                out[other, q] = across[p] + (before + after) / ends


@numba.njit(inline="always")
def _inflow(c: Any, strides: Any, load: Any, u: Any, p: Any) -> Any:
    total = load[p]
    for axis in range(len(strides)):
        s = strides[axis]
        total += c[axis, p] * u[p + s] + c[axis, p - s] * u[p - s]
    return total


@kernel
def _relax(c: Any, inverse: Any, strides: Any, load: Any, u: Any, colour: int) -> None:
    first = strides[0] + np.uint64(1 - colour)
    for i in range((np.uint64(len(u) + 1) - strides[0] - first) >> np.uint64(1)):
        p = first + i + i
        u[p] = inverse[p] * _inflow(c, strides, load, u, p)


@kernel
def _residual(c: Any, inverse: Any, strides: Any, load: Any, u: Any) -> Any:
    """After relaxing the odd nodes, whose residual is then zero."""
    residual, first = np.zeros_like(u), strides[0] + np.uint64(1)
    for i in range((np.uint64(len(u) + 1) - strides[0] - first) >> np.uint64(1)):
        p = first + i + i
        if inverse[p]:
            residual[p] = _inflow(c, strides, load, u, p) - u[p] / inverse[p]
    return residual


@kernel
def _restrict(places: Any, weights: Any, s: Any, fine: Any) -> Any:
    coarse = np.zeros_like(weights[0])
    for q in range(len(places)):
        if weights[0, q]:
            p = places[q]
            coarse[q] = fine[p] + weights[0, q] * fine[p - s] + weights[1, q] * fine[p + s]
    return coarse


@kernel
def _prolong(places: Any, weights: Any, s: Any, coarse: Any, fine: Any) -> None:
    for q in range(len(places)):
        if weights[0, q]:
            p = places[q]
            fine[p - s] += weights[0, q] * coarse[q]
            fine[p] += coarse[q]
            fine[p + s] += weights[1, q] * coarse[q]
