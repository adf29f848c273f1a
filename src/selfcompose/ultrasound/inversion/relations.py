"""How the contrast that one frequency sees follows from the two maps of speed and of loss.

The real part m of the contrast (c₀ / c)² - 1 stands for the speed. Its imaginary part a, the loss,
is the same at every frequency if attenuation is linear in the frequency. Two more effects change
the real part from one frequency to the next, and one number is fitted for each:

- *Density.* In soft tissue it rises with the speed (Mast, "Empirical relationships between acoustic
  parameters in human soft tissues", 2000). If it changes by g % for each 1 % of speed, then
  `waves/density.py` multiplies m at the spatial frequency K by 1 + g K² / 4k², to first order.
- *Dispersion.* Causality makes absorbing tissue faster at higher frequencies (O'Donnell, Jaynes and
  Miller, 1981), which adds -(2 / π) log(f / f₀) a.
  Simulated data may lack it, so its share is fitted.
"""

from math import log, pi

import torch
from pydantic import BaseModel
from torch import Tensor

from selfcompose.io.arrays import Values

LIMITS = {"density": (-0.5, 2.0), "dispersion": (0.0, 1.0)}
"""Tissue has a g of about 1. Below 0 it can only make up for a wrong directivity."""
_FINEST = 1.15
"""The most that K² / 4k² counts for. Waves in fat see up to this, and no finer detail."""


class Relations(BaseModel):
    density: float = 0.0
    """g."""
    dispersion: float = 0.0
    """As a share of what causality demands."""


def reference_frequency(frequencies: Values) -> float:
    """f₀, at which the image's speeds hold. It is the geometric middle of the band."""
    return float(frequencies[0] * frequencies[-1]) ** 0.5


def density_term(shape: tuple[int, ...], points_per_wavelength: float) -> Tensor:
    """K² / 4k², as a multiplier of the real FFT of an image of this shape."""
    cycles = torch.fft.fftfreq(shape[0])[:, None] ** 2 + torch.fft.rfftfreq(shape[1]) ** 2
    return (cycles * points_per_wavelength**2 / 4).clamp(max=_FINEST)


def dispersion_term(frequencies: Values, number: int) -> float:
    """What a loss of 1 adds to the real contrast, at the frequency with this number."""
    return -2 / pi * log(frequencies[number] / reference_frequency(frequencies))
