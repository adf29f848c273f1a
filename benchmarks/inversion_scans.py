"""Scans for the benchmarks of inversion from traces, made once by the tests' time-domain solver.

The scanner has 64 elements on a radius of 35 mm, a pulse of 500 kHz, and water of 1515 m/s.
"""

import sys
from pathlib import Path

import numpy as np
from common import WORK

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from ultrasound.scanner import WATER, Scanner

SCANNER = Scanner()
IMAGE = {"shape": (140, 140), "spacing": 5e-4}
TUNING_SEEDS, TEST_SEEDS = (1, 2), (11, 12, 13)
"""The phantoms on which the settings were chosen, and those that were only ever scored."""
SMOOTH_SEEDS = (1, 13)
"""These have edges so soft that ideal data resolve them fully. The others' are sharp."""
POSITIONS = SCANNER.displaced(np.random.default_rng(0))
"""Where the flawed scanner's elements truly are. Its files state the perfect ring."""


def traces(kind: str, seed: int = 0) -> np.ndarray:
    """Each kind adds to the one before: ideal, directive (and lossy), dense. And there is water."""
    path = WORK / f"traces-{kind}-{seed}.npy"
    if not path.exists():
        maps = SCANNER.phantom(seed, seed not in SMOOTH_SEEDS)
        directive = {"attenuation": maps["attenuation"], "width": SCANNER.width}
        options = {
            "ideal": {},
            "directive": directive,
            "dense": directive | {"density": maps["density"]},
            "water": {"width": SCANNER.width},
        }[kind]
        speed = np.full_like(maps["speed"], WATER) if kind == "water" else maps["speed"]
        positions = SCANNER.ring if kind == "ideal" else POSITIONS
        WORK.mkdir(exist_ok=True)
        np.save(path, SCANNER.record(speed, positions, **options))
    return np.load(path)


def truth(seed: int) -> dict[str, np.ndarray]:
    """A phantom's maps on the image's grid."""
    return {
        name: SCANNER.sampled(values, **IMAGE, order=0 if name == "labels" else 3)
        for name, values in SCANNER.phantom(seed, seed not in SMOOTH_SEEDS).items()
    }
