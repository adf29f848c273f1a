"""How far an iteration still is from its limit. This needs no torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Sizes = NDArray[Any]
"""One number for each system."""


def remaining(changes: Sequence[Sizes], least: float, window: int = 3) -> Sizes:
    """Estimate an iteration's error as the sum of the changes that are still to come.

    Those are taken to be a geometric series. Its ratio is the worst among the last `window`
    changes, the mean ratio since the start, and `least`. The estimate is infinite until there are
    two changes, and when they do not shrink.
    """
    if len(changes) < 2:
        return np.full_like(changes[-1], np.inf)
    recent = np.array(changes[-window:])
    with np.errstate(all="ignore"):
        overall = (changes[-1] / changes[0]) ** (1 / (len(changes) - 1))
        ratio = np.fmax(np.fmax.reduce(recent[1:] / recent[:-1], initial=least), overall)
        return changes[-1] * ratio / np.maximum(1 - ratio, 0)
