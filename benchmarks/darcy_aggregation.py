"""Our algebraic cycle against pyamg's, on channels with a contrast of 1e6.

Each preconditions the same flexible conjugate gradients. The figure is the processor time on one
core to a relative L2 error of 1e-6, with set-up but without assembly; null means over 60 steps.
"""

from collections.abc import Callable
from functools import partial
from time import process_time

import numpy as np
import pyamg
import torch
from common import report
from darcy_peers import matrix_of
from darcy_solve import TOLERANCE, coefficient
from scipy import sparse
from threadpoolctl import threadpool_limits

import selfcompose
from selfcompose.core import krylov
from selfcompose.darcy.aggregation import Aggregation

type Cycle = Callable[[np.ndarray], np.ndarray]

MOST_STEPS = 60
SWEEPS = {
    "presmoother": ("gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
}


def ours(matrix: sparse.csr_array) -> Cycle:
    edges = sparse.diags_array(matrix.diagonal(), format="csr") - matrix
    return Aggregation(edges, np.maximum(matrix @ np.ones(matrix.shape[0]), 0)).cycle


def theirs(solver: Callable, cycle: str, matrix: sparse.csr_array, **options: object) -> Cycle:
    """With our sweeps, and our size for the level that is factorised."""
    levels = solver(matrix, max_coarse=3000, coarse_solver="splu", **SWEEPS, **options)
    return levels.aspreconditioner(cycle).matvec


CONTENDERS = {
    "ours": ours,
    "pyamg pairwise, W": partial(theirs, pyamg.pairwise_solver, "W"),
    "pyamg classical": partial(theirs, pyamg.ruge_stuben_solver, "V"),
    "pyamg classical, second pass": partial(
        theirs, pyamg.ruge_stuben_solver, "V", CF=("RS", {"second_pass": True})
    ),
    "pyamg smoothed aggregation": partial(
        theirs,
        pyamg.smoothed_aggregation_solver,
        "V",
        strength=("symmetric", {"theta": 0.05}),
        smooth=("jacobi", {"weighting": "local"}),
        improve_candidates=None,
    ),
}


def race(set_up: Callable, matrix: sparse.csr_array, truth: torch.Tensor) -> dict | None:
    start = process_time()
    cycle, iterate = set_up(matrix), krylov.start(torch.ones_like(truth))
    for steps in range(1, MOST_STEPS + 1):
        step = cycle(iterate.residual[0].numpy())
        pair = (torch.from_numpy(vector[None]) for vector in (step, matrix @ step))
        iterate = krylov.improve(iterate, *pair, memory=1, positive_definite=True)
        if torch.dist(iterate.solution, truth) <= TOLERANCE * truth.norm():
            return {"seconds": process_time() - start, "steps": steps}
    return None


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    for side, dims in ((256, 2), (512, 2), (48, 3)):
        a = coefficient("channels", side, dims)
        exact = selfcompose.solve(a, tolerance=1e-9, dims=dims).solution
        truth = exact[(slice(1, -1),) * dims].reshape(1, -1)
        matrix = sparse.csr_array(matrix_of(a))
        race(ours, matrix, truth)  # This loads the compiled loops.
        found = {name: race(set_up, matrix, truth) for name, set_up in CONTENDERS.items()}
        report(side=side, dims=dims, **found)
