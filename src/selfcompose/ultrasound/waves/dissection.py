"""A direct solver for a 2D grid, by nested dissection (George, 1973), as batched dense algebra.

The grid is cut in two, and the halves again, down to small boxes called leaves. Going back up, each
box eliminates the nodes inside it, and hands its parent a dense matrix on its rim. That is the
multifrontal method (Duff and Reid, 1983), in which a box's matrix is called its front.

All boxes of one level have the same shape. So a level is a few batched matrix products, and many
right-hand sides, here called loads, share each pass over memory.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import pairwise
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from selfcompose.ultrasound.waves.green import Box, next_doubling

_LEAF_SIDES = (3, 4, 5, 7)
"""In cells. With several to choose from, a grid needs little padding to halve down to one."""
_THREADED_LU = 40
"""The size from which matrices are factorised one by one; `_lu` says why. It was found by trial."""
_DAMPING = 1e-3
"""The absorption given to a box whose inverse exceeds 1 over this. It was set by trial."""
_FIRST_CALL = Lock()


def dissectable(cells: int) -> int:
    """The first count from `cells` on that halves down to one leaf or to three."""
    return next_doubling(cells, [count * side for side in _LEAF_SIDES for count in (1, 3)], 1)


class _Level(NamedTuple):
    """A box's front lists the nodes that it eliminates, then those on its rim."""

    inner: int
    """The number of nodes that each box eliminates."""
    rows: slice
    """Of the inner nodes of all boxes, in the order of elimination."""
    rim: Tensor
    """The rows of each box's rim; one past the last for the grid's rim."""
    places: Tensor
    """Where the nodes of each part (a cell or a smaller box) lie in the front, by (part, node)."""
    first: Tensor
    """Where each of the front's nodes lies among the nodes of all its parts."""
    second: Tensor
    """The other such place of the leading nodes, which lie between two parts."""


class _Plan(NamedTuple):
    """The index arrays for a grid, whatever the medium. A row is a node's turn to be eliminated."""

    levels: list[_Level]
    """From the leaves to the whole grid."""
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
    """The inverse of L on the inner nodes, with the pivoting."""
    outwards: Tensor
    """L from the inner nodes to the rim."""
    inwards: Tensor
    """U from the rim to the inner nodes."""
    upper: Tensor
    """The inverse of U on the inner nodes."""


class Dissection:
    """The LU factors of a sum of cell matrices, for a solution that is zero on the grid's rim.

    Args:
        matrices: Shaped (*cells, corner, corner), with `dissectable` sides.
        loaded: The block of nodes on which loads are given and solutions are wanted.
    """

    def __init__(self, matrices: Tensor, loaded: Box) -> None:
        with _FIRST_CALL:
            _load_linear_algebra(matrices.device)
        self.plan = _plan(tuple(matrices.shape[:2]), loaded, matrices.device)
        self.factors = []
        parts = matrices.flatten(0, 1).index_select(0, self.plan.cells)
        for level in self.plan.levels:
            # Each front is the sum of the matrices of its parts.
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
            # The Schur complement on the rim is a part of the next level.
            parts = front[:, inner:, inner:].baddbmm(factor.outwards, factor.inwards, alpha=-1)

    def solve(self, loads: Tensor, taps: Tensor) -> Tensor:
        """The solutions on the loaded block, each then filtered by a nine-point stencil.

        Loads and solutions are shaped (load, *block), and `taps` is shaped (node, 9).
        """
        count, stages = len(loads), list(zip(self.plan.levels, self.factors, strict=True))
        # The extra row of zeros stands for unloaded nodes, and later for the grid's rim.
        values = loads.new_empty(len(self.plan.around) + 1, count)
        values[:-1], values[-1] = loads.flatten(1).T, 0
        values = values.index_select(0, self.plan.loads)
        # Forward substitution. `passed` is what each box takes off the loads on its rim.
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
        # Back substitution, from the whole grid down to the leaves.
        for level, factor in reversed(stages):
            rim = values.index_select(0, level.rim).view(len(factor.upper), -1, count)
            inside = factor.upper @ halfway.pop().baddbmm_(factor.inwards, rim, alpha=-1)
            values[level.rows] = inside.flatten(0, 1)
        # An embedding bag is a weighted sum of chosen rows. So one pass over memory both puts the
        # rows back in the grid's order and applies the taps.
        pairs = functional.embedding_bag(
            self.plan.around,
            torch.view_as_real(values).flatten(1),
            mode="sum",
            per_sample_weights=taps,
        )
        return torch.view_as_complex(pairs.view(-1, count, 2)).T.contiguous().view_as(loads)


@cache
def _load_linear_algebra(device: torch.device) -> None:
    """Torch loads CUDA's linear algebra on first use, which fails if two threads do it at once."""
    torch.linalg.lu(torch.ones(1, 1, device=device))


def _inverse_factors(blocks: Tensor) -> tuple[Tensor, Tensor]:
    """The inverses of each block's L and U.

    Among thousands of boxes, one may resonate so sharply that no digit of the solve survives.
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
    """A node is named by its row-major number in the grid, so that moving a box is an addition."""
    # Cut the longer side in two or three, until the boxes are leaves. Each cut records the shape
    # that it divides, the shifts to its parts, and the first node of every new box.
    box, strides = list(cells), (cells[1] + 1, 1)
    splits, origins = [], [np.zeros(1, int)]
    while splittable := [axis for axis in (0, 1) if box[axis] not in _LEAF_SIDES]:
        axis, whole = max(splittable, key=box.__getitem__), tuple(box)
        count = 2 + box[axis] % 2
        box[axis] //= count
        splits.append((whole, np.arange(count) * box[axis] * strides[axis]))
        origins.append(np.add.outer(origins[-1], splits[-1][1]).ravel())

    # Lay out one front for each level, from a leaf upwards. It serves all boxes of that level.
    leaf = _lattice(tuple(map(range, box)), strides[0])
    part, fronts = _lattice((range(2), range(2)), strides[0]), []
    for shape, shifts in [(tuple(box), leaf), *reversed(splits)]:
        fronts.append(_front(np.add.outer(shifts, part), shape, strides[0]))
        part = fronts[-1][1]
    origins.reverse()

    # Number the nodes in the order of their elimination.
    eliminated = [
        np.add.outer(o, front[0]).ravel() for o, front in zip(origins, fronts, strict=True)
    ]
    ends = np.cumsum([len(nodes) for nodes in eliminated]).tolist()
    rows = np.full((cells[0] + 1) * strides[0], ends[-1])
    rows[np.concatenate(eliminated)] = np.arange(ends[-1])
    tensor = partial(torch.tensor, device=device)
    levels = []
    for origin, span, (inner, rim, *maps) in zip(
        origins, pairwise([0, *ends]), fronts, strict=True
    ):
        rims = rows[np.add.outer(origin, rim).ravel()]
        levels.append(_Level(len(inner), slice(*span), tensor(rims), *map(tensor, maps)))

    # A line of the grid has one more node than cells, which gives a cell's number from its corner.
    corners = np.add.outer(origins[0], leaf).ravel()
    leaf_cells = corners - corners // strides[0]
    block = _lattice(loaded, strides[0])
    loads = np.full(ends[-1] + 1, len(block))
    loads[rows[block]] = np.arange(len(block))
    around = rows[np.add.outer(block, _lattice((range(-1, 2),) * 2, strides[0]))]
    return _Plan(levels, *map(tensor, (leaf_cells, loads, around)))


def _front(parts: NDArray[Any], shape: tuple[int, ...], stride: int) -> tuple[NDArray[Any], ...]:
    """The inner nodes and the rim of a box made of `parts`, then the three maps of `_Level`."""
    nodes, first, places, counts = np.unique(
        parts.ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    last = parts.size - 1 - np.unique(parts.ravel()[::-1], return_index=True)[1]
    on_rim = np.isin(nodes // stride, (0, shape[0])) | np.isin(nodes % stride, (0, shape[1]))
    # Inner nodes come first, and on the rim those that two parts share.
    order = np.lexsort((counts == 1, on_rim))
    inner, rim = np.split(nodes[order], [np.count_nonzero(~on_rim)])
    second = last[order][: np.count_nonzero(counts > 1)]
    return inner, rim, np.argsort(order)[places].reshape(parts.shape), first[order], second


def _lattice(box: Box, stride: int) -> NDArray[Any]:
    """The numbers of a box's nodes."""
    return np.add.outer(np.array(box[0]) * stride, box[1]).ravel()
