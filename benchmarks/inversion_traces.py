"""Images from the traces of a flawed scanner, against those from an ideal one.

The flaws are gains of ±3 dB, delays of ±0.2 µs, offsets of 0.2 mm, water 15 m/s from the assumed
speed, 3 % dead elements, elements 1.5 mm wide, attenuation with its dispersion, and white noise
20 dB below the traces. With --random, each scan draws its own flaws, some too bad to image.
"""

import argparse

import numpy as np
from common import report
from inversion_scans import IMAGE, SCANNER, TEST_SEEDS, WATER, traces, truth
from scipy import ndimage

import selfcompose
from selfcompose.cli.tuning import keep_freed_memory

CASES = ("ideal", "noise", "water", "no-water", "density")


def scans(case: str, seed: int) -> tuple[dict, dict | None]:
    """The scan of the tissue, and that of water if the case has one."""
    rng = np.random.default_rng(seed)
    if case in ("ideal", "noise"):
        records = traces("ideal", seed)
        if case == "noise":
            records = SCANNER.flawed(records, SCANNER.electronics(rng, 0, 0, 0), rng)
        return SCANNER.scan(records) | {"background": WATER}, None
    electronics = SCANNER.electronics(rng)
    tissue, water = (
        SCANNER.scan(SCANNER.flawed(records, electronics, rng))
        for records in (
            traces("dense" if case == "density" else "directive", seed),
            traces("water"),
        )
    )
    return tissue, water if case == "water" else None


def attenuation_errors(image: np.ndarray, maps: dict) -> list[float]:
    """The relative error of the mean, in each connected region that holds a disc of 10 mm."""
    errors = []
    for tissue in range(1, maps["labels"].max() + 1):
        regions, count = ndimage.label(maps["labels"] == tissue)
        for region in (regions == number + 1 for number in range(count)):
            if ndimage.distance_transform_edt(region).max() * IMAGE["spacing"] >= 0.005:
                errors.append(float(image[region].mean() / maps["attenuation"][region].mean() - 1))
    return errors


def with_random_flaws(number: int, seed: int) -> tuple[dict, dict | None, dict]:
    """Each scan has mild flaws of every kind, and most have one that may be severe."""
    rng = np.random.default_rng([19, number])
    flaws = {"snr": rng.uniform(15, 30), "decibels": 3, "delay": 2e-7, "dead": 0.03}
    severe = {
        "snr": rng.uniform(-15, 12),
        "decibels": rng.uniform(3, 15),
        "delay": rng.uniform(2e-7, 2e-6),
        "dead": rng.uniform(0.1, 0.8),
        "offset": rng.uniform(2e-4, 3e-3),
        "jitter": rng.uniform(2e-8, 5e-7),
        "duration": rng.uniform(40e-6, 75e-6),
        "clipped": rng.uniform(0.1, 0.8),
        "miswired": int(rng.integers(2, 50)),
        "moved": int(rng.integers(1, 4)),
    }
    name = list(severe)[number % len(severe)]
    flaws[name] = severe[name]
    electronics = SCANNER.electronics(rng, flaws["decibels"], flaws["delay"], flaws["dead"])
    electronics[1, rng.choice(SCANNER.count, 2, replace=False)] *= -1
    # Positions that are stated wrongly. Their mean radius stays, since no data could tell it.
    errors = flaws.get("offset", 0) / 2**0.5 * rng.standard_normal(SCANNER.ring.shape)
    errors -= errors.mean(0) + SCANNER.ring * np.sum(errors * SCANNER.ring) / np.sum(
        SCANNER.ring**2
    )
    order = np.arange(SCANNER.count)
    swapped = rng.choice(SCANNER.count, flaws.get("miswired", 0), replace=False)
    order[swapped] = np.roll(swapped, 1)

    def flawed(records: np.ndarray) -> dict:
        if "moved" in flaws:
            # Halfway through, the tissue turns by a few elements. Only an even ring allows this.
            turned = np.roll(records, flaws["moved"], axis=(0, 1))
            records = np.concatenate([records[:32], turned[32:]])
        if "jitter" in flaws:
            spectra, hertz = (
                np.fft.rfft(records),
                np.fft.rfftfreq(records.shape[2], SCANNER.time[1]),
            )
            late = flaws["jitter"] * rng.standard_normal((*records.shape[:2], 1))
            records = np.fft.irfft(spectra * np.exp(-2j * np.pi * hertz * late))
        records = SCANNER.flawed(records, electronics, rng, flaws["snr"])[:, order]
        rail = flaws.get("clipped", np.inf) * np.quantile(np.abs(records).max(axis=2), 0.9)
        kept = np.searchsorted(SCANNER.time, flaws.get("duration", 1))
        scan = SCANNER.scan(records.clip(-rail, rail)[..., :kept], SCANNER.ring + errors)
        return scan | {"time": SCANNER.time[:kept]}

    has_water = rng.random() < 0.5 and "moved" not in flaws
    tissue = flawed(traces("ideal" if "moved" in flaws else "directive", seed))
    return tissue, flawed(traces("water")) if has_water else None, {name: flaws[name]}


def image(scan: dict, water: dict | None, seed: int, attenuation: bool) -> dict:
    maps = truth(seed)
    try:
        found = selfcompose.invert(
            scan, **IMAGE, water=water, truth=maps["speed"], attenuation=attenuation
        )
    except selfcompose.SelfComposeError as error:
        return {"failed": str(error)[:110]}
    figures = {"rmse": found.quality["rmse"], "background": found.background}
    figures |= {"uncertainty": found.report["fit"]["uncertainty"], "steps": len(found.history)}
    if attenuation:
        figures["attenuation_errors"] = attenuation_errors(found.attenuation, maps)
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=TEST_SEEDS)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    parser.add_argument("--random", type=int, nargs=2, metavar=("FIRST", "STOP"), default=(0, 0))
    arguments = parser.parse_args()
    keep_freed_memory()
    for seed in arguments.seeds:
        for case in arguments.cases:
            is_lossy = case not in ("ideal", "noise")
            report(seed=seed, case=case, **image(*scans(case, seed), seed, is_lossy))
    for number in range(*arguments.random):
        seed = arguments.seeds[number % len(arguments.seeds)]
        scan, water, flaw = with_random_flaws(number, seed)
        found = image(scan, water, seed, attenuation=False)
        report(number=number, seed=seed, water=bool(water), **flaw, **found)
