"""Independent truth for Darcy flow: the plain stencil as a matrix, and direct solutions."""

from typing import Any

import numba
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu


def stiffness_matrix(coefficient: NDArray[Any], harmonic: bool = False) -> Any:
    """On the interior nodes of the unit square or cube, in row-major order."""
    inner = [size - 2 for size in coefficient.shape]
    matrix = 0
    for axis, size in enumerate(coefficient.shape):
        lines = coefficient[
            tuple(slice(None) if a == axis else slice(1, -1) for a in range(len(inner)))
        ]
        left, right = np.delete(lines, -1, axis), np.delete(lines, 0, axis)
        conductance = 2 * left * right / (left + right) if harmonic else (left + right) / 2
        slope = (sparse.eye(size - 1, size - 2) - sparse.eye(size - 1, size - 2, -1)) * (size - 1)
        before, after = int(np.prod(inner[:axis])), int(np.prod(inner[axis + 1 :]))
        gradient = sparse.kron(sparse.kron(sparse.eye(before), slope), sparse.eye(after), "csr")
        matrix = matrix + gradient.T @ sparse.diags(conductance.ravel()) @ gradient
    return sparse.csr_matrix(matrix)


def solve_directly(
    coefficient: NDArray[Any], source: NDArray[Any] | float = 1.0, harmonic: bool = False
) -> NDArray[np.float64]:
    interior = (slice(1, -1),) * coefficient.ndim
    load = np.broadcast_to(source, coefficient.shape)[interior].astype(float)
    factors = splu(
        stiffness_matrix(coefficient.astype(float), harmonic).tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        options={"SymmetricMode": True},
    )
    return np.pad(factors.solve(load.ravel()).reshape(load.shape), 1)


def solve_without_cancellation(
    coefficient: NDArray[Any], source: NDArray[Any], harmonic: bool = False
) -> NDArray[np.float64]:
    """Gaussian elimination that is exact to rounding at any contrast, as a sparse LU is not.

    Each pivot is summed from the conductances that are left, and never found by subtraction
    (Grassmann, Taksar and Heyman, 1985). It is meant for small grids.
    """
    interior = (slice(1, -1),) * coefficient.ndim
    centre, ground = coefficient[interior], np.zeros(coefficient.shape)[interior]
    for axis, size in enumerate(coefficient.shape):
        for shift, layer in ((1, 0), (-1, -1)):
            outer = np.roll(coefficient, shift, axis)[interior]
            mean = 2 / (1 / centre + 1 / outer) if harmonic else (centre + outer) / 2
            ground.swapaxes(0, axis)[layer] += mean.swapaxes(0, axis)[layer] * (size - 1) ** 2
    count, band = centre.size, centre[0].size
    # A square view in which only the entries within the band have memory of their own.
    memory = np.zeros(count * (2 * band + 1))
    edges = as_strided(memory, (count, count), (2 * band * memory.itemsize, memory.itemsize))
    upper = sparse.triu(stiffness_matrix(coefficient, harmonic), 1).tocoo()
    edges[upper.row, upper.col] = edges[upper.col, upper.row] = -upper.data
    u = source[interior].astype(float).ravel()
    _eliminate_within_band(edges, ground.ravel(), u, band)
    return np.pad(u.reshape(centre.shape), 1)


@numba.njit(cache=True)
def _eliminate_within_band(edges, ground, u, band):
    """`u` holds the load, and then the solution."""
    pivots = np.empty(len(u))
    for i in range(len(u)):
        stop = min(i + 1 + band, len(u))
        pivots[i] = ground[i] + edges[i, i + 1 : stop].sum()
        for j in range(i + 1, stop):
            share = edges[i, j] / pivots[i]
            ground[j] += share * ground[i]
            u[j] += share * u[i]
            for m in range(j + 1, stop):
                edges[j, m] += share * edges[i, m]
    for i in range(len(u) - 1, -1, -1):
        for j in range(i + 1, min(i + 1 + band, len(u))):
            u[i] += edges[i, j] * u[j]
        u[i] /= pivots[i]
