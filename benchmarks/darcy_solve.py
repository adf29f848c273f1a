"""`solve` against other solvers, set-up included.

`solve` is asked for 1e-6, and must prove that by itself, in each pocket too. A peer is timed at its
first iterate with a relative L2 error of 1e-6, which it could not know by itself. That gives
`lead`. The fastest peer is then timed to the error that `solve` has: `lead_at_equal_error`.

A peer is stopped once it is far behind `solve`, or behind the fastest peer so far. Its figure is
then a lower bound. The compiled libraries take part if `--peers` names their environment; see
darcy_libraries.py. hypre runs as one MPI process on each core, and the others use threads.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import darcy_peers
import numpy as np
import torch
from common import report, timed
from darcy_media import Medium, medium, reservoir

from selfcompose.cli.tuning import keep_freed_memory

TOLERANCE = 1e-6
DIRECT = ["CHOLMOD", "Pardiso", "MUMPS"]
LEAST_ERROR = 1e-9
"""No peer is asked for less, since at high contrast the rounding of its matrix may not allow it."""
PATIENCE, LEAST_LIMIT = 4, 0.4
"""A peer may take this many times as long as `solve`, and in any case so many seconds."""
LEAST_MICROSECONDS = {"BoomerAMG": (0.4, 0.4)} | dict.fromkeys(DIRECT, (1, 20))
"""For each unknown, in 2D and in 3D. Each is a judgement, well under what these peers need on two
cores. They are not run under a lower limit, unless all peers are asked for."""

KINDS = ["two-phase", "multiscale", "log-normal", "channels", "flat cells"]
GRIDS = ["256x2", "1024x2", "reservoir", "128x3", "2048x2"]
IN_PYTHON = {
    "sine CG": [
        partial(darcy_peers.sine_cg, scaled=scaled, dense=dense)
        for dense in (True, False)
        for scaled in (False, True)
    ],
    "pyamg": [darcy_peers.amg, partial(darcy_peers.amg, aggregation=True)],
    "SuperLU": [darcy_peers.direct],
}

type Peer = Callable[[float, float, int | None], tuple[float, int | None]]
"""From a tolerance, a limit and perhaps one variant, to the least time and its variant."""


def in_python(name: str, a: np.ndarray, truth: np.ndarray) -> Peer:
    exact = torch.tensor(truth).flatten()

    def run(tolerance: float, limit: float, only: int | None) -> tuple[float, int | None]:
        best = np.inf, None
        variants = range(len(IN_PYTHON[name])) if only is None else [only]
        for variant in [*variants] * (2 if a.size < 1e5 else 1):
            peer, most = IN_PYTHON[name][variant], min(limit, best[0])
            seconds = darcy_peers.seconds_to(tolerance, peer, a, exact, most)
            best = (seconds, variant) if seconds < most else best
        return best

    return run


def library(name: str, environment: Path, system: Path) -> Peer:
    command = [environment / "bin/python", Path(__file__).with_name("darcy_libraries.py"), name]
    cores = torch.get_num_threads()
    settings = os.environ | {"OMP_NUM_THREADS": str(cores)}
    if name in ("PFMG", "BoomerAMG"):
        launcher = [environment / "bin/mpiexec", "--allow-run-as-root", "-n", str(cores)]
        command, settings = launcher + command, os.environ | {"OMP_NUM_THREADS": "1"}

    def run(tolerance: float, limit: float, only: int | None) -> tuple[float, int | None]:
        arguments = [system, *(str(x) for x in (tolerance, limit, only) if x is not None)]
        done = subprocess.run(command + arguments, capture_output=True, text=True, env=settings)
        # Only the alarm may end it early. mpiexec reports a signal as 128 more than its number.
        if done.returncode not in (0, -14, 128 + 14):
            raise RuntimeError(f"{name} failed:\n{done.stderr}")
        rows = (line.split() for line in done.stdout.splitlines())
        return min(((float(time), int(variant)) for time, variant in rows), default=(np.inf, None))

    return run


def peers_of(case: Medium, truth: np.ndarray, options: argparse.Namespace, folder: Path) -> dict:
    """Those that are likely to be the fastest come first."""
    peers, is_small = {}, options.all_peers or truth.size < 1e5
    if options.peers:
        np.savez(folder / "system.npz", **case.equations(), truth=truth)
        names = ["PFMG", "BoomerAMG", *DIRECT]
        peers = {name: library(name, options.peers, folder / "system.npz") for name in names}
    if case.spacing is None:
        names = IN_PYTHON if is_small else ["sine CG"]
        peers |= {name: in_python(name, case.coefficient, truth) for name in names}
    return peers


def race(case: Medium, options: argparse.Namespace) -> dict:
    truth = case.unknowns(case.solve(tolerance=1e-10))
    ours, solved = timed(case.solve, 10 if truth.size < 1e5 else 2)
    error = np.linalg.norm(case.unknowns(solved) - truth) / np.linalg.norm(truth)
    figures = {"seconds": ours, "depth": solved.depth, "error": error, "peers": {}}
    fastest, best, best_variant = None, np.inf, None
    with tempfile.TemporaryDirectory() as folder:
        peers = peers_of(case, truth, options, Path(folder))
        for name, peer in peers.items():
            limit = max(min(options.patience * ours, best), LEAST_LIMIT)
            least = 1e-6 * truth.size * LEAST_MICROSECONDS.get(name, (0, 0))[truth.ndim - 2]
            if limit < least and not options.all_peers:
                continue
            seconds, variant = peer(TOLERANCE, limit, None)
            figures["peers"][name] = seconds / ours if seconds < np.inf else f">{limit / ours:.2g}"
            if seconds < best:
                fastest, best, best_variant = name, seconds, variant
        if fastest:
            equal = peers[fastest](max(error, LEAST_ERROR), 3 * best, best_variant)[0]
            figures |= {"fastest": fastest, "lead": best / ours}
            figures["lead_at_equal_error"] = equal / ours if equal < np.inf else "not reached"
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, help="The environment of the compiled libraries.")
    parser.add_argument("--grids", nargs="+", default=GRIDS, help="Like 512x2, 96x3 or reservoir.")
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--all-peers", action="store_true", help="The slow ones on any grid too.")
    parser.add_argument("--patience", type=float, default=PATIENCE)
    parser.add_argument("--minutes", type=float, default=np.inf, help="Begin no case after this.")
    options = parser.parse_args()
    keep_freed_memory()
    deadline = perf_counter() + 60 * options.minutes
    for grid in options.grids:
        for kind in ("smooth", "layered", "fluvial") if grid == "reservoir" else options.kinds:
            if perf_counter() > deadline:
                sys.exit(f"out of time before {kind} on {grid}")
            is_reservoir = grid == "reservoir"
            case = reservoir(kind) if is_reservoir else medium(kind, *map(int, grid.split("x")))
            report(grid=grid, kind=kind, **race(case, options))
