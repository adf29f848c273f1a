"""The plain stencil as a sparse matrix, and its solution by factorisation."""

from typing import Any

import numpy as np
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
