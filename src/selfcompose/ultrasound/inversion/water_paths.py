"""What the shortest paths tell about a scanner.

The shortest paths between elements run along the ring and miss the tissue. There each source must
have recorded the field of a point source in water, times one unknown amplitude. Comparing the two
checks the stated geometry, the time convention and the water's speed, with no solve.
"""

from dataclasses import dataclass
from functools import cached_property
from math import inf, pi
from typing import NamedTuple

import numpy as np

from selfcompose.core.errors import keyword
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.waves.sources import green

_WATER_SHARE = 0.2
"""The share of the paths, shortest first, that is taken to miss the tissue.

In the default ring these paths stay outside 88 % of the radius.
"""
_LENGTH_GROUPS = 8
"""Paths of about one length share the same echo from the skin, so they are judged in groups.

Set by trial: each group must hold many paths, even in a ring of 32 elements.
"""
_NEWTON_STEPS = 6
"""Of the fit of the water's speed. Errors of a few per cent need about four."""
_WATER_TOLERANCE = 1.0
"""In m/s. The image is off by about as much as the water's speed, so a smaller error is accepted.

This is a choice: it is below the error of an image from ideal data.
"""
_FAINT = 0.3
"""A path with less than this share of the usual amplitude holds no wave.

This is a choice: gains that vary by 3 dB at both ends of a path still leave a half.
"""


def water_field(distances: Values, frequencies: Values, background: float) -> Values:
    """The field of a unit point source in water, with a first axis for the frequencies."""
    return green(np.multiply.outer(2 * pi * frequencies / background, distances), 1.0, 2)


class WaterSpeed(NamedTuple):
    """The water's speed in m/s, as stated and as fitted to the phases of the shortest paths."""

    stated: float
    fitted: float
    standard_error: float

    def differs(self, standard_errors: float) -> bool:
        """Whether the two differ by enough to matter, and by so many standard errors."""
        least = max(_WATER_TOLERANCE, standard_errors * self.standard_error)
        return abs(self.fitted - self.stated) > least

    def explanation(self) -> str:
        """Scaling all lengths and all speeds alike leaves the data as they are.

        So no data can tell a wrong speed from a wrong radius, and the user has to.
        """
        return (
            "the water's speed does not agree with the ring's radius. Either the water has "
            f"{self.fitted:.1f} ± {self.standard_error:.1f} m/s and not {self.stated:g}: then give "
            f"{keyword('background', round(self.fitted, 1))}. Or the ring has another size: then "
            f"multiply 'elements' by {self.stated / self.fitted:.4f}. The data cannot tell which"
        )


@dataclass(frozen=True, eq=False)
class WaterPaths:
    """The shortest of the pairs `used`, compared with waves in water."""

    data: Values
    """By (frequency, source, element)."""
    frequencies: Values
    distances: Values
    """In metres, by (source, element)."""
    background: float
    used: Values
    """Booleans by (source, element)."""

    @cached_property
    def pairs(self) -> Values:
        """Booleans by (source, element), which mark the shortest paths."""
        return self.used & (self.distances <= np.quantile(self.distances[self.used], _WATER_SHARE))

    def coherence(self, axis: int | tuple[int, ...], gains: Values | float = 1.0) -> Values:
        """The modulus of the correlation of the data with waves in water, summed over `axis`.

        It runs from 0 to 1, and is NaN where there is no path. `gains` multiply the waves.
        """
        water = gains * self._water
        product = np.abs(np.sum(water.conj() * self.data, axis))
        norms = (np.sum(self.pairs * np.abs(x) ** 2, axis) ** 0.5 for x in (water, self.data))
        with np.errstate(invalid="ignore"):
            return product / next(norms) / next(norms)

    def typical_coherence(self) -> float:
        """The median over sources and frequencies, which a few failed channels do not move."""
        values = self.coherence(axis=-1)
        values = values[np.isfinite(values)]
        return float(np.median(values)) if values.size else 0.0

    def fit_speed(self) -> WaterSpeed:
        """Fit the water's speed, and one amplitude for each source, by least squares.

        If the slowness is too low by a share ε, a wave's phase exceeds that of the model by ε k d,
        for the wavenumber k and the path's length d. The amplitude takes up the mean of that over a
        source's paths, so only the variation with d counts.
        """
        lengths = self.distances[self.pairs]
        phases = np.multiply.outer(2 * pi * self.frequencies / self.background, lengths)
        products = self.data[:, self.pairs] * self._water[:, self.pairs].conj()
        power = np.abs(self._water[:, self.pairs]) ** 2
        phases -= self._sum_by_source(power * phases) / self._sum_by_source(power)
        share = 0.0
        for _ in range(_NEWTON_STEPS):
            turned = products * np.exp(-1j * share * phases)
            gains = self._sum_by_source(turned) / self._sum_by_source(power)
            slopes = (turned * gains.conj()).imag * phases
            curvature = np.sum(np.abs(gains) ** 2 * power * phases**2)
            if curvature < 1e-6 * np.sum(np.abs(gains) ** 2 * power):
                # All the paths of each source have one length, so they say nothing.
                return WaterSpeed(self.background, self.background, inf)
            share += slopes.sum() / curvature
        # Noise is independent from path to path, but echoes are not. So take the larger of the two
        # sandwich estimates of the variance: by path, and by group (Liang and Zeger, 1986).
        by_group = np.array([np.bincount(self._groups, row) for row in slopes])
        spread = max(np.linalg.norm(slopes), np.linalg.norm(by_group)) / curvature
        fitted = self.background / (1 + share)
        return WaterSpeed(self.background, float(fitted), float(spread * self.background))

    def blank_share(self, gains: Values) -> float:
        """The share of the paths that hold no wave, beyond those that noise makes look so.

        `gains` are the sources' amplitudes, by (frequency, source, 1).
        """
        water = (gains * self._water)[:, self.pairs]
        strength = np.sum(water.conj() * self.data[:, self.pairs], axis=0).real
        strength /= np.sum(np.abs(water) ** 2, axis=0).clip(min=np.finfo(float).tiny)
        # Elements are less sensitive at a slant, so compare each path with those of its length.
        for group in np.unique(self._groups):
            strength[self._groups == group] /= np.median(strength[self._groups == group]) or 1
        # Noise makes as many paths too strong as too weak.
        weak, strong = np.sum(strength < _FAINT), np.sum(strength > 2 - _FAINT)
        return float(max(0, weak - strong - 3 * np.sqrt(weak + strong)) / len(strength))

    @cached_property
    def _water(self) -> Values:
        """Waves in water on the shortest paths, and zero on all others."""
        water = np.zeros_like(self.data)
        lengths = self.distances[self.pairs]
        water[:, self.pairs] = water_field(lengths, self.frequencies, self.background)
        return water

    @cached_property
    def _groups(self) -> Values:
        """For each path, the number of its group of like length."""
        lengths = self.distances[self.pairs]
        return np.digitize(
            lengths, np.linspace(0.999 * lengths.min(), lengths.max(), _LENGTH_GROUPS, False)
        )

    def _sum_by_source(self, values: Values) -> Values:
        """Replace each value, by (frequency, path), with the sum over the paths of its source."""
        counts = self.pairs.sum(axis=1)
        counts = counts[counts > 0]
        sums = np.add.reduceat(values, np.cumsum(counts) - counts, axis=1)
        return np.repeat(sums, counts, axis=1)
