"""First checks on a scan, from the paths that pass farthest from the centre.

Those paths miss the tissue. There each source must have recorded about the field of a point source
in water, times one unknown amplitude. Comparing the two checks the stated geometry, the numbering
and the time convention, before any calibration and with no solve.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.scan import Scan
from selfcompose.ultrasound.inversion.scanner import Pairs, Paths, Scanner, ratio

WATER_SHARE = 0.2
"""The share of the paths, outermost first, that is taken to miss the tissue.

In the default ring these paths stay outside 88 % of the radius.
"""
COHERENT = 0.5
"""The least coherence of those paths with waves in water.

This is a choice between that of sound data, which is above 0.9 at 10 dB, and that of pure noise.
"""
_LOW_FREQUENCIES = 3
"""Only so many of the lowest are compared, since a scanner's flaws grow with the frequency."""
_SPEEDS_TRIED = np.linspace(0.94, 1.06, 25)
"""Times the stated speed. From 1500 m/s they span water from freezing to well past 50 °C."""
_BETTER_SPEED = 1.02
"""Another speed replaces the stated one if it raises the coherence by this factor. A choice."""
_BETTER_NUMBERING = 0.7
"""Another numbering of the sources is right if it leaves less than this share of the residual.

This is a choice. A wrong numbering only adds to the residual, so any value well below 1 serves.
"""
_MOST_OFFSET = 4
"""Numberings are tried up to this far off, so that a larger error is not taken for one of 1."""
_SOURCES_TRIED = 32
"""The numberings are compared on at most so many sources, to save time."""
_GAIN_ROUNDS = 20
"""Of the rough fit of the gains, by which incoherent channels are found."""
_FAINT = 0.3
"""A path with less than this share of the usual amplitude holds no wave.

This is a choice: gains that vary by 3 dB at both ends of a path still leave a half.
"""


@dataclass(frozen=True, eq=False)
class WaterPaths:
    """Some pairs at the lowest frequencies, compared with waves in water."""

    scanner: Scanner
    pairs: Pairs
    data: Values
    """By (frequency, pair)."""

    @classmethod
    def outermost(cls, scanner: Scanner, data: Values, used: Values) -> WaterPaths:
        """`data` are by (frequency, source, element), and `used` by the last two."""
        pairs = Pairs(scanner.layout.outermost(scanner.sources, used, WATER_SHARE))
        return cls(scanner, pairs, data[:_LOW_FREQUENCIES, pairs.mask])

    @cached_property
    def _water(self) -> Values:
        paths = Paths(self.scanner, self.pairs)
        return np.array([paths.water(number) for number in range(len(self.data))])

    @cached_property
    def coherence(self) -> float:
        """The modulus of the correlation of one source's data with waves in water, from 0 to 1.

        It is the median over sources and frequencies, which a few failed channels do not move.
        """
        sums = [
            [self.pairs.matrix(row).sum(axis=1) for row in x.conj() * y]
            for x, y in [(self._water, self.data), (self._water,) * 2, (self.data,) * 2]
        ]
        norms = np.abs(np.multiply(sums[1], sums[2])) ** 0.5
        return float(np.median(np.abs(sums[0])[norms > 0] / norms[norms > 0])) if norms.any() else 0

    def at_best_speed(self) -> WaterPaths:
        """With a rough speed of the water, from which a fit can start."""
        speeds = self.scanner.calibration.speed * _SPEEDS_TRIED
        tried = (replace(self, scanner=self.scanner.changed(speed=c)) for c in speeds.tolist())
        best = max(tried, key=lambda paths: paths.coherence)
        return best if best.coherence > max(_BETTER_SPEED * self.coherence, COHERENT) else self

    def require_our_time_convention(self, origin: str) -> None:
        if replace(self, data=self.data.conj()).at_best_speed().coherence > max(
            _BETTER_SPEED * self.coherence, COHERENT
        ):
            raise InputError(
                f"{origin}: these data have the opposite time convention, exp(+iωt): their water "
                "paths match incoming waves. Take the complex conjugate of 'data'"
            )

    def incoherent_channels(self) -> tuple[Values, Values]:
        """Booleans for the sources and for the elements whose phases are unlike those in water.

        Amplitudes are set aside, so that one loud channel of noise cannot sway the fit.
        """
        data, water = (ratio(x, np.abs(x)) for x in (self.data, self._water))
        ones, agreement = np.ones(self.pairs.mask.shape[1], complex), np.zeros(len(self.pairs))
        for found, expected in zip(data, water, strict=True):
            gains = self.pairs.fit_gains(found, expected, ones, 1.0, _GAIN_ROUNDS)
            agreement += np.cos(np.angle(found * (self.pairs.product(gains) * expected).conj()))
        failed = []
        for others in (1, 0):
            counts = self.pairs.mask.sum(axis=others)
            means = ratio(self.pairs.matrix(agreement).sum(axis=others), counts)
            failed.append((counts > 0) & (means < COHERENT * np.median(means[counts > 0])))
        return failed[0], failed[1]


def first_source_number(
    scan: Scan, water_paths: Callable[[Values, slice], WaterPaths], dead: Sequence[int]
) -> int:
    """Whether 'sources' counts from 0 or from 1, by which numbering fits the outermost paths.

    `water_paths` gives those paths for a numbering, and for a slice of the sources.
    """
    count, rows = len(scan.elements), slice(None, None, ceil(len(scan.sources) / _SOURCES_TRIED))
    residuals = {
        offset: 1 - water_paths((scan.sources - offset) % count, rows).coherence ** 2
        for offset in range(-_MOST_OFFSET, _MOST_OFFSET + 1)
    }
    best = min(residuals, key=residuals.__getitem__)
    is_clear = residuals[best] < min(_BETTER_NUMBERING * residuals[0], 1 - COHERENT**2)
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


def blank_share(data: Values, model: Values, groups: Values) -> float:
    """The share of the paths that hold no wave, beyond those that noise makes look so.

    `data` and their fitted `model` are by (frequency, path). `groups` are those of `Paths`.
    """
    power = np.sum(np.abs(model) ** 2, axis=0)
    strength = ratio(np.sum(model.conj() * data, axis=0).real, power)
    for group in np.unique(groups):
        strength[groups == group] /= np.median(strength[groups == group]) or 1
    # Noise makes as many paths too strong as too weak.
    weak, strong = np.sum(strength < _FAINT), np.sum(strength > 2 - _FAINT)
    return float(max(0, weak - strong - 3 * np.sqrt(weak + strong)) / len(strength))
