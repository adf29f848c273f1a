"""Rollouts on a generated set: against neuraloperator's FNO, far past the training horizon, and
against the solver that made the data.

FNO goes through our own `fit`, so it has the same windows, loss, optimiser and time. It gets the
best of three shapes and rates, each tried for a sixth of the time and judged by validation.
"""

import argparse
from functools import partial
from math import ceil

import numpy as np
import torch
from common import TEST_SEED, TRAINING_SEED, WORK, report, timed
from neuralop.models import FNO
from torch import Tensor, nn

import selfcompose
from selfcompose.catalogue import data_set_class
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.flows import equations
from selfcompose.flows.datasets import Flow
from selfcompose.io.reading import open_data

STEPS, TEST_SAMPLES, LONG_SAMPLES = 10, 20, 4
# Modes, width and learning rate.
CANDIDATES = {1: [(64, 32, 3e-3), (64, 32, 1e-2), (32, 48, 1e-2)]}
CANDIDATES[2] = [(24, 16, 3e-3), (24, 16, 1e-2), (16, 24, 1e-2)]
RESOLVED = 1e-6
"""A wavenumber counts as resolved if it has this share of the greatest power."""


class RealWeights(nn.Module):
    """SOAP takes no complex weights, so those of a spectral convolution are stored as pairs."""

    def __init__(self, weights: Tensor) -> None:
        super().__init__()
        self.pairs, self.shape = nn.Parameter(torch.view_as_real(weights.detach())), weights.shape

    def __getitem__(self, index: tuple) -> Tensor:
        return torch.view_as_complex(self.pairs)[index]


class Peer(FNO):
    # neuraloperator adds its own constructor's arguments to these, and `fit` expects tensors alone.
    state_dict, load_state_dict = nn.Module.state_dict, nn.Module.load_state_dict


def fno(dims: int, modes: int, width: int) -> selfcompose.SelfComposing:
    torch.manual_seed(0)
    # Only Navier-Stokes has a forcing, and so a use for the position.
    place = "grid" if dims == 2 else None
    peer = Peer((modes,) * dims, 1, 1, width, positional_embedding=place)
    for convolution in peer.fno_blocks.convs:
        convolution.weight = RealWeights(convolution.weight.to_tensor())
    return selfcompose.SelfComposing(nn.Identity(), peer, nn.Identity())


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
    parser.add_argument("--refinement", type=int)
    arguments = parser.parse_args()
    keep_freed_memory()
    name, options = arguments.set, {"refinement": arguments.refinement}
    recipe = data_set_class(name)(**{key: value for key, value in options.items() if value})

    def generated(samples: int, seed: int, frames: int) -> np.ndarray:
        path = WORK / f"{name}-{recipe.refinement}-{samples}-{frames}-{seed}.h5"
        if not path.exists():
            selfcompose.generate(name, path, samples, frames=frames, seed=seed, **options)
        return open_data(path).get("u").read()

    training = generated(arguments.samples, TRAINING_SEED, recipe.frames)
    # The standard Navier-Stokes test starts from the tenth frame.
    test = generated(TEST_SAMPLES, TEST_SEED, recipe.frames)[:, 9 * (recipe.dims == 2) :]
    fit = partial(selfcompose.fit, data={"u": training}, trajectory="u", dims=recipe.dims)

    def peer(candidate: tuple, minutes: float) -> selfcompose.Operator:
        *shape, rate = candidate
        return fit(fno(recipe.dims, *shape), depths=1, learning_rate=rate, minutes=minutes)

    trials = {c: peer(c, arguments.minutes / 6).record.errors[1] for c in CANDIDATES[recipe.dims]}
    best = min(trials, key=trials.__getitem__)
    report(fno_validation_errors=list(trials.values()), chosen=best)
    ours = fit(minutes=arguments.minutes, periodic=True).model
    models = {"ours": ours, "fno": peer(best, arguments.minutes).model}
    scores = {k: selfcompose.evaluate(m, {"u": test}, steps=STEPS) for k, m in models.items()}
    error = scores["ours"].relative_l2
    report(
        **{key: found.relative_l2 for key, found in scores.items()},
        holding=scores["ours"].fields["u"].baseline_l2,
        bound_coverage=scores["ours"].bound_coverage,
        seconds=timed(partial(ours.rollout, test[:1, :1], steps=STEPS), 3)[0],
        solver_seconds=solver_seconds(recipe, test, error),
    )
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
