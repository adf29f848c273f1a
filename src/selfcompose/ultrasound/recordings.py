"""What an array of elements records, and the flaws of real recordings."""

import numpy as np
from scipy.spatial.distance import cdist

from selfcompose.io.arrays import Values

MUTED_WITHIN = 0.05
"""In metres. On a ring of the default size, the path between nearer elements misses the breast."""


def far_pairs(elements: Values, sources: Values, least: float = MUTED_WITHIN) -> Values:
    """Whether each pair is at least `least` metres apart, shaped (source, element)."""
    return np.asarray(cdist(elements[sources], elements) >= least)


def random_amplitudes(rng: np.random.Generator, count: int) -> Values:
    """Complex numbers of any phase, with a modulus from a half to two."""
    return np.asarray(2 ** rng.uniform(-1, 1, count) * np.exp(2j * np.pi * rng.random(count)))


def noise_power(powers: Values, far: Values, decibels: float) -> float:
    """`decibels` below the mean of the `powers` of the `far` pairs.

    The near pairs are left out of that mean because they are far louder, and are not imaged from.
    """
    return float(np.mean(powers[far] if far.any() else powers) / 10 ** (decibels / 10))


def with_noise(rng: np.random.Generator, data: Values, far: Values, decibels: float) -> Values:
    """Add complex Gaussian noise of the `noise_power`."""
    power = noise_power(np.abs(data) ** 2, far, decibels)
    real, imaginary = rng.standard_normal((2, *data.shape))
    return np.asarray(data + np.sqrt(power / 2) * (real + 1j * imaginary), data.dtype)
