"""The media and geometry of the wave benchmarks: 480 x 480 at 0.5 mm, in a ring of 256."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from common import TEST_SEED

from selfcompose.io.maps import SPEED_KEYS, open_maps
from selfcompose.ultrasound.phantoms import DENSITIES, breast_phantom
from selfcompose.ultrasound.solver import WaveSolver
from selfcompose.ultrasound.waves.acoustics import WATER, Acoustics, ring_positions

SIDE, SPACING = 480, 5e-4
RING = ring_positions(256, 0.1106)
REAL = ("breast_3201.mat", "anastasio2D-TrueModel.h5")


def parse(
    description: str, frequencies: list[int], densities: tuple = DENSITIES, parents: Sequence = ()
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, parents=parents)
    parser.add_argument("folder", type=Path, nargs="?", help=f"holds {' and '.join(REAL)}")
    parser.add_argument("--khz", type=int, nargs="+", default=frequencies)
    parser.add_argument("--densities", nargs="*", default=densities)
    return parser.parse_args()


def phantoms(
    arguments: argparse.Namespace, seed: int = TEST_SEED
) -> Iterator[tuple[str, np.ndarray]]:
    for density in arguments.densities:
        rng = np.random.default_rng([seed, DENSITIES.index(density)])
        yield density, breast_phantom(rng, density)
    for name in REAL if arguments.folder else ():
        speed = open_maps(arguments.folder / name, SPEED_KEYS, None, 2).read(0)
        padding = [((SIDE - n) // 2, (SIDE - n + 1) // 2) for n in speed.shape]
        yield name, np.pad(speed, padding, constant_values=WATER)


def cases(arguments: argparse.Namespace) -> Iterator[tuple[dict, Acoustics]]:
    for name, speed in phantoms(arguments):
        for khz in arguments.khz:
            yield {"phantom": name, "khz": khz}, Acoustics(torch.tensor(speed), SPACING, 1e3 * khz)


def reference_fields(acoustics: Acoustics, elements: np.ndarray) -> Iterator[torch.Tensor]:
    """The true field of each element, to a residual of 1e-7."""
    for solution in WaveSolver(acoustics, None, "reference", 1e-4).solve(
        acoustics.indices(elements)
    ):
        yield from solution.field()
