"""`solve` against taufactor (`pip install taufactor`) on a pore image, both with their defaults.

taufactor finds the effective diffusivity along x alone, and stops when the flows through all
sections agree to 1 %. `solve` is timed for the same one flow, and for all three axes. taufactor is
stopped once it has taken `--patience` times as long as the one flow.
"""

import argparse
from contextlib import redirect_stdout
from functools import partial
from time import perf_counter

import numpy as np
import taufactor
from common import report, timed
from darcy_media import pore_image

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory

LEAST_LIMIT = 3.0
"""In seconds. It lets taufactor finish a small image, so that the results can be compared."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[64, 200])
    parser.add_argument("--patience", type=float, default=4)
    options = parser.parse_args()
    keep_freed_memory()
    selfcompose.solve(pore_image(20), cells=True, effective=True)  # This loads the compiled loops.
    for side in options.sides:
        pores = pore_image(side)
        solve = partial(selfcompose.solve, pores, cells=True)
        one_axis, solved = timed(partial(solve, boundary={"x-": 1, "x+": 0}))
        all_axes, effective = timed(lambda solve=solve: solve(effective=True).arrays["effective"])
        start, limit = perf_counter(), max(options.patience * one_axis, LEAST_LIMIT)
        peer = taufactor.Solver(pores.astype(np.uint8), device="cpu")
        while not peer.converged and perf_counter() - start < limit:
            # It looks at its convergence once in so many iterations.
            with redirect_stdout(None):
                peer.solve(iter_limit=peer.iter + 100, verbose=False)
        ratio = (perf_counter() - start) / one_axis
        report(
            side=side,
            seconds_for_x=one_axis,
            seconds_for_all_axes=all_axes,
            depth=solved.depth,
            taufactor_over_ours=ratio if peer.converged else f">{ratio:.2g}",
            taufactor_iterations=peer.iter,
            effective_x=effective[0],
            taufactor_error=abs(float(np.ravel(peer.D_eff)[0]) / effective[0] - 1),
        )
