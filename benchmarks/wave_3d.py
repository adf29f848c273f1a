"""`simulate` on a 3D breast against the Krylov solvers, at an error of 1e-3.

Times run from the map to the whole field of one source. A peer is told beforehand how many
iterations it needs. A sparse factorisation of this size does not fit in memory.
"""

import argparse
from functools import partial
from itertools import islice

import numpy as np
import torch
import wave_peers
from common import TEST_SEED, report
from wave_cases import SPACING
from wave_speed import MOST_ITERATIONS, TOLERANCE, cold

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core.metrics import relative_errors
from selfcompose.ultrasound.phantoms import breast_phantom
from selfcompose.ultrasound.waves.acoustics import Acoustics
from selfcompose.ultrasound.waves.scattering import Scatterer

PEERS = {"gmres": wave_peers.gmres, "bicgstab": wave_peers.bicgstab}


def fields(peer: object, acoustics: Acoustics, element: np.ndarray) -> object:
    scatterer = Scatterer(acoustics.wavenumber, acoustics.potential(torch.complex64))
    point = acoustics.indices(element)
    for iterate in peer(scatterer)(scatterer.incident(point)):
        yield lambda iterate=iterate: acoustics.scale * scatterer.field(point, iterate())


def field_after(iterations: int, *case: object) -> torch.Tensor:
    return next(islice(fields(*case), iterations - 1, None))()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--khz", type=float, default=500)
    parser.add_argument("--densities", nargs="+", default=["fatty", "dense"])
    arguments = parser.parse_args()
    keep_freed_memory()
    element = np.array([[0.46 * arguments.side * SPACING, 0, 0]])
    for density in arguments.densities:
        speed = breast_phantom(np.random.default_rng(TEST_SEED), density, arguments.side, dims=3)
        acoustics = Acoustics(torch.tensor(speed), SPACING, 1e3 * arguments.khz)
        scan = {"spacing": SPACING, "frequency": acoustics.frequency, "elements": element}
        ours = partial(selfcompose.simulate, speed, **scan, dims=3, fields=True)
        truth = torch.tensor(ours(method="reference", tolerance=1e-2).arrays["field"][0])
        seconds, found = {}, {}
        for model in ("usct-3d", "untrained"):
            result = ours(model=model)
            error = relative_errors(torch.tensor(result.arrays["field"][0]), truth).item()
            found[model] = {"depth": result.depth, "error": error}
            seconds[model] = cold(partial(ours, model=model), 2)
        for name, peer in PEERS.items():
            iterates = enumerate(islice(fields(peer, acoustics, element), MOST_ITERATIONS), 1)
            found[name] = next(
                n for n, field in iterates if relative_errors(field(), truth) <= TOLERANCE
            )
            seconds[name] = cold(partial(field_after, found[name], peer, acoustics, element), 2)
        speedup = min(seconds[name] for name in PEERS) / seconds["usct-3d"]
        report(phantom=density, seconds=seconds, iterations=found, speedup=speedup)
