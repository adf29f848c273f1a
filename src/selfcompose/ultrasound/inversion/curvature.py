"""A bound on one frequency's Gauss-Newton Hessian, as a multiplier of the image's real FFT.

To first order, a pair of elements sees one spatial frequency of the medium: the sum of their waves'
wave vectors. So the Hessian is the density of pairs in that plane.
"""

from itertools import product
from math import pi

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.distance import cdist
from torch import Tensor

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.recording import Recording
from selfcompose.ultrasound.waves.sources import green

_BLUR = 0.06
_STRETCHES = (1, 1.05, 1.1)
_FLOOR = 0.15
_ALIASING = 0.7
_RIM = 1.9
"""Times the wavenumber. Finer patterns couple to waves trapped under the skin, and count twice."""


def curvature_bound(
    recording: Recording, number: int, axes: list[Values], spacing: float
) -> Tensor:
    shape = np.array([len(axis) for axis in axes])
    cycles = spacing * recording.frequencies[number] / recording.background
    density = _density_of_pairs(recording, number, axes, spacing)
    # Tissue bends the waves, which blurs what each pair sees.
    blur = _BLUR * shape * cycles
    sharp, wide = (ndimage.gaussian_filter(density, width, mode="wrap") for width in (0.5, blur))
    bound = np.maximum(sharp, ndimage.maximum_filter(wide, 1 + 2 * blur.astype(int), mode="wrap"))
    bound = (bound + np.roll(bound[::-1, ::-1], 1, (0, 1))) / 2
    # Waves are shorter in fat, and see finer detail there.
    bins = np.ix_(np.fft.fftfreq(shape[0], 1 / shape[0]), np.arange(shape[1] // 2 + 1))
    stretched = [bound[tuple(np.rint(b / by).astype(int) for b in bins)] for by in _STRETCHES]
    bound = np.max(stretched, axis=0)
    # Repeated scattering sees a little of all spatial frequencies.
    floor = _FLOOR * np.median(bound[bound > 0.1 * bound.mean()])
    # Elements too sparse for a pattern's fineness cannot tell it from others, which then add.
    fineness = np.hypot(bins[0] / shape[0], bins[1] / shape[1]).clip(0, 2 * _STRETCHES[-1] * cycles)
    bound *= np.maximum(1, _ALIASING * 2 * pi * fineness * shape.mean() / len(recording.elements))
    bound[fineness > _RIM * cycles] *= 2
    return torch.tensor(bound + floor, dtype=torch.float32)


def _density_of_pairs(
    recording: Recording, number: int, axes: list[Values], spacing: float
) -> Values:
    """Averaged over four places in the block."""
    shape, elements = np.array([len(axis) for axis in axes]), recording.elements
    k = 2 * pi * recording.frequencies[number] / recording.background
    distances = cdist(elements[recording.sources], elements)
    power = recording.used * np.abs(recording.water[number] / green(k * distances, 1.0, 2)) ** 2
    places = list(product(*(axis[[len(axis) // 3, -len(axis) // 3]] for axis in axes)))
    density = np.zeros(shape.prod())
    for place in places:
        ranges = np.linalg.norm(elements - place, axis=1)
        waves = (elements - place) / ranges[:, None] * (shape * spacing * k / (2 * pi))
        bins = np.rint(waves[recording.sources, None] + waves).astype(int) % shape
        weights = power / np.outer(ranges[recording.sources], ranges)
        density += np.bincount((bins @ [shape[1], 1]).ravel(), weights.ravel(), len(density))
    scale = (k * spacing**2 / (8 * pi)) ** 2 * shape.prod() / len(places)
    return np.asarray(scale * density.reshape(shape))
