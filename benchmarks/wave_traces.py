"""The relative error of `simulate`'s traces, against the tests' solver in the time domain.

That solver works on a grid of 0.33 mm, and `simulate` is given the maps at 0.5 mm.
"""

import numpy as np
from common import report
from inversion_scans import POSITIONS, SCANNER, SMOOTH_SEEDS, WATER
from ultrasound import time_domain

import selfcompose

SOURCES = [0, 20]

if __name__ == "__main__":
    maps = SCANNER.phantom(SMOOTH_SEEDS[-1], sharp=False)
    speed, density = (
        (water + SCANNER.sampled(maps[name] - water, (110, 110), 5e-4).round(2))
        for name, water in (("speed", WATER), ("density", 1000))
    )
    pulse = {"traces": True, "pulse": SCANNER.centre, "duration": SCANNER.duration}
    ours = selfcompose.simulate(
        speed, spacing=5e-4, density=density, elements=POSITIONS, sources=SOURCES, **pulse
    ).arrays
    arguments = (SCANNER.spacing, POSITIONS, ours["pulse"], ours["time"], SCANNER.centre)
    theirs = time_domain.record(maps["speed"], *arguments, sources=SOURCES, density=maps["density"])
    errors = np.linalg.norm(ours["traces"] - theirs, axis=2) / np.linalg.norm(theirs, axis=2)
    errors = errors[np.not_equal.outer(SOURCES, range(SCANNER.count))]
    report(traces=len(errors), least=errors.min().item(), greatest=errors.max().item())
