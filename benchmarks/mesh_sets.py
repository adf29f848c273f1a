"""The three sets on plane meshes, in one form."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import meshio
import numpy as np
import torch
from common import TEST_SEED, TRAINING_SEED, dataset


@dataclass(frozen=True)
class Meshes:
    points: list[np.ndarray]
    triangles: list[np.ndarray]
    fields: dict[str, list[np.ndarray]]
    """Each sample is (point, channel). For a time step it is (2, point, channel)."""

    @property
    def is_in_time(self) -> bool:
        return next(iter(self.fields.values()))[0].ndim == 3

    @property
    def keys(self) -> dict[str, Any]:
        return {"trajectory" if self.is_in_time else "target": list(self.fields)}

    def part(self, rows: np.ndarray) -> Meshes:
        def some(values: list[np.ndarray]) -> list[np.ndarray]:
            return [values[row] for row in rows]

        fields = {key: some(values) for key, values in self.fields.items()}
        return Meshes(some(self.points), some(self.triangles), fields)

    def arrays(self) -> dict[str, np.ndarray]:
        """As `fit` takes them, padded with masked points."""
        most = max(map(len, self.points))

        def stacked(samples: list[np.ndarray]) -> np.ndarray:
            stack = np.ma.masked_all(
                (len(samples), *samples[0].shape[:-2], most, samples[0].shape[-1])
            )
            for row, values in zip(stack, samples, strict=True):
                row[..., : values.shape[-2], :] = values
            return stack

        return {key: stacked(values) for key, values in (self.fields | {"xy": self.points}).items()}


def plates(samples: int, seed: int, resolution: int = 32) -> Meshes:
    folder = dataset("plates", resolution, samples, seed, suffix="")
    meshes = [meshio.read(folder / f"sample_{number}.vtu") for number in range(samples)]
    fields = {
        key: [mesh.point_data[key].reshape(len(mesh.points), -1) for mesh in meshes]
        for key in ("displacement", "stress")
    }
    return Meshes([m.points[:, :2] for m in meshes], [m.cells[0].data for m in meshes], fields)


def holed_poisson(folder: Path) -> Meshes:
    data = torch.load(folder / "holed_poisson.pt", weights_only=True)
    points = np.stack([data["x"].T, data["y"].T], axis=-1)
    return Meshes(
        list(points),
        [data["triang"].numpy()] * len(points),
        {"u": list(data["u"].T[..., None].numpy())},
    )


def cylinder_flow(folder: Path) -> Meshes:
    """Each sample is one step. The first ten frames, which switch the inflow on, are left out."""
    folder = folder / "cylinder_flow"
    frames = {
        key: np.load(folder / f"snapshots_{key}.npy")[10:] for key in ("vx", "vy", "pressure")
    }
    steps = {key: list(np.stack([u[:-1], u[1:]], axis=1)[..., None]) for key, u in frames.items()}
    points, cells, count = (
        np.load(folder / "pts.npy")[:, :2],
        np.load(folder / "cells.npy"),
        len(steps["vx"]),
    )
    return Meshes([points] * count, [cells] * count, steps)


def splits(name: str, folder: Path) -> tuple[Meshes, Meshes, Meshes]:
    """For training, for validation and for testing."""
    if name == "plates":
        known, test = plates(400, TRAINING_SEED), plates(40, TEST_SEED)
    else:
        whole = {"holed_poisson": holed_poisson, "cylinder_flow": cylinder_flow}[name](folder)
        rows = np.arange(len(whole.points))
        known, test = whole.part(rows[rows % 6 != 3]), whole.part(rows[rows % 6 == 3])
    rows = np.arange(len(known.points))
    return known.part(rows[rows % 10 != 5]), known.part(rows[rows % 10 == 5]), test
