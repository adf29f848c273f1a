"""A multigrid V-cycle for conductances between axis neighbours, in any number of dimensions.

Each level halves one axis. A dropped node follows its two neighbours in proportion to its
conductances, so transfers respect jumps of any size; edges along the axis combine in series and
those across it in parallel, so every level is again conservative.

Arrays are flat, the rim of fixed nodes included. All strides are odd, which makes the parity of a
flat index the colour of red-black Gauss-Seidel.
"""

from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Flat = NDArray[Any]

kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


def stored_shape(nodes: Shape) -> Shape:
    return (nodes[0], *(count | 1 for count in nodes[1:]))


def strides_of(nodes: Shape) -> Shape:
    return tuple(int(np.prod(stored_shape(nodes)[axis + 1 :])) for axis in range(len(nodes)))


@lru_cache(maxsize=64)
def free_nodes(nodes: Shape) -> NDArray[np.bool_]:
    free = np.zeros(stored_shape(nodes), bool)
    free[tuple(slice(1, count - 1) for count in nodes)] = True
    return free.ravel()


class _Level(NamedTuple):
    conductances: Flat
    """By (axis, node), of the edge to the next node."""
    inverse: Flat
    """Of the diagonal, and zero at fixed nodes."""
    strides: tuple[np.uint64, ...]


class _Transfer(NamedTuple):
    places: Flat
    """Of each coarse node on the finer level."""
    weights: Flat
    """By (side, coarse node): how far the dropped neighbours follow it."""
    stride: np.uint64


class Hierarchy:
    def __init__(self, conductances: Flat, nodes: Shape) -> None:
        self.levels, self.transfers = [_level(conductances, nodes)], []
        strengths = conductances[:, ::17].mean(axis=1, dtype=float) + 1e-30
        while axes := [axis for axis, count in enumerate(nodes) if count > 3]:
            axis = max(axes, key=strengths.__getitem__)
            strengths[axis] /= 4
            fine, (places, nodes) = self.levels[-1], _coarser(nodes, axis)
            weights = np.zeros((2, len(places)), conductances.dtype)
            conductances = np.zeros((len(nodes), len(places)), conductances.dtype)
            strides = tuple(map(np.uint64, strides_of(nodes)))
            _coarsen(*fine, axis, places, free_nodes(nodes), strides, weights, conductances)
            self.levels.append(_level(conductances, nodes))
            self.transfers.append(_Transfer(places, weights, fine.strides[axis]))

    def cycle(self, load: Flat, depth: int = 0) -> Flat:
        """An approximate solution, by a symmetric and positive definite map of the load."""
        level = self.levels[depth]
        if depth == len(self.transfers):
            return load * level.inverse
        if depth % len(level.strides):
            # Between two relaxed levels every axis is halved once, as a rule.
            u, residual, sweeps = np.zeros_like(load), load, 0
        else:
            # Coarse levels are cheap, and get a second sweep.
            u, sweeps = load * level.inverse, 2 if depth else 1
            for colour in (1, 0, 1)[: 2 * sweeps - 1]:
                _relax(*level, load, u, colour)
            residual = _residual(*level, load, u)
        coarse = self.cycle(_restrict(*self.transfers[depth], residual), depth + 1)
        _prolong(*self.transfers[depth], coarse, u)
        for colour in (1, 0) * sweeps:
            _relax(*level, load, u, colour)
        return u


def _level(conductances: Flat, nodes: Shape) -> _Level:
    strides = tuple(map(np.uint64, strides_of(nodes)))
    return _Level(
        conductances, _inverse_diagonal(conductances, free_nodes(nodes), strides), strides
    )


@lru_cache(maxsize=64)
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


@kernel
def _inverse_diagonal(c: Any, free: Any, strides: Any) -> Any:
    inverse = np.zeros_like(c[0])
    for p in range(strides[0], np.uint64(len(free))):
        total = 0.0
        for axis in range(len(strides)):
            total += c[axis, p] + c[axis, p - strides[axis]]
        inverse[p] = 1 / total if free[p] else 0
    return inverse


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
