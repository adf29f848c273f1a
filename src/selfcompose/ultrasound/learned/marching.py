"""A medium's approximate Green's operator, by one-way marching along each axis in turn.

Soft tissue scatters mostly forwards. So a wave can be followed row by row, with no linear system to
solve: in the wavenumber domain the background carries it to the next row, where the medium scatters
it. That is the split-step Fourier method (Feit and Fleck, 1978; Stoffa and others, 1990).

A march serves the waves within a cone about its axis. What lies outside the cone, with what the
medium scattered there, becomes the source of the next axis's march. Waves that go one way fill only
a narrow band of wavenumbers along the axis, so a march needs under two rows for each wavelength.

This file applies the marches. `sweeps.py` computes their tables.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from selfcompose.core.resampling import from_spectrum, low_spectrum


class Band(NamedTuple):
    """The part of a spectrum that a march's rows hold, shaped (wavenumber, direction)."""

    bins: Tensor
    """Its indices in the spectrum along the march's axis."""
    weights: Tensor
    """A filter, times the phase that moves the first row to where the march begins."""

    def cut(self, spectrum: Tensor) -> Tensor:
        return spectrum[self.bins] * self.weights


class Kernel(NamedTuple):
    """The field that a row of sources sends onwards, over the transverse wavenumber."""

    advance: Tensor
    """What one step multiplies a wave by."""
    emit: Tensor
    """The amplitude of the wave that a unit source sends out."""
    near: Tensor
    """A correction that is added on the next row alone."""


class March(NamedTuple):
    """The tables for marching along one axis, in both directions at once."""

    band: Band
    kernel: Kernel
    own: complex
    """The field of a row of sources on that row."""
    gains: Tensor
    """1 / (1 - own V), which sums a row's scattering of its own field."""
    screens: Tensor
    """V times the gains. Both are shaped (row, direction, 1, *transverse)."""
    remainder: Tensor
    """The part of the background's Green's function that no wave carries, as a multiplier."""
    leftover: Tensor
    """The share of each wavenumber that the next axis takes."""


@dataclass(frozen=True)
class SweptGreen:
    """Takes sources to roughly their field in the medium, both shaped (source, *box)."""

    wavenumber: float
    padded: list[int]
    """The box's shape with its absorbing margin, which is the period of the transforms."""
    potential: Tensor
    """V / k₀², on a coarse grid over the padded box."""
    marches: list[March]

    def __call__(self, sources: Tensor) -> Tensor:
        axes = tuple(range(1, sources.ndim))
        # The sources that no march has served yet, and the field so far, both as spectra.
        remaining = low_spectrum(sources.to(torch.complex64), self.padded, self.potential.shape)
        field = torch.zeros_like(remaining)
        for axis, march in enumerate(self.marches, start=1):
            waves = _march(remaining.movedim(axis, 0), march).movedim(0, axis)
            waves = waves.addcmul(march.remainder, remaining)
            field.add_(waves, alpha=self.wavenumber**-2)
            if axis < len(self.marches):
                scattered = self.potential * torch.fft.ifftn(waves, dim=axes)
                remaining = march.leftover * (remaining + torch.fft.fftn(scattered, dim=axes))
        return from_spectrum(field, self.padded, sources.shape[1:]).to(sources.dtype)


def _march(spectrum: Tensor, march: March) -> Tensor:
    """From the spectrum of sources to that of their waves, both (axial, source, *transverse)."""
    across = tuple(range(2, spectrum.ndim))
    axes = (0, *(axis + 1 for axis in across))
    # A row in 2D is so short that the overhead of a call dominates, and `fft` has less than `fftn`.
    forth, back = torch.fft.fft, torch.fft.ifft
    if len(across) > 1:
        forth, back = partial(torch.fft.fftn, dim=across), partial(torch.fft.ifftn, dim=across)
    sources = march.gains * torch.fft.ifftn(march.band.cut(spectrum), dim=axes, norm="forward")
    # `field` is what arrives at a row, and `carried` is the spectrum of all waves under way.
    field = carried = torch.zeros_like(sources[0])
    (advance, emit, near), rows = march.kernel, []
    for given, screen in zip(sources.unbind(), march.screens.unbind(), strict=True):
        rows.append(field)
        sent = forth(given.addcmul(screen, field))
        carried = sent.addcmul(advance, carried)
        field = back((emit * carried).addcmul_(near, sent), norm="forward")
    fields = (march.own * sources).addcmul_(march.gains, torch.stack(rows))
    waves = torch.fft.fftn(fields, dim=axes, norm="forward") * march.band.weights.conj_physical()
    result = spectrum.new_zeros(spectrum.shape)
    return result.index_add_(0, march.band.bins.flatten(), waves.flatten(0, 1))
