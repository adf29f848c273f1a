"""A medium's approximate Green's operator, by one-way marching along each axis in turn.

Tissue scatters mostly forwards, and a march follows that exactly. Each axis takes the waves within
its cone, and hands all else that the medium sent out to the next axis. Waves that go one way fill a
narrow band of wavenumbers along the axis, so a march needs under two rows a wavelength.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor


class Band(NamedTuple):
    """The part of a spectrum that a march's rows hold, by (wavenumber, direction)."""

    bins: Tensor
    weights: Tensor

    def cut(self, spectrum: Tensor) -> Tensor:
        return spectrum[self.bins] * self.weights


class Kernel(NamedTuple):
    """The field that a row of sources sends onwards, over the transverse wavenumber."""

    advance: Tensor
    """What one step multiplies a wave by."""
    emit: Tensor
    near: Tensor
    """Added on the next row alone."""


class March(NamedTuple):
    band: Band
    kernel: Kernel
    own: complex
    """The field of a row of sources on that row."""
    gains: Tensor
    screens: Tensor
    """These two are the medium, by (row, direction, 1, *transverse)."""
    remainder: Tensor
    """The part of the background's Green's function that no wave carries, as a multiplier."""
    leftover: Tensor
    """The share of each wavenumber that the next axis takes."""


@dataclass(frozen=True)
class SweptGreen:
    wavenumber: float
    padded: list[int]
    potential: Tensor
    """On a coarse grid over the padded box, and over the wavenumber squared."""
    marches: list[March]

    def __call__(self, sources: Tensor) -> Tensor:
        axes = tuple(range(1, sources.ndim))
        remaining = low_spectrum(sources.to(torch.complex64), self.padded, self.potential.shape)
        field = torch.zeros_like(remaining)
        for axis, march in enumerate(self.marches, start=1):
            waves = _march(remaining.movedim(axis, 0), march).movedim(0, axis)
            waves = waves.addcmul(march.remainder, remaining)
            field.add_(waves, alpha=self.wavenumber**-2)
            if axis < len(self.marches):
                sent = self.potential * torch.fft.ifftn(waves, dim=axes)
                remaining = march.leftover * (remaining + torch.fft.fftn(sent, dim=axes))
        return _values(field, self.padded, sources.shape[1:]).to(sources.dtype)


def _march(spectrum: Tensor, march: March) -> Tensor:
    """Both directions at once. `spectrum` and the result are by (axial, source, *transverse)."""
    across = tuple(range(2, spectrum.ndim))
    axes = (0, *(axis + 1 for axis in across))
    # In the plane the cost of a call is all that counts, and these are the cheaper calls.
    forth, back = torch.fft.fft, torch.fft.ifft
    if len(across) > 1:
        forth, back = partial(torch.fft.fftn, dim=across), partial(torch.fft.ifftn, dim=across)
    sources = march.gains * torch.fft.ifftn(march.band.cut(spectrum), dim=axes, norm="forward")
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


def low_spectrum(fields: Tensor, period: Sequence[int], size: Sequence[int]) -> Tensor:
    """The lowest `size` Fourier coefficients of the last axes, padded with zeros to `period`."""
    for axis in range(-1, -len(size) - 1, -1):
        fields = _resized(torch.fft.fft(fields, period[axis], axis, "forward"), axis, size[axis])
    return fields


def _values(spectrum: Tensor, period: Sequence[int], size: Sequence[int]) -> Tensor:
    """The first `size` values of a Fourier series over `period` points."""
    for axis in range(-len(size), 0):
        whole = torch.fft.ifft(_resized(spectrum, axis, period[axis]), dim=axis, norm="forward")
        spectrum = whole.narrow(axis, 0, size[axis])
    return spectrum


def _resized(spectrum: Tensor, axis: int, size: int) -> Tensor:
    half, gap = min(spectrum.shape[axis], size) // 2, list(spectrum.shape)
    gap[axis] = size - 2 * half
    low, high = spectrum.narrow(axis, 0, half), spectrum.narrow(axis, -half, half)
    return torch.cat([low, low.new_zeros(gap), high], axis)
