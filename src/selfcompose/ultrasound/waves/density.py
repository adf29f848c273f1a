"""Varying density, as one more term of the scattering potential.

With d for the density over the background's, the pressure p obeys -d ∇·(∇p / d) - k²p = s. Putting
p = √d u turns that into the Helmholtz equation for u, with the source s / √d and with
√d Δ(1/√d) taken off k² (Bergmann, "The wave equation in a medium with a variable index of
refraction", 1946).
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from selfcompose.core.checks import require_everywhere
from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.waves.sources import Points

_SECOND_DIFFERENCE = (-1 / 560, 8 / 315, -1 / 5, 8 / 5, -205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)
"""Of order eight (Fornberg, 1988). A spectral derivative would make all the water a scatterer."""
_EVEN_BORDER = 0.01
"""How far the border may stray from one density. Such a step reflects 0.5 % of a wave."""


def relative_density(density: Tensor) -> Values:
    """The density over that of the map's border, which is taken to go on outside it."""
    require_everywhere("the density", density, "positive and finite")
    values = density.numpy(force=True).astype(float)
    border = np.concatenate([values.take([0, -1], axis).ravel() for axis in range(values.ndim)])
    if np.abs(border / np.median(border) - 1).max() > _EVEN_BORDER:
        raise InputError(
            f"the density runs from {border.min():.4g} to {border.max():.4g} on the map's border, "
            "but must be that of the background there; pad the maps with water"
        )
    return np.asarray(values / np.median(border))


def density_potential(relative: Values) -> Tensor:
    """What the density adds to k², in radians squared per cell squared."""
    # Without the 1, rounding would leave a trace of potential in plain water.
    excess = relative**-0.5 - 1
    laplacian = sum(
        ndimage.correlate1d(excess, _SECOND_DIFFERENCE, axis, mode="nearest")
        for axis in range(excess.ndim)
    )
    return torch.from_numpy(-laplacian * relative**0.5)


def root_density(relative: Values | None, points: Points) -> Values:
    """The ratio of the pressure p to the field u, at points given as grid indices."""
    if relative is None:
        return np.ones(len(points))
    return np.asarray(ndimage.map_coordinates(relative**0.5, points.T, order=1, cval=1.0))
