"""The clinical size: 512 elements on a radius of 110 mm, 0.3 to 1.25 MHz, and an image of 801².

The data come from `simulate`, with attenuation, gains, delays, offsets, water of 1515 m/s and noise
at 20 dB, and there is no scan of water. Making them takes about as long as imaging them, and they
are kept. With --fatty, a fatty breast is instead imaged from 500 kHz up, by a ring of 256.
"""

import argparse
from pathlib import Path

import numpy as np
from common import WORK, isolated, peak_megabytes, report, timed

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.ultrasound.phantoms import breast_phantom
from selfcompose.ultrasound.waves.acoustics import ring_positions

CLINICAL = {"count": 512, "khz": range(300, 1251, 50), "points": 801, "spacing": 2.75e-4}
FATTY = {"count": 256, "khz": range(500, 651, 50), "points": 480, "spacing": 5e-4}


def record(path: Path, speed: np.ndarray, size: dict, device: str) -> None:
    rng, count, hertz = np.random.default_rng(0), size["count"], 1e3 * np.array(size["khz"])
    ring, angles = ring_positions(count, 0.11), rng.uniform(0, 2 * np.pi, count)
    data = selfcompose.simulate(
        speed,
        spacing=size["spacing"],
        frequency=hertz,
        attenuation=np.where(speed == 1515, 0, np.interp(speed, [1440, 1560], [0.4, 0.8])),
        elements=ring + 2e-4 * np.stack([np.cos(angles), np.sin(angles)], axis=1),
        tolerance=0.02,
        snr=20,
        device=device,
    ).arrays["data"]
    for shape in ((count, 1), (1, count)):
        late = 2 * np.pi * hertz[:, None, None] * rng.uniform(-2e-7, 2e-7, shape)
        data *= 10 ** (rng.uniform(-3, 3, shape) / 20) * np.exp(1j * late)
    np.savez(path, data=data, frequencies=hertz, elements=ring, sources=np.arange(count))


def image(path: Path, speed: np.ndarray, spacing: float, device: str) -> dict:
    keep_freed_memory()
    settings = {"shape": speed.shape, "spacing": spacing, "truth": speed, "device": device}
    try:
        seconds, found = timed(lambda: selfcompose.invert(path, **settings))
    except selfcompose.ConvergenceError as error:
        return {"failed": str(error)}
    figures = {"misfit": found.misfit, "steps": len(found.history), **found.quality}
    return {"seconds": seconds, "megabytes": peak_megabytes(), **figures}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--fatty", action="store_true")
    parser.add_argument("--seed", type=int, default=31, help="20 and 21 served for tuning")
    arguments = parser.parse_args()
    size, density = (FATTY, "fatty") if arguments.fatty else (CLINICAL, "scattered")
    rng = np.random.default_rng(arguments.seed)
    speed = breast_phantom(rng, density, size["points"], size["spacing"]) + 15
    path = WORK / f"clinical-{density}-{arguments.seed}.npz"
    if not path.exists():
        WORK.mkdir(exist_ok=True)
        isolated(record, path, speed, size, arguments.device)
    found = isolated(image, path, speed, size["spacing"], arguments.device)
    report(phantom=density, seed=arguments.seed, device=arguments.device, **found)
