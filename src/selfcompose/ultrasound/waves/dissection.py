"""Nested dissection of a plane grid, as batched dense algebra.

Boxes of cells are merged in pairs, and the nodes inside each are eliminated. All boxes of a level
have one shape, so a level is a few batched products, and many loads share each pass over memory.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from selfcompose.ultrasound.waves.green import Box

_LEAF_SIDES = (3, 4, 5, 7)
_THREADED_LU = 40
_DAMPING = 1e-3


def dissectable(cells: int) -> int:
    """The first count from `cells` on that halves down to one leaf or to three."""
    sides = (*_LEAF_SIDES, *(3 * side for side in _LEAF_SIDES))
    return min(side << max(1, (-(-cells // side) - 1).bit_length()) for side in sides)


class _Level(NamedTuple):
    """A box's front lists the nodes that it eliminates, then those on its rim."""

    inner: int
    rows: slice
    """Of the inner nodes of all boxes, in the order of elimination."""
    rim: Tensor
    """The rows of each box's rim; one past the last for the grid's rim."""
    places: Tensor
    """Where the nodes of each part (a cell or a smaller box) lie in the front, by (part, node)."""
    first: Tensor
    second: Tensor
    """Where the front's nodes lie among the parts' nodes; the leading ones lie in two parts."""


class _Plan(NamedTuple):
    levels: list[_Level]
    cells: Tensor
    """The numbers of each leaf's cells."""
    loads: Tensor
    """For each row, the number of its node in the loaded block, or one past the last."""
    around: Tensor
    """The rows of the nine nodes around each of that block's."""


class _Factor(NamedTuple):
    """A level's share of L and U, with the triangular blocks inverted.

    Some boxes are near resonance. With one inverse in place of these two, single precision
    would lose twice as many digits there.
    """

    lower: Tensor
    outwards: Tensor
    inwards: Tensor
    upper: Tensor


class Dissection:
    """Factorises the sum of cell matrices, with zero on the grid's rim."""

    def __init__(self, matrices: Tensor, loaded: Box) -> None:
        """`matrices` is shaped (*cells, corner, corner), with `dissectable` sides."""
        self.plan = _plan(tuple(matrices.shape[:2]), loaded, matrices.device)
        self.factors = []
        parts = matrices.flatten(0, 1).index_select(0, self.plan.cells)
        for level in self.plan.levels:
            inner, size = level.inner, len(level.first)
            entries = (level.places[:, :, None] * size + level.places[:, None, :]).view(1, -1)
            parts = parts.reshape(-1, entries.shape[1])
            front = parts.new_zeros(len(parts), size**2)
            front = front.scatter_add_(1, entries.expand_as(parts), parts).view(-1, size, size)
            lower, upper = _inverse_factors(front[:, :inner, :inner])
            factor = _Factor(
                lower, front[:, inner:, :inner] @ upper, lower @ front[:, :inner, inner:], upper
            )
            self.factors.append(factor)
            parts = front[:, inner:, inner:].baddbmm(factor.outwards, factor.inwards, alpha=-1)

    def solve(self, loads: Tensor, taps: Tensor) -> Tensor:
        """The solutions on the loaded block, smoothed by nine taps. Both are by (load, *block)."""
        count, stages = len(loads), list(zip(self.plan.levels, self.factors, strict=True))
        values = loads.new_empty(len(self.plan.around) + 1, count)
        values[:-1], values[-1] = loads.flatten(1).T, 0
        values = values.index_select(0, self.plan.loads)
        halfway, passed = [], None
        for level, factor in stages:
            inner, inside = level.inner, values[level.rows].view(len(factor.lower), -1, count)
            if passed is None:
                halfway.append(factor.lower @ inside)
                passed = factor.outwards @ halfway[-1]
                continue
            parts = passed.view(len(inside), -1, count)
            shared = parts.index_select(1, level.second)
            inside = inside - shared[:, :inner] - parts.index_select(1, level.first[:inner])
            halfway.append(factor.lower @ inside)
            passed = parts.index_select(1, level.first[inner:]).baddbmm_(
                factor.outwards, halfway[-1]
            )
            passed[:, : len(level.second) - inner] += shared[:, inner:]
        for level, factor in reversed(stages):
            rim = values.index_select(0, level.rim).view(len(factor.upper), -1, count)
            inside = factor.upper @ halfway.pop().baddbmm_(factor.inwards, rim, alpha=-1)
            values[level.rows] = inside.flatten(0, 1)
        # One pass puts the rows back in order and smooths them.
        pairs = functional.embedding_bag(
            self.plan.around,
            torch.view_as_real(values).flatten(1),
            mode="sum",
            per_sample_weights=taps,
        )
        return torch.view_as_complex(pairs.view(-1, count, 2)).T.contiguous().view_as(loads)


def _inverse_factors(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """Among thousands of boxes, one may resonate so sharply that no digit of the solve survives.

    Those few get a little damping, on the nodes that they eliminate.
    """
    identity = torch.eye(blocks.shape[1], dtype=blocks.dtype, device=blocks.device)

    def invert(blocks: Tensor) -> tuple[Tensor, Tensor]:
        order, lower, upper = _lu(blocks)
        return (
            torch.linalg.solve_triangular(lower, order.mT, upper=False, unitriangular=True),
            torch.linalg.solve_triangular(upper, identity, upper=True),
        )

    lower, upper = invert(blocks)
    resonant = ~(torch.view_as_real(upper).abs().amax(dim=(1, 2, 3)) < 1 / _DAMPING)
    if resonant.any():
        lower[resonant], upper[resonant] = invert(blocks[resonant] - 1j * _DAMPING * identity)
    return lower, upper


def _lu(blocks: Tensor) -> Sequence[Tensor]:
    if blocks.shape[1] < _THREADED_LU or blocks.is_cuda:
        return torch.linalg.lu(blocks)
    # After torch.set_num_threads, MKL returns wrong pivots for a batch of larger matrices.
    return [torch.stack(parts) for parts in zip(*map(torch.linalg.lu, blocks), strict=True)]


@lru_cache(maxsize=8)
def _plan(cells: tuple[int, ...], loaded: Box, device: torch.device) -> _Plan:
    """A node is its row-major number in the grid, so that shifting it is a sum."""
    box, strides = list(cells), (cells[1] + 1, 1)
    splits, origins = [], [np.zeros(1, int)]
    while splittable := [axis for axis in (0, 1) if box[axis] not in _LEAF_SIDES]:
        axis, whole = max(splittable, key=box.__getitem__), tuple(box)
        count = 2 + box[axis] % 2
        box[axis] //= count
        splits.append((whole, np.arange(count) * box[axis] * strides[axis]))
        origins.append(np.add.outer(origins[-1], splits[-1][1]).ravel())
    leaf = _lattice(tuple(map(range, box)), strides[0])
    part, fronts = _lattice((range(2), range(2)), strides[0]), []
    for shape, shifts in [(tuple(box), leaf), *reversed(splits)]:
        fronts.append(_front(np.add.outer(shifts, part), shape, strides[0]))
        part = fronts[-1][1]
    origins.reverse()
    eliminated = [
        np.add.outer(o, front[0]).ravel() for o, front in zip(origins, fronts, strict=True)
    ]
    ends = np.cumsum([len(nodes) for nodes in eliminated]).tolist()
    rows = np.full((cells[0] + 1) * strides[0], ends[-1])
    rows[np.concatenate(eliminated)] = np.arange(ends[-1])
    tensor = partial(torch.tensor, device=device)
    levels = [
        _Level(len(inner), slice(*span), *map(tensor, (rows[np.add.outer(o, rim).ravel()], *maps)))
        for o, span, (inner, rim, *maps) in zip(origins, pairwise([0, *ends]), fronts, strict=True)
    ]
    corners = np.add.outer(origins[0], leaf).ravel()
    block = _lattice(loaded, strides[0])
    loads = np.full(ends[-1] + 1, len(block))
    loads[rows[block]] = np.arange(len(block))
    around = rows[np.add.outer(block, _lattice((range(-1, 2),) * 2, strides[0]))]
    return _Plan(levels, *map(tensor, (corners - corners // strides[0], loads, around)))


def _front(parts: NDArray[Any], shape: tuple[int, ...], stride: int) -> tuple[NDArray[Any], ...]:
    """The inner nodes and the rim of a box made of `parts`, then the three maps of `_Level`."""
    nodes, first, places, counts = np.unique(parts.ravel(), True, True, True)
    last = parts.size - 1 - np.unique(parts.ravel()[::-1], True)[1]
    on_rim = np.isin(nodes // stride, (0, shape[0])) | np.isin(nodes % stride, (0, shape[1]))
    order = np.lexsort((counts == 1, on_rim))
    inner, rim = np.split(nodes[order], [np.count_nonzero(~on_rim)])
    second = last[order][: np.count_nonzero(counts > 1)]
    return inner, rim, np.argsort(order)[places].reshape(parts.shape), first[order], second


def _lattice(box: Box, stride: int) -> NDArray[Any]:
    return np.add.outer(np.array(box[0]) * stride, box[1]).ravel()
