"""Training on an HDF5 file larger than the memory allowed, against the same samples in memory.

The file repeats generated samples, each scaled a little differently. Its pages are dropped from
the system's cache before the first step, so that steps read from the disk.
"""

import argparse
import os
import time
from pathlib import Path

import h5py
from common import TRAINING_SEED, WORK, dataset, isolated, peak_megabytes, report

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory

SAMPLES = 1064


def write(path: Path, gigabytes: float) -> None:
    small = dataset("darcy-rough", 128, SAMPLES, TRAINING_SEED)
    with h5py.File(small) as given, h5py.File(path, "w") as file:
        repeats = round(gigabytes * 1e9 / small.stat().st_size)
        for key, power in (("coeff", 1), ("sol", -1)):
            values = given[key][:]
            store = file.create_dataset(key, (repeats * SAMPLES, 128, 128), "f4")
            for k in range(repeats):
                store[k * SAMPLES : (k + 1) * SAMPLES] = values * (1 + k / 1000) ** power


def train(path: Path, seconds: float) -> dict[str, float]:
    keep_freed_memory()
    start, moments = time.perf_counter(), []

    def drop_cache_once(fraction: float, status: str) -> None:
        if not moments:
            moments.append(time.perf_counter())
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            moments.append(time.perf_counter())
        moments.append(time.perf_counter())

    selfcompose.fit("unet-self", path, minutes=seconds / 60, depths=5, progress=drop_cache_once)
    return {
        "gigabytes": path.stat().st_size / 1e9,
        "seconds_to_first_step": moments[0] - start,
        "steps_a_second": (len(moments) - 3) / (moments[-1] - moments[1]),
        "megabytes": peak_megabytes(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    large = WORK / "large.h5"
    write(large, arguments.gigabytes)
    os.sync()
    files = (dataset("darcy-rough", 128, SAMPLES, TRAINING_SEED), large)
    held, streamed = (isolated(train, path, arguments.seconds) for path in files)
    large.unlink()
    report(held=held, streamed=streamed, share=streamed["steps_a_second"] / held["steps_a_second"])
