"""Rollouts on a generated set: against neuraloperator's FNO, far past the training horizon, and
against the solver that made the data.

FNO goes through our own `fit`, so it has the same windows, loss, optimiser, test of mirrors and
processor time. It needs no shifted samples, since it follows a shift by design. It gets the best of
three shapes and rates, each tried for a tenth of the time and judged by validation.

The models are kept in `work`, so a second call with `--timing` only adds the times.
"""

import argparse
from functools import partial
from math import ceil

import numpy as np
import torch
from common import TEST_SEED, TRAINING_SEED, WORK, report, timed
from neuralop.models import FNO
from neuralop_peers import for_fit

import selfcompose
from selfcompose.catalogue import data_set_class
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.flows import equations
from selfcompose.flows.datasets import Flow
from selfcompose.io.reading import open_data
from selfcompose.operators.fitting import Fit
from selfcompose.operators.scores import Scores

STEPS, TEST_SAMPLES, LONG_SAMPLES = 10, 20, 2
# Modes, width and learning rate.
CANDIDATES = {1: [(64, 32, 3e-3), (64, 32, 1e-2), (32, 48, 1e-2)]}
CANDIDATES[2] = [(24, 16, 3e-3), (24, 16, 1e-2), (16, 24, 1e-2)]
RESOLVED = 1e-6
"""A wavenumber counts as resolved if it has this share of the greatest power."""


def fno(dims: int, modes: int, width: int) -> selfcompose.SelfComposing:
    torch.manual_seed(0)
    # Only Navier-Stokes has a forcing, and so a use for the position.
    place = "grid" if dims == 2 else None
    return for_fit(FNO((modes,) * dims, 1, 1, width, positional_embedding=place))


def relative_error(frames: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(frames - truth) / np.linalg.norm(truth))


def solver_seconds(recipe: Flow, test: np.ndarray, error: float) -> float | None:
    """For one rollout, with the longest step that reaches `error` from the stored frames."""
    equation, _ = recipe.problem(np.random.default_rng(0), recipe.resolution)
    for steps in (ceil(1.5**power) for power in range(14)):
        after = range(steps, steps * (STEPS + 1), steps)
        solve = partial(equations.frames, equation, step=recipe.time_step / steps, after=after)
        with np.errstate(all="ignore"):
            if np.mean([relative_error(solve(u[0]), u[1 : STEPS + 1]) for u in test]) <= error:
                return timed(partial(solve, test[0, 0]), 3)[0]
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["burgers", "kuramoto-sivashinsky", "navier-stokes"])
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--refinement", type=int, help="of all but the test set")
    parser.add_argument("--timing", action="store_true", help="time a rollout and the solver")
    arguments = parser.parse_args()
    keep_freed_memory()
    name, minutes, recipe = arguments.set, arguments.minutes, data_set_class(arguments.set)()
    cheaper = arguments.refinement or recipe.refinement
    folder = WORK / f"rollouts-{name}-{cheaper}-{arguments.samples}-{minutes:g}"

    def generated(samples: int, seed: int, frames: int, refinement: int = cheaper) -> np.ndarray:
        path = WORK / f"{name}-{refinement}-{samples}-{frames}-{seed}.h5"
        if not path.exists():
            selfcompose.generate(
                name, path, samples, frames=frames, seed=seed, refinement=refinement
            )
        return open_data(path).get("u").read()

    data = {"u": generated(arguments.samples, TRAINING_SEED, recipe.frames)}
    # The standard Navier-Stokes test starts from the tenth frame.
    first = 9 if name == "navier-stokes" else 0
    test = generated(TEST_SAMPLES, TEST_SEED, recipe.frames, recipe.refinement)[:, first:]
    reading = {"trajectory": "u", "dims": recipe.dims}
    fit = partial(selfcompose.fit, data=data, **reading, clock="processor", resume=True)

    def scored(model: selfcompose.Operator) -> Scores:
        return selfcompose.evaluate(model, {"u": test}, steps=STEPS)

    ours = fit(output=folder / "ours", minutes=minutes, periodic=True).model
    scores = scored(ours)
    holding, coverage = scores.fields["u"].baseline_l2, scores.bound_coverage
    report(ours=scores.relative_l2, holding=holding, bound_coverage=coverage)
    if arguments.timing:
        report(
            seconds=timed(partial(ours.rollout, test[:1, :1], steps=STEPS), 3)[0],
            seconds_each_of_a_batch=timed(partial(ours.rollout, test[:, :1], steps=STEPS), 3)[0]
            / len(test),
            solver_seconds=solver_seconds(recipe, test, scores.relative_l2),
        )
        raise SystemExit

    def peer(candidate: tuple, budget: float) -> Fit:
        *shape, rate = candidate
        run = folder / "-".join(map(str, ["fno", *candidate, budget]))
        network = fno(recipe.dims, *shape)
        return fit(network, output=run, depths=1, learning_rate=rate, minutes=budget)

    trials = {c: peer(c, minutes / 10).record.errors[1] for c in CANDIDATES[recipe.dims]}
    best = min(trials, key=trials.__getitem__)
    error = scored(peer(best, minutes).model).relative_l2
    report(fno=error, fno_validation_errors=list(trials.values()), chosen=best)

    long = generated(LONG_SAMPLES, TEST_SEED, 10 * recipe.frames + 1)
    try:
        far = selfcompose.evaluate(ours, {"u": long})
        ours.rollout(long[:, :1], steps=len(long[0]) - 1)
    except selfcompose.ConvergenceError as failure:
        report(ten_times_the_horizon=str(failure))
    else:
        truth, predicted = map(np.array, far.spectrum.values())
        ratios = (predicted / truth)[truth > RESOLVED * truth.max()]
        report(
            correlated_steps=far.correlated_steps,
            resolved_wavenumbers=len(ratios),
            spectrum_ratio=[ratios.min(), ratios.max()],
        )
