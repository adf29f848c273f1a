"""A trained model's error bound, and its error at four times the trained depth.

The model is a run on `darcy-rough`, `darcy-smooth` or `usct`. Unfamiliar inputs keep its grid, but
are of kinds that it never saw. With a folder of public files, a wave model is also scored on the
real phantoms, scaled to fit its grid.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import report
from scipy import ndimage, stats
from wave_cases import REAL

import selfcompose
from selfcompose.darcy.datasets import DarcySet, two_phase
from selfcompose.io.maps import SPEED_KEYS, open_maps
from selfcompose.ultrasound.datasets import Ultrasound
from selfcompose.ultrasound.phantoms import DENSITIES, breast_phantom
from selfcompose.ultrasound.waves.acoustics import WATER

SEED = 2
"""Neither the training sets' nor the test sets'."""
BREAST_SHARE = 0.55
"""Of the grid's side. It is the middle of the generated breasts' range."""

type Arrays = dict[str, np.ndarray]


def darcy_kinds(side: int, name: str, refinement: int) -> dict[str, Callable[..., Arrays]]:
    low, tau_squared = {"darcy-smooth": (3, 9), "darcy-rough": (2, 20)}[name]

    def sample(low: float, tau_squared: float, rng: np.random.Generator, index: int) -> Arrays:
        class Kind(DarcySet):
            def coefficient(self, rng: np.random.Generator, nodes: int) -> np.ndarray:
                return two_phase(rng, nodes, low, tau_squared)

        return Kind(resolution=side, refinement=refinement).sample(rng, index)

    return {
        "familiar": partial(sample, low, tau_squared),
        "finer patches": partial(sample, low, 50 * tau_squared),
        "twice the contrast": partial(sample, low / 2, tau_squared),
    }


def wave_kinds(recipe: Ultrasound) -> dict[str, Callable[..., Arrays]]:
    def sample(gain: float, spacing: float, rng: np.random.Generator, index: int) -> Arrays:
        speed = breast_phantom(rng, DENSITIES[index % 4], recipe.resolution, spacing)
        return recipe.with_fields(WATER + gain * (speed - WATER))

    return {
        "familiar": partial(sample, 1, recipe.spacing),
        "finer tissue": partial(sample, 1, 3 * recipe.spacing),
        "1.5 times the contrast": partial(sample, 1.5, recipe.spacing),
    }


def real_phantoms(folder: Path, recipe: Ultrasound) -> Iterator[tuple[str, Arrays]]:
    for name in REAL:
        contrast = open_maps(folder / name, SPEED_KEYS, None, 2).read(0) - WATER
        (box,) = ndimage.find_objects((abs(contrast) > 1).astype(int))
        zoom = BREAST_SHARE * recipe.resolution / max(contrast[box].shape)
        # Blurring over a new cell first keeps fine tissue from aliasing.
        small = ndimage.zoom(ndimage.gaussian_filter(contrast[box], 0.4 / zoom), zoom, order=1)
        room = [recipe.resolution - n for n in small.shape]
        speed = WATER + np.pad(small, [(n // 2, (n + 1) // 2) for n in room])
        yield name, recipe.with_fields(speed.astype(np.float32))


def errors_and_bounds(
    model: selfcompose.Operator, samples: list[Arrays], depth: int | None = None
) -> np.ndarray:
    """Rows of each sample's error, its bound and the depth that it used."""
    rows = []
    for sample in samples:
        *inputs, truth = sample.values()
        found = model.estimate(*inputs, depth=depth, extrapolate=True)
        wrong, right = (
            np.linalg.norm(x, axis=(-2, -1)) for x in (found.prediction.numpy() - truth, truth)
        )
        rows.append([np.mean(wrong / right), found.error_bound.mean(), found.depth_used.max()])
    return np.array(rows, float).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a run's folder or a shipped name")
    parser.add_argument("set", choices=["darcy-rough", "darcy-smooth", "usct"])
    parser.add_argument("--folder", type=Path, help=f"holds {' and '.join(REAL)}")
    parser.add_argument("--refinement", type=int, default=2, help="of the Darcy set")
    parser.add_argument(
        "--samples", type=int, default=200, help="familiar; a quarter of each other"
    )
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    model = selfcompose.load(arguments.model)
    side = model.layout.grid[0]
    if arguments.set == "usct":
        recipe = Ultrasound(resolution=side)
        kinds = wave_kinds(recipe)
        for name, sample in real_phantoms(arguments.folder, recipe) if arguments.folder else ():
            error, bound, _ = errors_and_bounds(model, [sample])[:, 0]
            report(phantom=name, error=error, bound=bound)
    else:
        kinds = darcy_kinds(side, arguments.set, arguments.refinement)
    found = {}
    for kind, make in kinds.items():
        count = arguments.samples // (1 if kind == "familiar" else 4)
        samples = [make(np.random.default_rng([SEED, i]), i) for i in range(count)]
        errors, bounds, _ = found[kind] = errors_and_bounds(model, samples)
        far, _, used = errors_and_bounds(model, samples, 4 * model.depths[-1])
        best = min(errors_and_bounds(model, samples, d)[0].mean() for d in model.depths[-3:])
        report(
            kind=kind,
            error=errors.mean(),
            coverage=np.mean(errors <= bounds),
            bound_over_error=np.median(bounds / errors),
            four_times_deeper_over_best=far.mean() / best,
            mean_depth_there=used.mean(),
        )
    # The mixture is half familiar.
    found["familiar"] = found["familiar"][:, : arguments.samples // 2]
    errors, bounds, _ = np.concatenate(list(found.values()), axis=1)
    report(spearman=stats.spearmanr(errors, bounds).statistic)
