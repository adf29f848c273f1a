"""How the compiled loops store a grid: as one flat array, the boundary's nodes included.

Every axis but the first is padded to an odd length, so every stride is odd. A node's neighbours
along the axes then have flat indices of the other parity, which makes that parity the colour of
red-black Gauss-Seidel.
"""

from functools import lru_cache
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
