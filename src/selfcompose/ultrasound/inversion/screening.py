"""Decide which pairs of a scan hold real measurements.

Flaws that the data settle beyond doubt are mended and reported. Others are refused by name.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.scan import Scan
from selfcompose.ultrasound.inversion.scanner import Calibration, Scanner, ratio
from selfcompose.ultrasound.inversion.water_paths import WaterPaths, first_source_number
from selfcompose.ultrasound.recordings import far_pairs

_MOST_WAVELENGTHS = 600
"""Across the ring. More means wrong units: a ring of 220 mm spans 180 wavelengths at 1.25 MHz."""
_LEAST_COVERAGE = 0.2
"""The share of all directions in which paths must cross the centre.

This is a choice. Half a ring has 0.1, and facing arrays that are half as wide as their gap 0.3.
"""
_BLANK = 1e-9
"""Of a frequency's peak. Less is below the rounding of single precision, and so stands for zero."""
_SILENT = 1e-3
"""A channel with less than this share of the median power, or -30 dB, has failed. A choice."""
_FAINT = 0.1
"""A failed channel with less than this share is called silent, and any other noisy."""


@dataclass(frozen=True, eq=False)
class Screened:
    """A scan's data, and the verdict on each of its pairs."""

    origin: str
    stated_speed: float | None
    """The water's speed in m/s, if the file has one."""
    guess: float
    """The first guess at it."""
    from_traces: bool
    scanner: Scanner
    """With a rough speed of the water, and no other calibration."""
    data: Values
    """Complex and finite, by (frequency, source, element), with a peak of 1 at each frequency."""
    left_out: dict[str, Values]
    """For each reason, booleans by (source, element). No pair has two reasons."""
    failed: dict[int, str]
    """The elements that are left out in sending, in receiving or in both, each with the reason."""
    corrections: list[str]
    """A sentence for each flaw that was mended."""

    @property
    def used(self) -> Values:
        return ~np.any(list(self.left_out.values()), axis=0)

    def without(self, senders: Values, receivers: Values, reason: str) -> Screened:
        """With some channels left out. They are booleans for the sources and for the elements."""
        numbers = [*self.scanner.sources[senders].tolist(), *np.flatnonzero(receivers).tolist()]
        pairs = self.used & (senders[:, None] | receivers)
        left_out = self.left_out | {FAILED: pairs | self.left_out.get(FAILED, False)}
        return replace(self, left_out=left_out, failed=dict.fromkeys(numbers, reason) | self.failed)

    def require_coverage(self) -> None:
        """Refuse a geometry whose paths cross the tissue in too few directions."""
        coverage = self.scanner.layout.coverage(self.scanner.sources, self.used)
        if coverage < _LEAST_COVERAGE or not len(self.water_paths().pairs):
            raise InputError(
                f"{self.origin}: the geometry must be a ring, most of one, or facing "
                f"arrays, but the pairs in use cross its centre in only {coverage:.0%} of all "
                "directions. One linear array, half a ring, or a ring with only two or three "
                "sources cannot be imaged"
            )

    def water_paths(self) -> WaterPaths:
        return WaterPaths.outermost(self.scanner, self.data, self.used)


FAILED = "one of their elements has failed"


def screen(scan: Scan, mute: float, dead: Sequence[int]) -> Screened:
    """Choose the pairs to use, and check them against waves in water.

    Args:
        scan: As its file states it.
        mute: Pairs nearer than this, in metres, are left out.
        dead: Elements to leave out.
    """
    if not all(0 <= element < len(scan.elements) for element in dead):
        raise InputError(f"{keyword('dead')} must name elements from 0 to {len(scan.elements) - 1}")
    data, present = _clean_data(scan)
    _require_plausible_size(scan)
    stated = Scanner(
        scan.layout, scan.sources, np.sort(scan.frequencies), Calibration(speed=scan.background)
    )

    def water_paths(sources: Values, rows: slice) -> WaterPaths:
        used = present & ~np.any(list(_unwanted(scan, sources, mute, dead).values()), axis=0)
        scanner = replace(stated, sources=sources[rows])
        return WaterPaths.outermost(scanner, data[:, rows], used[rows])

    first, corrections = first_source_number(scan, water_paths, dead), list(scan.corrections)
    if first:
        corrections.append("'sources' was numbered from 1, so 1 was subtracted")
    sources = scan.sources - first
    left_out = _unwanted(scan, sources, mute, dead)
    wanted = ~np.any(list(left_out.values()), axis=0)
    scan.require_finite(wanted)
    for reason, pairs in (scan.spoilt | {"blank": ~present}).items():
        left_out[reason] = pairs & ~np.any(list(left_out.values()), axis=0)
    named = dict.fromkeys(dead, "named as dead")
    scanner, facts = (
        replace(stated, sources=sources),
        (scan.stated_speed, scan.background, scan.from_traces),
    )
    found = Screened(scan.origin, *facts, scanner, data, left_out, named, [])
    if not found.used.any():
        raise InputError(
            f"{scan.origin}: no pair of live elements {mute:.3g} m apart holds a measurement "
            f"other than zero; check the data, 'measured', {keyword('dead')} and {keyword('mute')}"
        )
    found.require_coverage()
    paths = found.water_paths().at_best_speed()
    paths.require_our_time_convention(scan.origin)
    found = _without_failed_channels(replace(found, scanner=paths.scanner), paths, wanted)

    alive = ~np.isin(range(len(scan.elements)), list(found.failed))
    for reason in scan.spoilt:
        if count := np.sum(left_out[reason]):
            corrections.append(f"{count:,} traces were {reason}, and were left out")
    if blank := np.sum(left_out["blank"] & alive[sources, None] & alive):
        corrections.append(f"{blank:,} pairs held zero or a fill value, and were left out")
    return replace(found, corrections=corrections)


def _without_failed_channels(found: Screened, paths: WaterPaths, wanted: Values) -> Screened:
    """Leave out the channels that are silent or give only noise, and name those with no pairs."""
    used, power = found.used, np.mean(np.abs(found.data) ** 2, axis=0)
    for reason, pairs in found.left_out.items():
        empty = [~used.any(axis) & (pairs & wanted).any(axis) for axis in (1, 0)]
        found = found.without(empty[0], empty[1], reason)
    silent, noisy = [], []
    for others, incoherent in zip((1, 0), paths.incoherent_channels(), strict=True):
        level = ratio(np.sum(used * power, axis=others), used.sum(axis=others))
        level /= np.median(level[level > 0])
        silent.append(used.any(axis=others) & (level < np.where(incoherent, _FAINT, _SILENT)))
        noisy.append(incoherent)
    found = found.without(silent[0], silent[1], "silent")
    found = found.without(noisy[0], noisy[1], "only noise")
    found.require_coverage()
    return found


def _clean_data(scan: Scan) -> tuple[Values, Values]:
    """The data as `Screened` holds them, and the pairs at which they are real measurements."""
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


def _unwanted(scan: Scan, sources: Values, mute: float, dead: Sequence[int]) -> dict[str, Values]:
    """The pairs that the file or the user has excluded, by reason."""
    named, far = np.isin(range(len(scan.elements)), dead), far_pairs(scan.elements, sources, mute)
    return {
        "nearer than the mute": ~far,
        "not measured": far & ~scan.measured,
        "named as dead": far & scan.measured & (named[sources, None] | named),
    }


def _require_plausible_size(scan: Scan) -> None:
    span = scan.layout.width * scan.frequencies.max() / scan.background
    if not 1 < span < _MOST_WAVELENGTHS:
        raise InputError(
            f"{scan.origin}: the elements span {span:.3g} wavelengths, which is not plausible; "
            "give 'elements' in metres, 'frequencies' in Hz and 'background' in m/s"
        )
