"""Classical solvers of the plain stencil. Each takes the coefficient, and yields iterates."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from time import perf_counter

import numpy as np
import pyamg
import torch
from scipy import fft, sparse
from torch import Tensor

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from darcy.direct import solve_directly

Iterates = Iterator[Tensor]
"""Of the interior nodes, flattened."""


def matrix_of(a: np.ndarray) -> sparse.dia_matrix:
    """Assembled by diagonals, which is fastest both to build and to multiply."""
    inner, interior = [n - 2 for n in a.shape], (slice(1, -1),) * a.ndim
    diagonals, offsets = [np.zeros(inner)], [0]
    for axis, size in enumerate(a.shape):
        for sign in (1, -1):
            edge = (a[interior] + np.roll(a, sign, axis)[interior]) * ((size - 1) ** 2 / 2)
            diagonals[0] += edge
            edge.swapaxes(0, axis)[0 if sign > 0 else -1] = 0
            diagonals.append(-edge)
            offsets.append(sign * int(np.prod(inner[axis + 1 :])))
    return sparse.dia_matrix(
        (np.reshape(diagonals, (len(offsets), -1)), offsets), [np.prod(inner)] * 2
    )


def conjugate_gradients(
    matrix: sparse.spmatrix, precondition: Callable[[Tensor], Tensor]
) -> Iterates:
    r = torch.ones(matrix.shape[0], dtype=torch.float64)
    u, p = torch.zeros_like(r), precondition(r)
    rho = r @ p
    while True:
        image = torch.from_numpy(matrix @ p.numpy())
        alpha = (rho / (p @ image)).item()
        yield u.add_(p, alpha=alpha)
        z = precondition(r.sub_(image, alpha=alpha))
        previous, rho = rho, r @ z
        p = z.add_(p, alpha=(rho / previous).item())


def amg(a: np.ndarray, aggregation: bool = False) -> Iterates:
    matrix = matrix_of(a).tocsr()
    sweeps = {
        f"{side}smoother": ("gauss_seidel", {"sweep": way})
        for side, way in (("pre", "forward"), ("post", "backward"))
    }
    if aggregation:
        levels = pyamg.smoothed_aggregation_solver(
            matrix, smooth=("jacobi", {"weighting": "local"}), improve_candidates=None, **sweeps
        )
    else:
        levels = pyamg.ruge_stuben_solver(matrix, interpolation="direct", **sweeps)
    cycle = levels.aspreconditioner()
    return conjugate_gradients(matrix, lambda r: torch.from_numpy(cycle @ r.numpy()))


def sine_cg(a: np.ndarray, scaled: bool = False, dense: bool = False) -> Iterates:
    """The transform is in single precision: by FFT, or as products with the matrix of sines.

    Scaling by the coefficient's root helps where that is smooth.
    """
    inner = [n - 2 for n in a.shape]
    angles = [np.pi * np.arange(1, n + 1) / (n + 1) for n in inner]
    inverse = torch.tensor(1 / reduce(np.add.outer, [2 - 2 * np.cos(x) for x in angles])).float()
    weight = torch.tensor(a[(slice(1, -1),) * a.ndim] ** -0.5).float() if scaled else None
    if dense:
        sines = torch.outer(torch.tensor(angles[0]), torch.arange(1.0, inner[0] + 1)).sin().float()

    def transform(x: Tensor) -> Tensor:
        if not dense:
            return torch.from_numpy(
                fft.dstn(x.numpy(), 1, overwrite_x=True, workers=os.cpu_count())
            )
        for _ in inner:
            x = x.view(len(sines), -1).T @ sines
        return x.view(inner)

    def precondition(r: Tensor) -> Tensor:
        x = r.float().view(inner)
        x = transform(transform(x.mul_(weight) if scaled else x).mul_(inverse))
        return (x.mul_(weight) if scaled else x).double().flatten()

    return conjugate_gradients(matrix_of(a), precondition)


def direct(a: np.ndarray) -> Iterates:
    yield torch.tensor(solve_directly(a)[(slice(1, -1),) * a.ndim]).flatten()


def seconds_to(
    tolerance: float, peer: Callable, a: np.ndarray, truth: Tensor, limit: float
) -> float:
    """Infinite past `limit`. Measuring the error is not counted."""
    spent, start = 0.0, perf_counter()
    for u in peer(a):
        spent += perf_counter() - start
        if torch.dist(u, truth) <= tolerance * truth.norm():
            return spent
        if spent > limit:
            break
        start = perf_counter()
    return np.inf
