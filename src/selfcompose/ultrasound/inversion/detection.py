"""Whether the residual holds the echo of tissue that the image lacks.

This is Rao's score test, or in the words of signal processing a matched filter: a Gaussian lump is
tried at each place, and the drop in the misfit that it would bring is compared with the noise.
"""

from math import pi, sqrt

import numpy as np
from scipy import ndimage

from selfcompose.io.arrays import Values

_WIDTHS = (0.3, 0.8)
"""The lumps' standard deviations in wavelengths: one for an inclusion, and one for a faint layer.

Of five widths from 0.1 to 1.6, these stood out best on simulated discs in noise at 10 dB.
"""
_DEVIATIONS = 5
"""How far a lump must stand out from the noise. Sound scans at 10 dB reached 3.6."""
_LEAST_CONTRAST = 2.7e-3
"""About 2 m/s. On sound scans with no noise, the lumps were under 0.8 m/s."""
_IF_CALIBRATED = 3
"""Multiplies that. Set by trial, after false alarms in a flawed ring of 40 elements."""


def shows_tissue(
    gradient: Values, curvature: Values, noise: float, wavelength: float, is_calibrated: bool
) -> bool:
    """Whether some lump would lower the misfit by more than noise can explain.

    Args:
        gradient: Of the misfit with respect to the contrast, and zero where no lump is sought.
        curvature: The misfit's Hessian, as a multiplier of the gradient's real FFT.
        noise: The mean squared residual.
        wavelength: In points of the grid.
        is_calibrated: Whether the scanner has flaws, whose remains can look like faint lumps.
    """
    spectrum = np.fft.rfft2(gradient)
    least = _LEAST_CONTRAST * (_IF_CALIBRATED if is_calibrated else 1)
    for width in np.multiply(_WIDTHS, wavelength):
        # The lump has a sum of 1. Along it, the misfit has this slope and this second derivative.
        lump = ndimage.fourier_gaussian(np.ones(spectrum.shape), width, gradient.shape[1])
        slope = np.abs(np.fft.irfft2(spectrum * lump, gradient.shape)).max()
        second = np.fft.irfft2(curvature * lump**2, gradient.shape)[0, 0]
        height = slope / second / (2 * pi * width**2)
        # Complex noise gives the slope a variance of half its own, times the second derivative.
        if height > least and slope > _DEVIATIONS * sqrt(noise / 2 * second):
            return True
    return False
