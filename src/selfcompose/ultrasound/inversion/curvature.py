"""An upper estimate of one frequency's Gauss-Newton Hessian, as a multiplier in Fourier space.

In the Born approximation, a pair of elements sees one spatial frequency of the medium: the sum of
the wave vectors that point towards them. This is the Fourier diffraction theorem (Wolf, 1969;
Devaney, 1982). So the Hessian is nearly diagonal in Fourier space, where it is the density of the
pairs. Real tissue scatters more than once, and the estimate is raised in several ways to allow for
that. One that is too high only shortens the steps, while one that is too low makes them diverge.
"""

from itertools import product
from math import pi

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.recording import Recording

_BLUR = 0.06
"""As a share of the wavenumber: how far refraction moves what a pair sees. Set by trial."""
_STRETCHES = (1, 1.05, 1.1)
"""Wavenumbers in tissue over that in water. Fat of 1400 m/s has 1.07."""
_FLOOR = 0.15
"""The share of the typical density that is added at every spatial frequency. Set by trial."""
_ALIASING = 0.7
"""Scales the allowance for a ring with too few elements for the finest detail. Set by trial."""
_OFF_RING = 2.5
"""Raises the estimate for other layouts than a ring, whose view varies more. Set by trial."""
_RIM = 1.9
"""Times the wavenumber. Above this, near the limit of 2, the estimate is doubled. Set by trial."""


def curvature_bound(
    recording: Recording, number: int, axes: list[Values], spacing: float
) -> Tensor:
    """The estimate for one frequency, with the shape of the real FFT of a block of the image.

    Args:
        recording: The scan.
        number: The frequency's place in the recording.
        axes: The block's coordinates in metres.
        spacing: Between its points, in metres.
    """
    shape = np.array([len(axis) for axis in axes])
    # This wavenumber, and the spatial frequencies below, are in cycles per point.
    wavenumber = spacing * recording.frequencies[number] / recording.scanner.background
    density = _density_of_pairs(recording, number, axes, spacing)

    # Tissue bends the waves, which blurs what each pair sees.
    blur = _BLUR * shape * wavenumber
    sharp, wide = (ndimage.gaussian_filter(density, width, mode="wrap") for width in (0.5, blur))
    bound = np.maximum(sharp, ndimage.maximum_filter(wide, 1 + 2 * blur.astype(int), mode="wrap"))
    # The image is real, so a spatial frequency and its opposite are one unknown.
    bound = (bound + np.roll(bound[::-1, ::-1], 1, (0, 1))) / 2

    # Waves are shorter in fat, and see finer detail there.
    bins = np.ix_(np.fft.fftfreq(shape[0], 1 / shape[0]), np.arange(shape[1] // 2 + 1))
    stretched = [bound[tuple(np.rint(b / by).astype(int) for b in bins)] for by in _STRETCHES]
    bound = np.max(stretched, axis=0)

    # Multiple scattering sees a little of all spatial frequencies.
    floor = _FLOOR * np.median(bound[bound > 0.1 * bound.mean()])
    # A ring with too few elements for a spatial frequency confuses it with others, which then add.
    spatial = np.hypot(bins[0] / shape[0], bins[1] / shape[1])
    spatial = spatial.clip(0, 2 * _STRETCHES[-1] * wavenumber)
    count = len(recording.scanner.elements)
    bound *= np.maximum(1, _ALIASING * 2 * pi * spatial * shape.mean() / count)
    # The finest detail couples to waves that are trapped under the skin.
    bound[spatial > _RIM * wavenumber] *= 2
    return torch.tensor(bound + floor, dtype=torch.float32)


def _density_of_pairs(
    recording: Recording, number: int, axes: list[Values], spacing: float
) -> Values:
    """The squared sensitivity of the pairs that see each bin of the block's full FFT.

    What a pair sees depends on where it looks, so this is the mean over some places in the block.
    """
    shape, scanner = np.array([len(axis) for axis in axes]), recording.scanner
    elements, sources, k = scanner.elements, scanner.sources, scanner.wavenumber(number)
    power = recording.pairs.mask * np.abs(np.outer(*(g[number] for g in recording.gains))) ** 2
    # Beside a linear array, the pairs along it see what no others do, and far more strongly.
    thirds, factor = ([1, -1], 1) if scanner.layout.is_ring else ([0.5, 1.5, -0.5], _OFF_RING)
    lines = [axis[[int(third * len(axis) // 3) for third in thirds]] for axis in axes]
    places = list(product(*lines))
    density = np.zeros(shape.prod())
    for place in places:
        ranges = np.linalg.norm(elements - place, axis=1)
        wave_vectors = (elements - place) / ranges[:, None] * (shape * spacing * k / (2 * pi))
        bins = np.rint(wave_vectors[sources, None] + wave_vectors).astype(int) % shape
        cosines = scanner.cosines(np.arange(len(elements)), np.array(place))
        reach = np.exp(2 * scanner.log_directivity(number, cosines)) / ranges
        weights = power * np.outer(reach[sources], reach)
        density += np.bincount((bins @ [shape[1], 1]).ravel(), weights.ravel(), len(density))
    # A point's sensitivity is (k h)² times the two fields, and a field at range r has a squared
    # modulus of 1 / (8π k r).
    scale = factor * (k * spacing**2 / (8 * pi)) ** 2 * shape.prod() / len(places)
    return np.asarray(scale * density.reshape(shape))
