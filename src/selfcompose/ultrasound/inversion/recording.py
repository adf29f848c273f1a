"""From a scan as its file states it to data that can be inverted.

Flaws that the data settle beyond doubt are mended and reported. Others are refused by name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil, pi

import numpy as np
from scipy.spatial.distance import cdist

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Values
from selfcompose.io.reading import Collection
from selfcompose.ultrasound.inversion.scan import Scan, read_scan
from selfcompose.ultrasound.inversion.water_paths import WaterPaths, WaterSpeed, water_field
from selfcompose.ultrasound.recordings import far_pairs

_MOST_WAVELENGTHS = 600
"""Across the ring. More means wrong units: a ring of 220 mm spans 180 wavelengths at 1.25 MHz."""
_WIDEST_GAP = 45
"""In degrees: the widest arc of the ring that may be without elements.

On a simulated disc, a gap of 40° hardly changed the error, but one of 67° multiplied it by 7.
"""
_BLANK = 1e-9
"""Of a frequency's peak. Less is below the rounding of single precision, and so stands for zero."""
_COHERENT = 0.5
"""The least coherence of the shortest paths with waves in water.

This is a choice between that of sound data, which is above 0.9 at 10 dB, and that of pure noise.
"""
_SILENT = 1e-3
"""A channel with less than this share of the median power, or -30 dB, has failed. A choice."""
_BETTER_NUMBERING = 0.7
"""Another numbering of the sources is right if it leaves less than this share of the residual.

This is a choice. A wrong numbering only adds to the residual, so any value well below 1 serves.
"""
_MOST_OFFSET = 4
"""Numberings are tried up to this far off, so that a larger error is not taken for one of 1."""
_SOURCES_TRIED = 32
"""The numberings are compared on at most so many sources, to save time."""
_MOST_BLANK = 0.01
"""The share of the shortest paths that may hold only noise. A choice."""
_CERTAIN = 15
"""Standard errors by which the water's speed must be off for a refusal before any solve.

Echoes from a disc that filled 80 % of the ring's width biased the fit by 7 standard errors. Smaller
differences are therefore judged in `diagnosis`, once the echoes are known.
"""


@dataclass(frozen=True, eq=False)
class Recording:
    """The data to fit, and what is known of the scanner."""

    data: Values
    """Complex and finite, by (frequency, source, element), with a peak of 1 at each frequency."""
    frequencies: Values
    """In Hz, rising."""
    elements: Values
    """Positions in metres, by (element, axis)."""
    sources: Values
    """For each source, the number of its element, from 0."""
    background: float
    """The water's speed in m/s."""
    used: Values
    """Booleans by (source, element): the pairs that are measured, far enough apart, and alive."""
    water: Values
    """What the elements would record with no tissue, at the amplitudes of the sources."""
    dead: list[int]
    """The elements that are left out, whether named by the user or found to have failed."""
    water_paths: Values
    """Booleans by (source, element): the shortest of the pairs in use, which miss the tissue."""
    water_speed: WaterSpeed
    """As fitted on those paths."""
    corrections: list[str]
    """A sentence for each flaw that was mended."""


def amplitudes(data: Values, model: Values, used: Values) -> Values:
    """The complex factor of each source that fits `model` to `data` best on the pairs `used`.

    This is the source estimation of Pratt (1999). The last axis, of the elements, is kept with
    length 1, so that the result multiplies the model.
    """
    power = np.sum(used * np.abs(model) ** 2, axis=-1, keepdims=True)
    product = np.sum(used * model.conj() * data, axis=-1, keepdims=True)
    return np.asarray(product / np.where(power > 0, power, 1))


def ring_centre(elements: Values) -> Values:
    """The centre of the circle that fits the elements best (Kåsa, 1976), even if it has a gap."""
    mean = elements.mean(axis=0)
    squares = np.sum((elements - mean) ** 2, axis=1)
    return np.asarray(mean + np.linalg.lstsq(2 * (elements - mean), squares, rcond=1e-3)[0])


def read_recording(
    file: Collection, mute: float, dead: Sequence[int], background: float | None = None
) -> Recording:
    """Read a scan, choose the pairs to use, and check them against waves in water.

    Args:
        file: The scan's datasets.
        mute: Pairs nearer than this, in metres, are left out.
        dead: Elements to leave out.
        background: The water's speed in m/s, if it is not the one in the file.
    """
    scan, corrections = read_scan(file, background), []
    if not all(0 <= element < len(scan.elements) for element in dead):
        raise InputError(f"{keyword('dead')} must name elements from 0 to {len(scan.elements) - 1}")
    data, present = _clean_data(scan)
    frequencies = np.sort(scan.frequencies)
    _require_plausible_size(scan, mute)

    def water_paths(sources: Values, rows: slice = slice(None)) -> WaterPaths:
        used = (_wanted_pairs(scan, sources, mute, dead) & present)[rows]
        distances = cdist(scan.elements[sources[rows]], scan.elements)
        return WaterPaths(data[:, rows], frequencies, distances, scan.background, used)

    first = _first_source_number(scan, water_paths, dead)
    if first:
        corrections.append("'sources' was numbered from 1, so 1 was subtracted")
    sources = scan.sources - first
    wanted, paths = _wanted_pairs(scan, sources, mute, dead), water_paths(sources)
    scan.require_finite(wanted)
    if not paths.used.any():
        raise InputError(
            f"{scan.origin}: no pair of live elements {mute:.3g} m apart holds a measurement "
            f"other than zero; check 'data', 'measured', {keyword('dead')} and {keyword('mute')}"
        )
    _require_surrounding(scan, sources, paths.used)
    _require_like_water(scan.origin, paths)

    water = water_field(paths.distances, frequencies, scan.background)
    senders, receivers = _failed_channels(paths, amplitudes(data, water, paths.pairs), present)
    senders, receivers = senders & wanted.any(axis=1), receivers & wanted.any(axis=0)
    alive = ~senders[:, None] & ~receivers
    if blank := np.sum(wanted & alive & ~present):
        corrections.append(f"{blank:,} pairs held zero or a fill value, and were left out")
    if (paths.used & ~alive).any():
        _require_surrounding(scan, sources, paths.used & alive)
        paths = replace(paths, used=paths.used & alive)

    gains, water_speed = amplitudes(data, water, paths.pairs), paths.fit_speed()
    if water_speed.differs(_CERTAIN):
        raise InputError(f"{scan.origin}: {water_speed.explanation()}")
    if paths.blank_share(gains) > _MOST_BLANK:
        raise InputError(
            f"{scan.origin}: some pairs hold only noise, or values near zero, where water carries "
            "a strong wave. Mark unmeasured pairs false in a dataset 'measured' (source, element)"
        )
    return Recording(
        data=data,
        frequencies=frequencies,
        elements=scan.elements,
        sources=sources,
        background=scan.background,
        used=paths.used,
        water=gains * water,
        dead=sorted({*dead, *sources[senders].tolist(), *np.flatnonzero(receivers).tolist()}),
        water_paths=paths.pairs,
        water_speed=water_speed,
        corrections=corrections,
    )


def _clean_data(scan: Scan) -> tuple[Values, Values]:
    """The data as `Recording` holds them, and the pairs at which they are real measurements."""
    data = scan.data[np.argsort(scan.frequencies)]
    valid = scan.measured & np.isfinite(data).all(axis=0)
    if np.ptp(scan.frequencies):
        # No wave has the very same value at every frequency, so that is a fill value.
        valid &= (data != data[0]).any(axis=0)
    data[~valid & (data != 0)] = 0
    peaks = np.abs(data).max(axis=(1, 2), keepdims=True)
    if peaks.any() and not peaks.all():
        raise InputError(
            f"{scan.origin}: 'data' must be other than zero at each frequency, but is all zero at "
            f"{np.sort(scan.frequencies)[peaks.argmin()]:g} Hz"
        )
    data /= np.where(peaks > 0, peaks, 1)
    blank = np.abs(data) < _BLANK
    # A source that is blank at one whole frequency does no harm, as its amplitude there is 0.
    holes = (blank & ~blank.all(axis=2, keepdims=True)).any(axis=0)
    somewhere = ~blank.all(axis=0)
    if np.sum(somewhere & holes) > np.sum(somewhere & ~holes):
        raise InputError(
            f"{scan.origin}: most pairs are zero at some frequencies but not at others. A pair is "
            "used only if it was measured at all of them, so leave out the incomplete frequencies"
        )
    return data, somewhere & ~holes


def _wanted_pairs(scan: Scan, sources: Values, mute: float, dead: Sequence[int]) -> Values:
    """The pairs that neither the file nor the user has excluded."""
    alive = ~np.isin(range(len(scan.elements)), dead)
    return scan.measured & far_pairs(scan.elements, sources, mute) & alive[sources, None] & alive


def _require_plausible_size(scan: Scan, mute: float) -> None:
    width = cdist(scan.elements, scan.elements).max()
    if width < mute:
        raise InputError(
            f"{scan.origin}: no two elements are {mute:.3g} m apart (the farthest are "
            f"{width:.3g} m); give 'elements' in metres, or a lower {keyword('mute')}"
        )
    span = width * scan.frequencies.max() / scan.background
    if span > _MOST_WAVELENGTHS:
        raise InputError(
            f"{scan.origin}: the elements span {span:.0f} wavelengths, which is not plausible; "
            "give 'elements' in metres, 'frequencies' in Hz and 'background' in m/s"
        )


def _first_source_number(
    scan: Scan, water_paths: Callable[[Values, slice], WaterPaths], dead: Sequence[int]
) -> int:
    """Whether 'sources' counts from 0 or from 1, by which numbering fits the shortest paths.

    `water_paths` gives those paths for a numbering, and for a slice of the sources.
    """
    count, rows = len(scan.elements), slice(None, None, ceil(len(scan.sources) / _SOURCES_TRIED))
    residuals = {}
    for offset in range(-_MOST_OFFSET, _MOST_OFFSET + 1):
        paths = water_paths((scan.sources - offset) % count, rows)
        residuals[offset] = 1 - paths.typical_coherence() ** 2 if paths.used.any() else 1.0
    best = min(residuals, key=residuals.__getitem__)
    is_clear = residuals[best] < min(_BETTER_NUMBERING * residuals[0], 1 - _COHERENT**2)
    # With only one path from each source, every numbering fits to within rounding.
    if not is_clear or residuals[0] < 1e-6:
        if scan.sources.max() == count:
            raise InputError(
                f"{scan.origin}: 'sources' must be whole, from 0 to {count - 1}; "
                "if they are numbered from 1, subtract 1"
            )
        return 0
    if best != 1 or scan.sources.min() < 1:
        raise InputError(
            f"{scan.origin}: 'sources' does not match the data, which fit better with {-best:+d} "
            "added to each. A source is the number of its element, counted from 0"
        )
    if dead:
        raise InputError(
            f"{scan.origin}: 'sources' is numbered from 1, so it is unclear how {keyword('dead')} "
            "is numbered. Number both from 0"
        )
    return 1


def _require_surrounding(scan: Scan, sources: Values, used: Values) -> None:
    """Refuse a geometry that does not see the tissue from all sides."""
    in_use = used.any(axis=0)
    in_use[sources[used.any(axis=1)]] = True
    positions = scan.elements[in_use]
    angles = np.sort(np.arctan2(*(positions - ring_centre(positions)).T))
    gap = np.degrees(np.diff(angles, append=angles[0] + 2 * pi).max())
    if round(gap) > _WIDEST_GAP:
        raise InputError(
            f"{scan.origin}: the geometry must be a ring of elements around the tissue, but the "
            f"elements in use leave a gap of {gap:.0f}° as seen from their centre (the limit is "
            f"{_WIDEST_GAP}°). A linear array, half a ring or another open arc cannot be imaged"
        )


def _require_like_water(origin: str, paths: WaterPaths) -> None:
    direct = paths.typical_coherence()
    if replace(paths, data=paths.data.conj()).typical_coherence() > max(direct, _COHERENT):
        raise InputError(
            f"{origin}: these data have the opposite time convention, exp(+iωt): their water "
            "paths match incoming waves. Take the complex conjugate of 'data'"
        )
    if not direct > _COHERENT:
        raise InputError(
            f"{origin}: the shortest paths are unlike waves in water (coherence {direct:.2f}); "
            "check that 'elements' is in metres and in the data's order, that 'sources' counts "
            "from 0, that 'frequencies' is in Hz, and that 'background' is the water's speed"
        )


def _failed_channels(paths: WaterPaths, gains: Values, present: Values) -> tuple[Values, Values]:
    """Booleans for the sources and for the elements that are silent, or that give only noise."""
    power = present * np.mean(np.abs(paths.data) ** 2, axis=0)
    failed = []
    for others in (1, 0):
        mean_power = power.sum(axis=others) / present.sum(axis=others).clip(min=1)
        silent = mean_power < _SILENT * np.median(mean_power[mean_power > 0])
        coherence = paths.coherence((0, 1 + others), gains)
        failed.append(silent | (coherence < _COHERENT * np.nanmedian(coherence)))
    return failed[0], failed[1]
