"""Time one compiled library on one system of equations. `darcy_solve.py` runs this.

It runs in an environment of its own, which needs nothing of selfcompose:

    micromamba create -p peers -c conda-forge pydiso python-mumps scikit-sparse hypre mpi4py

The matrix is handed over assembled, in the library's own format, and that is not timed. Whenever
one of the library's variants beats the limit and all before it, its time and number are printed.
"""

import argparse
import signal
import time
from collections.abc import Callable
from functools import partial
from math import prod

import numpy as np
from scipy import sparse

HYPRE_VARIANTS = {
    "PFMG": [
        {"RAPType": 1, "RelaxType": 2},  # Seven-point coarse grids, with red-black Gauss-Seidel.
        {"RAPType": 1, "RelaxType": 2, "SkipRelax": 0},
        {},  # Galerkin coarse grids, with Jacobi.
        {"SkipRelax": 0},
    ],
    "BoomerAMG": [{"AggNumLevels": 1}, {}, {"StrongThreshold": 0.5, "PMaxElmts": 2}],
}
"""The defaults, and the settings that hypre's manual suggests for speed. Here and below, the
variant with the shortest set-up comes first."""

ORDERINGS = {"CHOLMOD": ["amd", "metis"], "MUMPS": ["amd", "auto"], "Pardiso": [None]}

SHORT = 0.25
"""A run of fewer seconds is repeated, since the first one also loads code."""


def matrix_of(diagonal: np.ndarray, ahead: np.ndarray) -> sparse.csr_array:
    """From each node's diagonal entry, and its conductance to the next unknown on each axis."""
    strides = [prod(diagonal.shape[axis + 1 :]) for axis in range(diagonal.ndim)]
    bands = [-edges.ravel()[:-stride] for edges, stride in zip(ahead, strides, strict=True)]
    offsets = [0, *strides, *(-stride for stride in strides)]
    return sparse.diags_array([diagonal.ravel(), *bands, *bands], offsets=offsets, format="csr")


def direct_solver(name: str, ordering: str, matrix: sparse.csr_array, load: np.ndarray) -> Callable:
    if name == "CHOLMOD":
        from sksparse.cholmod import cholesky

        lower = sparse.tril(sparse.csc_matrix(matrix), format="csc")
        return lambda: cholesky(lower, ordering_method=ordering)(load)
    if name == "Pardiso":
        from pydiso.mkl_solver import MKLPardisoSolver

        upper = sparse.triu(matrix, format="csr")
        return lambda: MKLPardisoSolver(upper, "real_symmetric_positive_definite").solve(load)
    import mumps

    upper = sparse.triu(matrix, format="coo")

    def solve() -> np.ndarray:
        context = mumps.Context()
        context.set_matrix(upper, symmetric=True)
        # A pivoting threshold of zero suits a positive definite matrix.
        context.factor(ordering=ordering, pivot_tol=0)
        return context.solve(load)

    return solve


def seconds_of_direct(solve: Callable, truth: np.ndarray, tolerance: float, limit: float) -> float:
    start = time.perf_counter()
    solution = solve()
    seconds = time.perf_counter() - start
    is_right = np.linalg.norm(solution - truth) <= tolerance * np.linalg.norm(truth)
    return seconds if is_right else np.inf


def main(name: str, system: str, tolerance: float, limit: float, variant: int | None) -> None:
    with np.load(system) as file:
        diagonal, ahead, load, truth = (file[key] for key in ("diagonal", "ahead", "load", "truth"))
    matrix = None if name == "PFMG" else matrix_of(diagonal, ahead)
    if name in ORDERINGS:
        solvers = [direct_solver(name, way, matrix, load.ravel()) for way in ORDERINGS[name]]
        runs = [partial(seconds_of_direct, solve, truth.ravel(), tolerance) for solve in solvers]
    else:
        import darcy_hypre as hypre

        slab = hypre.my_slab(len(load))
        rows = slice(slab.start * load[0].size, slab.stop * load[0].size)
        solver = hypre.PFMG(diagonal, ahead) if matrix is None else hypre.BoomerAMG(matrix, rows)
        given = load[slab].ravel(), truth[slab].ravel()
        runs = [
            partial(hypre.seconds_to, tolerance, solver, options, *given)
            for options in HYPRE_VARIANTS[name]
        ]
    for number in range(len(runs)) if variant is None else [variant]:
        for _ in range(3):
            # A set-up cannot be interrupted, so an alarm ends the process. PFMG's is short.
            if name != "PFMG":
                signal.setitimer(signal.ITIMER_REAL, 1.5 * limit + SHORT)
            seconds = runs[number](limit)
            if seconds < limit:
                limit = seconds
                print(f"{seconds} {number}\n", end="", flush=True)
            if min(seconds, limit) > SHORT:
                break
    signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[*HYPRE_VARIANTS, *ORDERINGS])
    parser.add_argument("system", help="A .npz file that darcy_solve.py wrote.")
    parser.add_argument("tolerance", type=float)
    parser.add_argument("limit", type=float, help="In seconds.")
    parser.add_argument("variant", type=int, nargs="?", help="Try only this one.")
    main(**vars(parser.parse_args()))
