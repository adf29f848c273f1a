"""The background: the speed of the uniform medium, usually water, that lies around a map."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor

from selfcompose.core.errors import InputError, keyword

_OUTLIER = 3.0
"""Standard deviations beyond which a speed on the border is tissue: the usual three-sigma rule."""
_CLIPPING_ROUNDS = 5
"""How often outliers are removed. Each round narrows the spread, and so exposes more of them."""
_WIDEST_SPREAD = 0.05
"""The standard deviation, over the mean, up to which a border counts as one noisy medium.

It is a judgement: soft tissue and water stay below it, and layers of rock do not.
"""
_CONSTANT_STRETCH = 1 / 5
"""The share of the border from which one exact speed counts as a medium of its own.

It is a little under one side of a square map, like the sea on top of a seismic model.
"""
_SECOND_MEDIUM = 1 / 3
"""The share up to which a second constant speed is tissue that touches the edge of plain water."""
_SAME_SPEED = 0.002
"""A relative difference that is no second medium. Noise stored in whole m/s has such steps."""


def speed_at_border(speed: Tensor, name: str) -> float:
    """The background that a map's outermost points show, in m/s.

    If most of them have exactly one speed, it is that, and if they are noisy it is their mean.
    Tissue that touches the edge is left out of both. If they vary widely but for one constant
    stretch, it is the speed of that stretch.

    Raises:
        InputError: If the border shows no such medium, or more than one.
    """
    sides = [speed.select(axis, end).flatten() for axis in range(speed.ndim) for end in (0, -1)]
    border = torch.cat(sides).numpy(force=True).astype(float)
    speeds, counts = np.unique(border, return_counts=True)
    shares, bulk = counts / len(border), _without_outliers(border)
    if bulk.min() == bulk.max():
        candidates = [bulk[0], *speeds[shares > _SECOND_MEDIUM]]
    else:
        candidates = [_rounded_mean(bulk)] if bulk.std() < _WIDEST_SPREAD * bulk.mean() else []
        candidates += list(speeds[shares > _CONSTANT_STRETCH])
    if not candidates or np.ptp(candidates) > _SAME_SPEED * candidates[0]:
        raise InputError(
            f"{name} has speeds from {speeds[0]:.5g} to {speeds[-1]:.5g} m/s on its border, so the "
            "speed outside the map cannot be told from it; give that speed as the background, "
            f"like {keyword('background', round(np.median(border)))}"
        )
    return float(candidates[0])


def _without_outliers(speeds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sigma clipping about the median, with the spread taken from the median absolute deviation."""
    for _ in range(_CLIPPING_ROUNDS):
        deviations = abs(speeds - np.median(speeds))
        speeds = speeds[deviations <= _OUTLIER * np.median(deviations) / ndtri(0.75)]
    return speeds


def _rounded_mean(speeds: NDArray[np.float64]) -> float:
    """The mean, with only the decimals that its standard error supports, and two at most.

    So a tiny change to a map, as in a check of gradients, leaves its background as it is.
    """
    mean, uncertainty = float(speeds.mean()), _OUTLIER * speeds.std() / len(speeds) ** 0.5
    for decimals in (0, 1):
        if abs(round(mean, decimals) - mean) <= uncertainty:
            return round(mean, decimals)
    return round(mean, 2)
