"""Peak memory for 256 sources, and the time of one composition as the map grows."""

from itertools import islice
from math import log

import numpy as np
import torch
from common import TEST_SEED, WORK, isolated, peak_megabytes, report, timed
from wave_cases import SPACING

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.core import loop
from selfcompose.ultrasound.phantoms import breast_phantom
from selfcompose.ultrasound.waves.acoustics import Acoustics
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.iteration import Context, WaveIteration
from selfcompose.ultrasound.waves.scattering import Scatterer


def phantom(side: int) -> np.ndarray:
    return breast_phantom(np.random.default_rng(TEST_SEED), "scattered", side)


def memory() -> dict[str, float]:
    path = WORK / "fields.h5"
    settings = {"spacing": SPACING, "frequency": 5e5, "fields": True, "overwrite": True}
    seconds = timed(lambda: selfcompose.simulate(phantom(480), path, **settings))[0]
    path.unlink()
    return {"seconds_with_fields": seconds, "megabytes": peak_megabytes()}


def ring(side: int) -> dict[str, float]:
    """At a frequency that is solved on a coarser grid."""
    speed, scan = phantom(side), {"spacing": SPACING, "radius": 0.46 * side * SPACING}
    seconds, result = timed(lambda: selfcompose.simulate(speed, frequency=3e5, **scan), 2)
    return {"seconds_at_300khz": seconds, "megabytes": peak_megabytes(), **result.summary()}


@torch.no_grad()
def composition(side: int, factorise: bool) -> dict[str, float]:
    keep_freed_memory()
    acoustics = Acoustics(torch.tensor(phantom(side)), SPACING, 5e5)
    scatterer = Scatterer(acoustics.wavenumber, acoustics.potential(torch.complex64))
    operator = FactorisedGreen if factorise else selfcompose.load("usct").sweeps
    set_up, approximate = timed(lambda: operator(scatterer.wavenumber, scatterer.potential))
    context, incident = Context(scatterer, approximate), scatterer.incident(np.zeros((4, 2)))
    states = islice(loop.states(WaveIteration(), context, incident), 1, None)
    next(states)
    seconds, points = timed(lambda: next(states), 2)[0] / 4, scatterer.potential.numel()
    return {
        "set_up": set_up,
        "seconds_a_source": seconds,
        "ns_over_n_log_n": 1e9 * seconds / (points * log(points)),
    }


if __name__ == "__main__":
    report(**isolated(memory))
    for side in (480, 1520):
        report(side=side, **isolated(ring, side))
    for factorise in (False, True):
        for side in (480, 1520):
            report(side=side, factorise=factorise, **isolated(composition, side, factorise))
