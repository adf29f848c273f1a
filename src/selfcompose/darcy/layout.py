"""How the compiled loops store a grid: as one flat array, the boundary's nodes included.

Every axis but the first is padded to an odd length, so every stride is odd. A node's neighbours
along the axes then have flat indices of the other parity, which makes that parity the colour of
red-black Gauss-Seidel.

Parallel edges form a family, which is named by the step from an edge's first node to its second.
A family's values are stored like those of the nodes, each at its edge's first node.
"""

from functools import lru_cache
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Shape = tuple[int, ...]
type Flat = NDArray[Any]
"""An array whose last axis runs over the nodes of a grid."""

at = np.uint64
"""Wraps an index in a compiled loop. numba checks a signed index for counting from the end, and
that check would keep the loop from being vectorised."""


def stored_shape(nodes: Shape) -> Shape:
    """The grid's shape after padding."""
    return (nodes[0], *(count | 1 for count in nodes[1:]))


def strides_of(nodes: Shape) -> Shape:
    """For each axis, the distance in the flat array from a node to the next."""
    stored = stored_shape(nodes)
    return tuple(prod(stored[axis + 1 :]) for axis in range(len(nodes)))


@lru_cache(maxsize=64)
def free_nodes(nodes: Shape) -> NDArray[np.bool_]:
    """True at the unknowns. The nodes of the boundary and of the padding are fixed at zero."""
    free = np.zeros(stored_shape(nodes), bool)
    free[tuple(slice(1, count - 1) for count in nodes)] = True
    return free.ravel()


def edge_families(dims: int, diagonals: bool) -> list[Shape]:
    """The steps along the axes, and then if asked those along the diagonals of each plane."""
    steps = list(np.eye(dims, dtype=int))
    if diagonals:
        steps += [a + sign * b for a, b in combinations(steps, 2) for sign in (1, -1)]
    return [tuple(step.tolist()) for step in steps]


def as_grid(values: Flat, nodes: Shape, margin: int = 0) -> NDArray[Any]:
    """A view with the grid's axes. A margin of 1 leaves out the boundary."""
    stored = values.reshape(*values.shape[:-1], *stored_shape(nodes))
    index: list[Any] = [..., *(slice(margin, count - margin) for count in nodes)]
    return stored[*index]


def as_flat(values: NDArray[Any], nodes: Shape, margin: int = 0) -> Flat:
    """The inverse of `as_grid`, as a copy in double precision. All other nodes are zero."""
    flat = np.zeros((*values.shape[: -len(nodes)], prod(stored_shape(nodes))))
    as_grid(flat, nodes, margin)[...] = values
    return flat


def interior(values: NDArray[Any], dims: int) -> NDArray[Any]:
    """A view of a grid's values without those of its boundary."""
    return values[*[slice(None)] * (values.ndim - dims), *[slice(1, -1)] * dims]
