"""Images from ring data: 256 elements, 300 to 650 kHz, unknown amplitudes, default settings.

The data come from a grid twice as fine as the image's, so that the inversion does not meet its
own discretisation. With --superlu, the same inversion runs on SciPy's sparse solver.
"""

import argparse
import hashlib
import shutil
from pathlib import Path

import numpy as np
import wave_peers
from common import WORK, isolated, peak_megabytes, report, timed
from scipy import fft, ndimage
from wave_cases import RING, SIDE, SPACING, parse, phantoms

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory
from selfcompose.ultrasound.inversion import misfit
from selfcompose.ultrasound.inversion.quality import quality
from selfcompose.ultrasound.recordings import far_pairs, with_noise
from selfcompose.ultrasound.waves.acoustics import WATER


def recorded(name: str, speed: np.ndarray, khz: list[int]) -> Path:
    identity = hashlib.sha256(speed.tobytes() + str(khz).encode()).hexdigest()[:8]
    path = WORK / f"ring-{name}-{identity}.npz"
    if not path.exists():
        fine = ndimage.zoom(speed - WATER, 2, order=3, mode="grid-constant", grid_mode=True)
        # Splines ring on for ever, which would make the whole map a scatterer.
        fine = WATER + np.where(abs(fine) > 0.01, fine, 0)
        scan = {"spacing": SPACING / 2, "frequency": [1e3 * f for f in khz]}
        selfcompose.simulate(fine, path, **scan, tolerance=5e-3, random_amplitudes=True)
        ours = np.load(path)["data"][-1, :1, 1:]
        scan["frequency"] = scan["frequency"][-1]
        exact = selfcompose.simulate(fine, **scan, sources=[0], method="reference")
        ratio = ours / exact.arrays["data"][0, :, 1:]
        report(phantom=name, data_error_against_reference=float(np.std(ratio) / abs(ratio.mean())))
    return path


def ceiling(speed: np.ndarray, hertz: float) -> float:
    """The PSNR of the truth, cut off at twice the top wavenumber."""
    cycles = fft.fftfreq(SIDE, SPACING)
    kept = np.hypot(cycles[:, None], cycles) <= 2 * hertz / WATER
    return quality(fft.ifft2(fft.fft2(speed) * kept).real, speed, WATER)["psnr"]


def image(path: Path, truth: np.ndarray, snr: float, superlu: bool, output: Path) -> dict:
    keep_freed_memory()
    if superlu:
        misfit.FactorisedGreen = wave_peers.superlu_green
    arrays, rng = dict(np.load(path)), np.random.default_rng(0)
    if snr < np.inf:
        far = far_pairs(RING, arrays["sources"])
        arrays["data"] = np.stack([with_noise(rng, data, far, snr) for data in arrays["data"]])
    settings = {"shape": (SIDE, SIDE), "spacing": SPACING, "truth": truth, "overwrite": True}
    # What an interrupted run left would be resumed, and shorten the time.
    shutil.rmtree(output.with_name(f".{output.name}.state"), ignore_errors=True)
    seconds, result = timed(lambda: selfcompose.invert(arrays, output, **settings))
    return {"seconds": seconds, "megabytes": peak_megabytes(), **result.summary()}


if __name__ == "__main__":
    extra = argparse.ArgumentParser(add_help=False)
    extra.add_argument("--snr", type=float, nargs="+", default=[np.inf, 10])
    extra.add_argument("--superlu", action="store_true")
    arguments = parse(__doc__, list(range(300, 651, 50)), parents=[extra])
    # The settings were chosen on phantoms of other seeds.
    for name, speed in phantoms(arguments, seed=3):
        path, best = recorded(name, speed, arguments.khz), ceiling(speed, 1e3 * max(arguments.khz))
        for snr in arguments.snr:
            for superlu in (False, True)[: 1 + arguments.superlu]:
                found = isolated(image, path, speed, snr, superlu, WORK / f"image-{name}-{snr}.npy")
                report(phantom=name, snr=str(snr), superlu=superlu, ceiling=best, **found)
