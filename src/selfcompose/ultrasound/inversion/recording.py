"""A scanner's data: read, checked, and calibrated on the paths that cross only water."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import pi

import numpy as np
from scipy.spatial.distance import cdist

from selfcompose.core.errors import InputError
from selfcompose.core.grids import first_invalid
from selfcompose.io.arrays import Array, Values
from selfcompose.io.maps import read_positions
from selfcompose.io.reading import Collection
from selfcompose.ultrasound.recordings import far_pairs
from selfcompose.ultrasound.waves.acoustics import WATER
from selfcompose.ultrasound.waves.sources import green

MAX_ELEMENTS = 2048
_MOST_WAVELENGTHS = 600
_WATER_SHARE = 0.2
"""The shortest paths of each source are taken to miss the tissue."""
_COHERENT = 0.5
_SILENT = 1e-3


@dataclass(frozen=True, eq=False)
class Recording:
    data: Values
    """By (frequency, source, element), with rising frequencies."""
    frequencies: Values
    elements: Values
    sources: Values
    background: float
    used: Values
    """By (source, element): neither too near nor dead."""
    water: Values
    """What the elements would record with no tissue, at the amplitudes of the sources."""
    dead: list[int]


def read_recording(file: Collection, mute: float, dead: Sequence[int]) -> Recording:
    data, frequencies, elements, sources = _datasets(file)
    stated = file.find("background")
    background = float(stated.read().flat[0]) if stated else WATER
    if not 0 < background < np.inf or not all(0 <= element < len(elements) for element in dead):
        raise InputError(
            f"{file.origin}: the background must be a speed in m/s, and dead elements are "
            f"numbered from 0 to {len(elements) - 1}"
        )
    distances, used = cdist(elements[sources], elements), far_pairs(elements, sources, mute)
    used &= (
        (distances > 0) & ~np.isin(sources, dead)[:, None] & ~np.isin(range(len(elements)), dead)
    )
    if not used.any():
        raise InputError(
            f"{file.origin}: no two live elements are {mute:.3g} m apart (the farthest are "
            f"{distances.max():.3g} m); give 'elements' in metres, or a lower --mute"
        )
    span = distances.max() * frequencies[-1] / background
    if span > _MOST_WAVELENGTHS:
        raise InputError(
            f"{file.origin}: the elements span {span:.0f} wavelengths, which is not plausible; "
            "give 'elements' in metres, 'frequencies' in Hz and 'background' in m/s"
        )
    water = green(2 * pi * frequencies[:, None, None] / background * distances, 1.0, 2)
    short = used & (distances <= np.quantile(distances[used], _WATER_SHARE))
    _require_water_paths(file.origin, data, water, short)
    senders, receivers = _failed(data, water * amplitudes(data, water, short), short)
    used &= ~senders[:, None] & ~receivers
    found = sorted({*dead, *sources[senders].tolist(), *np.flatnonzero(receivers).tolist()})
    water *= amplitudes(data, water, short & used)
    return Recording(data, frequencies, elements, sources, background, used, water, found)


def amplitudes(data: Values, model: Values, used: Values) -> Values:
    """The factor of each source that fits the model to the data best, shaped to multiply it."""
    power = np.sum(used * np.abs(model) ** 2, axis=-1, keepdims=True)
    product = np.sum(used * model.conj() * data, axis=-1, keepdims=True)
    return np.asarray(product / np.where(power > 0, power, 1))


def _datasets(file: Collection) -> tuple[Values, Values, Values, Values]:
    given, listed, numbered = map(file.get, ("data", "frequencies", "sources"))
    elements = read_positions({"elements": file.get("elements").read()}, 2)
    frequencies, sources = listed.read().ravel().astype(float), numbered.read().ravel()
    expected = (len(frequencies), len(sources), len(elements))
    if (
        given.shape not in (expected, (1, *expected))
        or given.dtype.kind != "c"
        or len(elements) > MAX_ELEMENTS
    ):
        raise InputError(
            f"{given} is {given.dtype} of shape {given.shape}, but must be complex and shaped "
            f"(frequency, source, element) = {expected}, with at most {MAX_ELEMENTS} elements"
        )
    _require(listed, (frequencies > 0) & (frequencies < np.inf), "positive, in Hz")
    _require(
        numbered, np.isin(sources, range(len(elements))), f"whole, from 0 to {len(elements) - 1}"
    )
    data, order = given.read().reshape(expected).astype(complex), np.argsort(frequencies)
    _require(given, np.isfinite(data), "finite")
    _require(given, np.abs(data).max(axis=(1, 2)) > 0, "other than zero at each frequency")
    data /= np.abs(data).max(axis=(1, 2), keepdims=True)
    return data[order], frequencies[order], elements, sources.astype(int)


def _require(array: Array, valid: Values, rule: str) -> None:
    if not valid.all():
        raise InputError(f"{array} must be {rule}, but is not at {first_invalid(valid)}")


def _coherence(data: Values, model: Values, used: Values, axis: int | tuple[int, ...]) -> Values:
    """From 0 to 1; NaN where nothing is used."""
    product, *powers = (
        np.sum(used * a.conj() * b, axis) for a, b in ((model, data), (model, model), (data, data))
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(product) / np.sqrt(np.abs(powers[0] * powers[1])))


def _require_water_paths(origin: str, data: Values, water: Values, short: Values) -> None:
    direct, reversed_ = (np.nanmedian(_coherence(d, water, short, -1)) for d in (data, data.conj()))
    if reversed_ > max(direct, _COHERENT):
        raise InputError(
            f"{origin}: these data have the opposite time convention, exp(+iωt): their water "
            "paths match incoming waves. Take the complex conjugate of 'data'"
        )
    if not direct > _COHERENT:
        raise InputError(
            f"{origin}: the shortest paths are unlike waves in water (coherence {direct:.2f}); "
            "check that 'elements' is in metres and in the data's order, that 'frequencies' "
            "is in Hz, and the attribute 'background'"
        )


def _failed(data: Values, water: Values, short: Values) -> tuple[Values, Values]:
    """The sources and the elements that are silent, or that give only noise."""
    failed = []
    for axis in (2, 1):
        power = np.mean(np.abs(data) ** 2, axis=(0, axis))
        coherence = _coherence(data, water, short, (0, axis))
        noisy = coherence < _COHERENT * np.nanmedian(coherence)
        failed.append((power < _SILENT * np.median(power)) | noisy)
    return failed[0], failed[1]
