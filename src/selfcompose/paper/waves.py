"""The errors of predicted wave fields, as Table 2 measures them."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage

from selfcompose.io.arrays import Values
from selfcompose.operators.data.layout import serves_every_medium
from selfcompose.paper.pairs import Pairs
from selfcompose.ultrasound.waves.acoustics import WATER

_TISSUE_CONTRAST = 1.0
"""A point is tissue if its speed differs from water's by this many m/s, far above any rounding."""

type Predictor = Callable[[Values, Values], Values]
"""From a medium and its sources' fields in water to their total fields."""


def in_water(speed: Values, water: Values) -> Values:
    """The prediction that ignores the tissue."""
    return water


def cases(test: Pairs) -> Iterator[tuple[Values, ...]]:
    """Each test phantom's speed, with its sources' fields in water and their total fields."""
    speeds, waters, fields = test.open().arrays.values()
    if serves_every_medium(waters, fields):
        waters = waters.repeated(len(speeds))
    for row in range(len(speeds)):
        yield tuple(array.read(slice(row, row + 1))[0] for array in (speeds, waters, fields))


def field_errors(test: Pairs, predictor: Predictor) -> list[float]:
    """The mean and the worst relative error of a field, and the mean in the tissue's box."""
    whole: list[float] = []
    inside: list[float] = []
    for speed, water, truth in cases(test):
        error = predictor(speed, water) - truth
        is_tissue = abs(speed - WATER) > _TISSUE_CONTRAST
        # A map without tissue has no box, and counts whole.
        (box,) = ndimage.find_objects(is_tissue.astype(int)) or [()]
        for found, part in ((whole, ()), (inside, box)):
            wrong, right = (np.linalg.norm(x[:, *part], axis=(1, 2)) for x in (error, truth))
            found.extend(wrong / right)
    return [float(np.mean(whole)), float(np.max(whole)), float(np.mean(inside))]
