"""Cycles that were skipped along a few paths, and how they are undone.

A starting model from rays is too smooth for the thin, fast ducts in fat. A path along one
may then be over half a cycle late, and the fit makes it a whole cycle late: it draws a thin streak
that is slower than any fat, between flanks that are too fast. Paths in all other directions are
fitted rightly meanwhile. So if the streak is filled in from its flanks, the fit goes the right way.
"""

from math import ceil

import numpy as np
from scipy import ndimage

from selfcompose.io.arrays import Values

_FAT_QUANTILE = 0.8
"""Of the starting model's contrast inside its outline. It is taken for that of fat."""
_BEYOND_FAT = 0.055
"""A contrast so much higher, or about 35 m/s slower, belongs to a streak. Set by trial."""
_WIDTH = 1.7
"""In wavelengths: the widest streak that is filled in. Set by trial."""


def streak_level(start: Values) -> float:
    """The contrast that no tissue should exceed, from a starting model that is zero in water."""
    return float(np.quantile(start[start != 0], _FAT_QUANTILE) + _BEYOND_FAT)


def without_streaks(contrast: Values, level: float, wavelength: float) -> Values | None:
    """The contrast with its streaks filled in, or None if it has none.

    `wavelength` is in points. The filling is a morphological opening, which removes thin ridges.
    """
    # The blur keeps the ripple beside an edge from counting.
    streaks = ndimage.gaussian_filter(contrast, wavelength / 8) > level
    if not streaks.any():
        return None
    width = ceil(_WIDTH * wavelength)
    near = ndimage.distance_transform_edt(~streaks) < width
    return np.where(near, ndimage.grey_opening(contrast, width), contrast)
