"""The default model on a set of meshes, against GINO and against interpolating to a grid and back.

All three go through `fit`, so they have the same loss, optimiser, test of mirrors and processor
time. On the grid it is the default model too. Each peer gets the better of two settings, each tried
for a quarter of the time and judged by validation. Errors are at the meshes' nodes.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import TEST_SEED, WORK, report
from matplotlib.tri import LinearTriInterpolator, Triangulation
from mesh_sets import Meshes, plates, splits
from neuralop_peers import Gino, for_fit
from scipy.interpolate import RegularGridInterpolator
from scipy.spatial import KDTree

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory

GINO_CANDIDATES = [(16, 24, 1e-2), (24, 16, 1e-2)]
"""The side of a square with as many nodes as its grid, the width, and the learning rate."""
GRID_CANDIDATES = [32, 64]
"""The side of a square with as many nodes as the grid."""

type Predictor = Callable[[Meshes], dict[str, list[np.ndarray]]]


def error(predict: Predictor, meshes: Meshes) -> float:
    """The mean over the fields and the samples."""
    found, errors = predict(meshes), []
    for key, samples in meshes.fields.items():
        for values, truth in zip(found[key], samples, strict=True):
            truth = truth[1] if meshes.is_in_time else truth
            difference = values.reshape(-1, truth.shape[1])[: len(truth)] - truth
            errors.append(np.linalg.norm(difference) / np.linalg.norm(truth))
    return float(np.mean(errors))


def predictions(model: selfcompose.Operator, arrays: dict, meshes: Meshes) -> dict:
    if meshes.is_in_time:
        arrays = arrays | {key: arrays[key][:, :1] for key in meshes.fields}
    found = selfcompose.predict(model, arrays, extrapolate=True)
    return found if isinstance(found, dict) else dict.fromkeys(meshes.fields, found)


def on_points(network: object, run: str, minutes: float, **settings: object) -> Predictor:
    data, held_out = training.arrays(), validation.arrays()
    model = fit(network, data, run, minutes, validation=held_out, points="xy", **settings)
    return lambda meshes: predictions(model, meshes.arrays(), meshes)


def gino(candidate: tuple, minutes: float) -> Predictor:
    torch.manual_seed(0)
    side, width, rate = candidate
    outputs = sum(samples[0].shape[-1] for samples in training.fields.values())
    points = torch.tensor(np.concatenate(training.points))
    network = for_fit(Gino(points, outputs * training.is_in_time, outputs, side, width))
    return on_points(network, f"gino-{side}-{width}", minutes, depths=1, learning_rate=rate)


def on_grid(side: int, minutes: float) -> Predictor:
    """Linear on the triangles. Outside is the nearest node's value, and a channel says where."""
    every = np.concatenate(training.points)
    low, high = every.min(axis=0), every.max(axis=0)
    sizes = 4 * np.round(side * (high - low) / np.prod(high - low) ** 0.5 / 4).astype(int)
    axes = list(map(np.linspace, low, high, sizes, strict=True))
    nodes = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)

    def arrays(meshes: Meshes) -> dict[str, np.ndarray]:
        rows = []
        for number, (points, cells) in enumerate(zip(meshes.points, meshes.triangles, strict=True)):
            mesh, nearest = Triangulation(*points.T, cells), KDTree(points).query(nodes)[1]
            row = {"inside": (mesh.get_trifinder()(*nodes.T) >= 0).reshape(sizes)}
            for key, samples in meshes.fields.items():
                values = np.moveaxis(samples[number], -2, -1)
                planes = [
                    LinearTriInterpolator(mesh, z)(*nodes.T).filled(z[nearest])
                    for z in values.reshape(-1, len(points))
                ]
                row[key] = np.reshape(planes, (*values.shape[:-1], *sizes))
            rows.append(row)
        return {key: np.stack([row[key] for row in rows]) for key in rows[0]}

    settings = {
        "validation": arrays(validation),
        "inputs": "inside",
        "dims": 2,
        "channel_axis": "first",
    }
    model = fit(None, arrays(training), f"grid-{side}", minutes, **settings)

    def predict(meshes: Meshes) -> dict[str, list[np.ndarray]]:
        def back(planes: np.ndarray, points: np.ndarray) -> np.ndarray:
            values = np.moveaxis(planes.reshape(-1, *sizes), 0, -1)
            return RegularGridInterpolator(axes, values, bounds_error=False, fill_value=None)(
                points
            )

        found = predictions(model, arrays(meshes), meshes)
        return {key: list(map(back, u, meshes.points, strict=True)) for key, u in found.items()}

    return predict


def fit(
    network: object, data: dict, run: str, minutes: float, **settings: object
) -> selfcompose.Operator:
    folder = WORK / f"meshes-{arguments.set}" / f"{run}-{minutes:g}"
    settings |= training.keys | {"minutes": minutes, "clock": "processor", "resume": True}
    return selfcompose.fit(network, data, folder, **settings).model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=["plates", "holed_poisson", "cylinder_flow"])
    parser.add_argument("folder", type=Path, nargs="?", help="of the public files")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--models", nargs="+", default=["ours", "gino", "grid"])
    arguments = parser.parse_args()
    keep_freed_memory()
    training, validation, test = splits(arguments.set, arguments.folder)
    if "ours" in arguments.models:
        ours = on_points(None, "ours", arguments.minutes)
        report(ours=error(ours, test))
        if arguments.set == "plates":
            # The same plates, meshed with about half and twice as many nodes.
            others = [plates(len(test.points), TEST_SEED, side) for side in (22, 47)]
            counts = [
                np.mean(list(map(len, meshes.points))) for meshes in (others[0], test, others[1])
            ]
            report(nodes=counts, coarser_and_finer=list(map(partial(error, ours), others)))
    for name, peer, candidates in (
        ("gino", gino, GINO_CANDIDATES),
        ("grid", on_grid, GRID_CANDIDATES),
    ):
        if name in arguments.models:
            trials = {c: error(peer(c, arguments.minutes / 4), validation) for c in candidates}
            best = min(trials, key=trials.__getitem__)
            found = error(peer(best, arguments.minutes), test)
            report(**{name: found}, validation_errors=list(trials.values()), chosen=best)
