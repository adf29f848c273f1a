"""The convex outline of tissue that delays waves by whole cycles, from the edge of its shadow.

A path that passes the tissue records the wave in water. One that just enters it does not, and as at
a knife's edge (Born and Wolf, "Principles of Optics", 8.7), half of that wave is left where the
path touches the outline. That holds at any frequency, so it cannot skip a cycle.
"""

from dataclasses import dataclass
from math import pi

import numpy as np
from scipy import ndimage

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.scanner import ratio

_DIRECTIONS = 48
"""The outline is a polygon with so many sides, which is within 0.2 % of a circle."""
_BINS = 256
"""Of a path's distance from the centre, across the whole scanner."""
_NORMALS = np.exp(2j * pi * np.arange(_DIRECTIONS) / _DIRECTIONS)


@dataclass(frozen=True, eq=False)
class Outline:
    """Points are complex numbers here, in metres."""

    reach: Values
    """How far the tissue extends along each of the normals. It is infinite where no path shows."""

    @classmethod
    def of_shadow(cls, starts: Values, ends: Values, shares: Values) -> Outline | None:
        """None if there is no shadow. `shares` is how much of the wave in water each path holds."""
        sides, distances = _lines(starts, ends)
        limit = np.abs([starts, ends]).max()
        bins = np.rint((distances / limit + 1) / 2 * (_BINS - 1)).astype(int)
        places, size = (sides * _BINS + bins).ravel(), _DIRECTIONS * _BINS
        sums, counts = (
            ndimage.gaussian_filter1d(np.bincount(places, x, size).reshape(-1, _BINS) * 1.0, 1.0)
            for x in (np.tile(shares, 2), None)
        )
        shadow = (ratio(sums, counts) < 0.5) & (counts > 0)
        if shadow.any(axis=1).mean() < 0.5:
            return None
        last = _BINS - 0.5 - shadow[:, ::-1].argmax(axis=1)
        reach = np.where(shadow.any(axis=1), (2 * last / (_BINS - 1) - 1) * limit, np.inf)
        return cls(ndimage.median_filter(reach, 3, mode="wrap"))

    def depth(self, points: Values) -> Values:
        """How far inside each point lies. Outside, it is negative."""
        depth = np.full(points.shape, np.inf)
        for normal, reach in zip(_NORMALS, self.reach, strict=True):
            depth = np.minimum(depth, reach - (points * normal.conjugate()).real)
        return depth

    def depth_of_paths(self, starts: Values, ends: Values) -> Values:
        """How far each path's line lies inside the nearer of the two tangents parallel to it."""
        sides, distances = _lines(starts, ends)
        return np.asarray((self.reach[sides] - distances).min(axis=0))


def _lines(starts: Values, ends: Values) -> tuple[Values, Values]:
    """For both sides of each line, the number of its normal and its distance along that."""
    normals = np.multiply.outer([1j, -1j], (ends - starts) / np.abs(ends - starts))
    sides = np.rint(np.angle(normals) / (2 * pi) * _DIRECTIONS).astype(int) % _DIRECTIONS
    return sides, (starts * normals.conj()).real
