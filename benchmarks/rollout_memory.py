"""Peak memory against the steps of a rollout and the size of a training set, in fresh processes."""

from pathlib import Path

import h5py
import numpy as np
from common import WORK, isolated, peak_megabytes, report

import selfcompose

SIDE, FRAMES = 64, 40


def trajectories(count: int) -> Path:
    """Waves that travel with one speed. Each takes 0.66 MB."""
    path = WORK / f"travelling-{count}.h5"
    if not path.exists():
        line = np.arange(SIDE) - np.arange(FRAMES)[:, None, None] + np.arange(SIDE)[:, None]
        with h5py.File(path, "w") as file:
            stored = file.create_dataset("u", (count, FRAMES, SIDE, SIDE), "f4")
            for row in range(count):
                stored[row] = np.sin(2 * np.pi * line / SIDE + row)
    return path


def train(count: int) -> float:
    settings = {"trajectory": "u", "periodic": True, "depths": 1, "minutes": 0.1, "resume": True}
    selfcompose.fit(None, trajectories(count), WORK / f"travelling-{count}", dims=2, **settings)
    return peak_megabytes()


def predict(steps: int) -> float:
    start = h5py.File(trajectories(2))["u"][:, :1]
    run, output = WORK / "travelling-2000", WORK / "travelling-later.h5"
    selfcompose.predict(run, start, output, steps=steps, overwrite=True, extrapolate=True)
    return peak_megabytes()


if __name__ == "__main__":
    # Both sets are past the 1 GiB up to which one is held in memory.
    for count in (2000, 6000):
        gigabytes = trajectories(count).stat().st_size / 2**30
        report(gigabytes=gigabytes, megabytes_to_train=isolated(train, count))
    for steps in (100, 1000):
        report(steps=steps, megabytes_to_predict=isolated(predict, steps))
