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
from darcy_media import medium
from darcy_peers import matrix_of
from darcy_solve import TOLERANCE
from scipy import sparse
from threadpoolctl import threadpool_limits

from selfcompose.darcy import conjugate
from selfcompose.darcy.layout import as_flat
from selfcompose.darcy.plain import PlainMedium
from selfcompose.darcy.stencil import Cycle, Stencil

MOST_STEPS = 60
SWEEPS = {
    "presmoother": ("gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
}


def ours(stencil: Stencil, matrix: sparse.csr_array) -> Cycle:
    return stencil.cycle(algebraic=True)


def theirs(
    solver: Callable, kind: str, stencil: Stencil, matrix: sparse.csr_array, **options: object
) -> Cycle:
    """With sweeps like ours, and a factorisation of the level that has at most 3000 nodes."""
    levels = solver(matrix, max_coarse=3000, coarse_solver="splu", **SWEEPS, **options)
    preconditioner = levels.aspreconditioner(kind)

    def cycle(load: np.ndarray, norm: float, out: np.ndarray) -> None:
        out[stencil.free] = preconditioner @ load[stencil.free]

    return cycle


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


def race(set_up: Callable, a: np.ndarray, truth: np.ndarray) -> dict | None:
    stencil, matrix = PlainMedium(a).equations.stencil, sparse.csr_array(matrix_of(a))
    start = process_time()
    cycle, iterate = set_up(stencil, matrix), conjugate.start(stencil.free.astype(float))
    for steps in range(1, MOST_STEPS + 1):
        iterate = conjugate.improve(iterate, stencil, cycle)
        if conjugate.norm(iterate.solution - truth) <= TOLERANCE * conjugate.norm(truth):
            return {"seconds": process_time() - start, "steps": steps}
    return None


if __name__ == "__main__":
    torch.set_num_threads(1)
    threadpool_limits(1)
    for side, dims in ((256, 2), (512, 2), (48, 3)):
        case = medium("channels", side, dims)
        a = case.coefficient
        truth = as_flat(np.asarray(case.solve(tolerance=1e-9)), a.shape)
        found = {name: race(set_up, a, truth) for name, set_up in CONTENDERS.items()}
        report(side=side, dims=dims, **found)
