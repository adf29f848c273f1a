"""Classical solvers for the gallery's equations, which equations.py times beside the learned ones.

Each takes a batch of one sample and its first guess, and returns the solution's fields.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyamg
import torch
from scipy import optimize, sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from selfcompose.core import loop
from selfcompose.equations.batch import Batch
from selfcompose.equations.newton import NewtonKrylov, Point, Problem, SetUp
from selfcompose.equations.stencil import Stencil

SYMMETRIC = {"anisotropy", "elasticity"}
NONLINEAR = {"reaction", "allen-cahn", "reaction-3d"}
ENERGY = ("energy", {"krylov": "cg", "maxiter": 3, "degree": 2})
MULTIGRIDS: dict[str, Callable[..., Any]] = {
    "classical": lambda matrix, _: pyamg.ruge_stuben_solver(matrix.tocsr()),
    "classical, second pass": lambda matrix, _: pyamg.ruge_stuben_solver(
        matrix.tocsr(), CF=("RS", {"second_pass": True})
    ),
    "aggregation": lambda matrix, options: pyamg.smoothed_aggregation_solver(matrix, **options),
    "root node": lambda matrix, options: pyamg.rootnode_solver(
        matrix, strength="evolution", smooth=ENERGY, **options
    ),
    "AIR": lambda matrix, _: pyamg.air_solver(matrix.tocsr()),
}


class OutOfTimeError(Exception):
    """A peer has used up its time."""


@dataclass
class Stopwatch:
    deadline: float
    """By `time.perf_counter`."""
    assembly: float = 0.0
    """The seconds spent on Jacobians, which a hand-written assembly might save."""

    def check(self, *_: object) -> None:
        if time.perf_counter() > self.deadline:
            raise OutOfTimeError


def untrained(case: str, batch: Batch, guess: Tensor, watch: Stopwatch) -> Tensor:
    """Our own solver before its training. The `batch` holds that network."""

    def residual(fields: Tensor) -> Tensor:
        watch.check()
        return batch.system(fields)

    problem, start = batch.problem(guess)
    return converged(batch, problem._replace(residual=residual), start)


def converged(batch: Batch, problem: Problem, start: Point) -> Tensor:
    iteration = NewtonKrylov()
    state, _ = loop.converge(iteration, problem, start, batch.tolerance, batch.max_depth)
    return iteration.read(problem, state)


def newton_krylov(case: str, batch: Batch, guess: Tensor, watch: Stopwatch) -> Tensor:
    """SciPy's, with its defaults, on the same function and to the same norm."""

    def residual(values: np.ndarray) -> np.ndarray:
        watch.check()
        return batch.system(torch.from_numpy(values).view(guess.shape)).numpy().ravel()

    start = guess.numpy().ravel()
    tolerance = batch.tolerance * np.linalg.norm(residual(start))
    found = optimize.newton_krylov(residual, start, f_tol=tolerance, tol_norm=np.linalg.norm)
    return torch.from_numpy(found).view(guess.shape)


def assembled(method: str, case: str, batch: Batch, guess: Tensor, watch: Stopwatch) -> Tensor:
    """A sparse LU or one of pyamg's solvers, on the Jacobian from the same probing as ours.

    A linear equation takes one solve, under pyamg's own Krylov method. A nonlinear one takes our
    Newton iteration, so that the peer too reuses a set-up, and solves no step too finely.
    """
    is_complex = batch.system.layout.is_complex

    def set_up(fields: Tensor) -> tuple[Stencil, Any]:
        start = time.perf_counter()
        jacobian = batch.system.jacobian(fields, batch.pattern)
        matrix = as_sparse(jacobian, is_complex)
        watch.assembly += time.perf_counter() - start
        watch.check()
        if method == "LU":
            # This ordering suits a symmetric pattern, and fills in less than SciPy's default.
            options = {"SymmetricMode": True}
            return jacobian, splu(matrix.T, "MMD_AT_PLUS_A", 0.001, options=options)
        return jacobian, MULTIGRIDS[method](*described(case, matrix, guess.shape[2:]))

    def solve(prepared: Any, load: Tensor, **options: Any) -> Tensor:
        watch.check()
        values = np.ascontiguousarray(load[0].movedim(0, -1).numpy())
        right = (values.view(complex) if is_complex else values).ravel()
        with warnings.catch_warnings(action="ignore"):
            found = (
                prepared.solve(right, "T") if method == "LU" else prepared.solve(right, **options)
            )
        return torch.from_numpy(found.view(float).reshape(values.shape)).movedim(-1, 0)[None]

    def cycle(prepared: Any, load: Tensor) -> Tensor:
        if method == "LU":
            return solve(prepared, load)
        watch.check()
        return torch.from_numpy(prepared.aspreconditioner() @ load.numpy().ravel()).view_as(load)

    problem, start = batch.problem(guess)
    if case not in NONLINEAR:
        krylov = "cg" if case in SYMMETRIC else "bicgstab"
        options = {
            "tol": batch.tolerance,
            "accel": krylov,
            "maxiter": 1000,
            "callback": watch.check,
        }
        return guess - solve(set_up(guess)[1], start.residual, **options)

    def newton_set_up(fields: Tensor, _: bool) -> SetUp:
        jacobian, prepared = set_up(fields)
        return SetUp(jacobian, partial(cycle, prepared))

    return converged(batch, problem._replace(set_up=newton_set_up), start)


def as_sparse(jacobian: Stencil, is_complex: bool) -> Any:
    """With a point's unknowns next to each other, and in complex numbers if the equation is."""
    if is_complex:
        real, imaginary = jacobian.weights[:, :, :, :1].split(1, dim=2)
        jacobian = jacobian.with_weights(torch.complex(real, imaginary))
    rows, columns, values = (part.numpy() for part in jacobian.entries())
    size, channels = jacobian.unknowns, jacobian.channels
    points = size // channels
    indices = (i.astype(np.int32) for i in (rows, columns))
    if channels > 1:
        indices = (i % points * channels + i // points for i in indices)
    matrix = sparse.csr_array((values[0], tuple(indices)), shape=(size, size))
    matrix.eliminate_zeros()
    return matrix


def described(case: str, matrix: Any, grid: tuple[int, ...]) -> tuple[Any, dict[str, Any]]:
    """What an expert would tell pyamg: the symmetry, and for elasticity the rigid motions."""
    if case == "elasticity":
        x, y = np.indices(grid).reshape(2, -1) / grid[0]
        motions = np.array([[x**0, 0 * x], [0 * x, x**0], [-y, x]]).transpose(2, 1, 0)
        return matrix.tobsr((2, 2)), {"B": motions.reshape(-1, 3)}
    kinds = {"convection": "nonsymmetric", "helmholtz": "symmetric"}
    return matrix, {"symmetry": kinds.get(case, "hermitian")}
