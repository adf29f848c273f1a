"""Learned solvers for the gallery's equations, beside their untrained selves and classical solvers.

    python benchmarks/equations.py train [CASE...]    # on one core; the runs stay in work/
    python benchmarks/equations.py count [CASE...]    # compositions, trained and untrained
    python benchmarks/equations.py tune [CASE...]     # finds each case's best solver in pyamg
    python benchmarks/equations.py time [CASE...]     # needs an idle machine
    python benchmarks/equations.py draw               # docs/images/equations.png

Every solve starts from zero and ends at a relative residual of 1e-6. Times include all set-up.
"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from math import ceil, inf
from pathlib import Path
from typing import Any

import equations_peers as peers
import torch
from common import TEST_SEED, TRAINING_SEED, WORK, report, timed

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.equations.batch import Batch
from selfcompose.equations.gallery import GALLERY
from selfcompose.equations.solver import Solver
from selfcompose.equations.system import System
from selfcompose.io.pictures import colours, draw_field, picture

FOLDER = WORK / "equations"
TOLERANCE = 1e-6
CASES = [*GALLERY, "reaction-3d"]
MINUTES = 2
"""Of one core, for each case."""
TEST_SAMPLES = (16, 4)
"""On the small grid and the large one."""
MOST_DEPTH = 60
PATIENCE, LEAST_SECONDS = 6, 5.0
"""A peer is stopped after so many times our time, or so many seconds if that is more."""


def grids(name: str) -> list[tuple[int, ...]]:
    """The first is that of the training."""
    return [(31,) * 3, (63,) * 3] if name.endswith("-3d") else [(127, 127), (511, 511)]


def samples(name: str, count: int, grid: tuple[int, ...], seed: int) -> tuple[torch.Tensor, ...]:
    return GALLERY[name.removesuffix("-3d")].inputs(count, grid, seed)


def load(name: str) -> Solver:
    return selfcompose.load(FOLDER / name, equation=GALLERY[name.removesuffix("-3d")].residual)


def train(name: str) -> None:
    case, grid = GALLERY[name.removesuffix("-3d")], grids(name)[0]
    torch.set_num_threads(1)
    solver = selfcompose.learn_solver(
        case.residual,
        samples(name, 64, grid, TRAINING_SEED),
        shape=case.shape(grid),
        output=FOLDER / name,
        minutes=MINUTES,
        clock="processor",
        resume=True,
        device="cpu",
    )
    report(case=name, solver=repr(solver), steps=solver.record.now.step)


def count(name: str) -> None:
    """The untrained solver gets the first half of the samples. Null is over `MOST_DEPTH`."""
    solver = load(name)
    for grid, number in zip(grids(name), TEST_SAMPLES, strict=True):
        rows = list(zip(*samples(name, number, grid, TEST_SEED), strict=True))
        for kind, which in (("trained", solver), ("untrained", solver.untrained())):
            depths, fallbacks = [], 0
            for row in rows if which is solver else rows[: number // 2]:
                try:
                    solved = which.solve(*row, tolerance=TOLERANCE, max_depth=MOST_DEPTH)
                    depths.append(solved.depth)
                    fallbacks += solved.fell_back
                except selfcompose.ConvergenceError:
                    depths.append(None)
            report(case=name, grid=grid, solver=kind, depths=depths, fallbacks=fallbacks)


def time_peer(
    peer: Callable[..., torch.Tensor], name: str, inputs: tuple[torch.Tensor, ...], limit: float
) -> dict[str, Any]:
    """Its answer is checked like ours. With `stopped`, the seconds are only a lower bound."""
    solver, grid = load(name).untrained(), inputs[-1].shape[-len(grids(name)[0]) :]
    layout = solver.header.layout.on(grid)
    system = System(solver.equation, inputs, layout)
    batch = Batch(system, solver.header.pattern, solver.network, TOLERANCE, 1000)
    guess = torch.zeros(1, layout.channels, *grid, dtype=torch.float64)
    start = time.perf_counter()
    watch = peers.Stopwatch(start + limit)
    try:
        with torch.no_grad():
            found = peer(name, batch, guess, watch)
        seconds = time.perf_counter() - start
        stopped = not system(found).norm() <= 1.01 * TOLERANCE * system(guess).norm()
    except peers.OutOfTimeError, selfcompose.ConvergenceError:
        seconds, stopped = time.perf_counter() - start, True
    return {"seconds": seconds, "assembly": watch.assembly, "stopped": stopped}


def tune(name: str) -> None:
    """On a training sample, on a grid between the two."""
    grid = tuple((3 * small + large) // 4 for small, large in zip(*grids(name), strict=True))
    inputs, seconds = samples(name, 1, grid, TRAINING_SEED), {}
    for method in peers.MULTIGRIDS:
        limit = min([LEAST_SECONDS, *(2 * best for best in seconds.values())])
        try:
            result = time_peer(partial(peers.assembled, method), name, inputs, limit)
        except TypeError, ValueError, NotImplementedError:
            # Some of pyamg's solvers take no complex matrices.
            continue
        seconds[method] = inf if result["stopped"] else result["seconds"]
    best = min(seconds, key=seconds.__getitem__)
    (FOLDER / f"{name}-pyamg.json").write_text(json.dumps(best))
    report(case=name, grid=grid, best=best, seconds=seconds)


def time_case(name: str) -> None:
    """On the first test sample. Short runs are repeated, and the least time counts."""
    solver, multigrid = load(name), json.loads((FOLDER / f"{name}-pyamg.json").read_text())
    for grid in grids(name):
        inputs = samples(name, 1, grid, TEST_SEED)
        ours, solved = timed(partial(solver.solve, *inputs, tolerance=TOLERANCE), 3)
        limit = max(PATIENCE * ours, LEAST_SECONDS)
        contenders = {
            "untrained": peers.untrained,
            "newton_krylov": peers.newton_krylov,
            f"pyamg: {multigrid}": partial(peers.assembled, multigrid),
        }
        # A factorisation cannot be stopped, and on the larger 3D grid it would outlast all else.
        if len(grid) < 3 or grid == grids(name)[0]:
            contenders["LU"] = partial(peers.assembled, "LU")
        report(case=name, grid=grid, solver="learned", seconds=ours, depth=solved.depth)
        for label, peer in contenders.items():
            results = [time_peer(peer, name, inputs, limit)]
            while len(results) < 3 and sum(result["seconds"] for result in results) < 2:
                results.append(time_peer(peer, name, inputs, limit))
            best = min(results, key=lambda result: result["seconds"])
            saved = best["seconds"] - ours
            report(
                case=name,
                grid=grid,
                solver=label,
                **best,
                times_ours=best["seconds"] / ours,
                times_ours_with_free_assembly=(best["seconds"] - best["assembly"]) / ours,
                solves_to_repay=ceil(60 * MINUTES / saved) if saved > 0 else None,
            )


def draw() -> None:
    path = Path(__file__).parents[1] / "docs" / "images" / "equations.png"
    with picture(path, 2, 3, size=(4.2, 3.4)) as panels:
        for name, panel in zip(GALLERY, panels, strict=True):
            solved = load(name).solve(*(x[0] for x in samples(name, 1, grids(name)[0], TEST_SEED)))
            u = solved.solution.real
            field = (u if u.ndim == 2 else u[0]).numpy()
            draw_field(panel, field, f"{name}: {solved.depth} compositions", **colours(field))


if __name__ == "__main__":
    stages = {"train": train, "count": count, "tune": tune, "time": time_case}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=[*stages, "draw"])
    parser.add_argument("cases", nargs="*", choices=CASES)
    arguments = parser.parse_args()
    # As the command line does. It serves the peers too.
    keep_freed_memory()
    if arguments.stage == "draw":
        draw()
    else:
        for case_name in arguments.cases or CASES:
            stages[arguments.stage](case_name)
