"""Convolution with the background's outgoing Green's function, by FFT.

The kernel is that of Vico, Greengard and Ferrando (2016). It is exact for any source that the grid
resolves, so waves suffer no grid dispersion and need no absorbing layer.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import ceil, hypot, pi
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, special
from torch import Tensor

from selfcompose.ultrasound.waves import radial

type Box = tuple[range, ...]
"""A block of grid points, by its indices on each axis."""

_FAST_FACTORS = (1, 3, 5, 7, 9, 15, 21, 25, 35, 45)
"""The odd factors of the FFT lengths that are used. Large or many odd factors are slow."""
_TABLE_STEP = 0.05
"""Between entries in the table of the kernel's transform, in radians of its oscillation.

A test holds the tabulated kernel to 3e-6.
"""
_SLAB_POINTS = 2**18
"""Points that a volume's FFT takes at once. They fill 2 MB, and so fit a processor's cache.

The allocator also reuses such blocks, whereas it gets large ones afresh from the system each time.
"""
_MARGIN = 8
"""In cells, between the farthest offset that is used and the radius where the kernel is cut off."""


def next_doubling(least: int, bases: Sequence[int], doublings: int) -> int:
    """The first number from `least` on that is one of `bases`, doubled at least so many times."""
    return min(base << max(doublings, (ceil(least / base) - 1).bit_length()) for base in bases)


def fast_length(least: int) -> int:
    """The first length from `least` on that is a power of two times a small odd factor."""
    return next_doubling(least, _FAST_FACTORS, 2)


class GreenConvolution:
    """Takes sources on one box to their field on another, with no wrap-around.

    It works in the precision of `like`, and on its device.
    """

    def __init__(self, wavenumber: float, source: Box, target: Box, like: Tensor) -> None:
        self.shape = tuple(map(len, target))
        offsets = tuple(
            (t.start - s.stop + 1, t.start - s.start, t.stop - s.start)
            for s, t in zip(source, target, strict=True)
        )
        # The kernel outlives this call, and autograd refuses tensors from inference mode.
        with torch.inference_mode(False):
            self.spectrum = _spectrum(wavenumber, offsets, like.dtype).to(like.device)

    def __call__(self, sources: Tensor) -> Tensor:
        """The leading axis counts sources. They go one by one, which keeps the work in cache."""
        is_large = self.spectrum.ndim == 3 and self.spectrum.numel() > 4 * _SLAB_POINTS
        # Autograd would copy the whole work array for each slab.
        in_slabs = is_large and sources.is_cpu and not sources.requires_grad
        convolve = self._convolve_in_slabs if in_slabs else self._convolve
        return torch.stack([convolve(source) for source in sources])

    def _convolve(self, field: Tensor) -> Tensor:
        # One axis at a time, so that lines of padding alone are never transformed.
        for axis in reversed(range(field.ndim)):
            field = torch.fft.fft(field, self.spectrum.shape[axis], axis)
        field = field * self.spectrum
        for axis, size in enumerate(self.shape):
            field = torch.fft.ifft(field, dim=axis, norm="forward").narrow(axis, 0, size)
        return field

    def _convolve_in_slabs(self, field: Tensor) -> Tensor:
        """The same for a volume, with no temporary array as large as the spectrum."""
        lengths, (rows, *plane) = self.spectrum.shape, self.shape
        work = field.new_empty(max(len(field), rows), *lengths[1:])
        given, found, result = work[: len(field)], work[:rows], field.new_empty(self.shape)
        thickness = ceil(_SLAB_POINTS / (lengths[1] * lengths[2]))
        for slab, out in zip(field.split(thickness), given.split(thickness), strict=True):
            out.copy_(torch.fft.fft(torch.fft.fft(slab, lengths[2], 2), lengths[1], 1))
        columns = (part.split(thickness, 1) for part in (given, self.spectrum, found))
        for slab, spectrum, out in zip(*columns, strict=True):
            product = torch.fft.fft(slab, lengths[0], 0).mul_(spectrum)
            out.copy_(torch.fft.ifft(product, dim=0, norm="forward")[:rows])
        for slab, out in zip(found.split(thickness), result.split(thickness), strict=True):
            lines = torch.fft.ifft(slab, dim=1, norm="forward")[:, : plane[0]]
            out.copy_(torch.fft.ifft(lines, dim=2, norm="forward")[..., : plane[1]])
        return result


@lru_cache(maxsize=4)
def _spectrum(
    wavenumber: float, offsets: tuple[tuple[int, int, int], ...], dtype: torch.dtype
) -> Tensor:
    """The FFT of the kernel, laid out so that a circular convolution gives the plain one.

    An offset is a target's index less a source's. On each axis, `offsets` holds the least, the one
    between the boxes' first points, and one past the greatest.
    """
    reach = [max(abs(low), abs(stop - 1)) for low, _, stop in offsets]
    kernel = _band_limited_kernel(wavenumber, reach, dtype == torch.complex128)
    for axis, (low, first, stop) in reversed(list(enumerate(offsets))):
        length = fast_length(stop - low)
        wrapped = low + (np.arange(length) + first - low) % length
        # The kernel is even. Offsets beyond its reach fall on the padding, so any value will do.
        kernel = kernel.take(np.abs(wrapped), axis, mode="clip")
        kernel = fft.fft(
            kernel, axis=axis, norm="forward", overwrite_x=True, workers=torch.get_num_threads()
        )
    return torch.from_numpy(kernel)


def _band_limited_kernel(wavenumber: float, reach: Sequence[int], double: bool) -> NDArray[Any]:
    """The kernel at the offsets from 0 to `reach` on each axis.

    The Green's function has a singular transform. Cut off beyond the largest distance that occurs,
    it gives the same fields, and its transform is smooth and known in closed form.
    """
    radius = hypot(*reach) + _MARGIN
    # Half of a period long enough that the kernel's periodic copies stay clear of the offsets.
    halves = [fft.next_fast_len(int(side + radius) // 2 + 5, real=True) for side in reach]
    squares = [(pi * np.arange(half + 1) / half) ** 2 for half in halves]
    transform = partial(_truncated_transform, k=wavenumber, radius=radius, dims=len(reach))
    kernel: NDArray[Any]
    if double:
        kernel = transform(radial.distances(squares))
    else:
        kernel = np.empty([half + 1 for half in halves], np.complex64)
        table = radial.Table(transform, 0, pi * len(reach) ** 0.5, _TABLE_STEP / radius)
        table.fill(squares, kernel)
    for axis, side in enumerate(reach):
        # The transform is even, so a cosine transform of one quadrant does.
        kernel = fft.idct(kernel, 1, axis=axis, overwrite_x=True, workers=torch.get_num_threads())
        kernel = kernel[(slice(None),) * axis + (slice(side + 1),)]
    return kernel


def _truncated_transform(
    s: NDArray[Any], k: float, radius: float, dims: int
) -> NDArray[np.complex128]:
    """The Fourier transform of the Green's function cut off at `radius`, at wavenumbers `s`."""
    x, y = radius * s, radius * k
    if dims == 2:
        h0, h1 = special.hankel1([0, 1], y)
        top = 1 + 0.5j * pi * h0 * (x * special.j1(x)) - 0.5j * pi * y * h1 * special.j0(x)
        limit = 0.25j * pi * radius**2 * (special.j0(y) * h0 + special.j1(y) * h1)
    else:
        top = 1 - np.exp(1j * y) * (np.cos(x) - 1j * y * np.sinc(x / pi))
        limit = (0.5j * radius - np.expm1(2j * y) / (4 * k)) / k
    # At s = k the formula is zero over zero, and takes its limit.
    removable = np.abs(x - y) < 1e-7
    return np.where(removable, limit, top / np.where(removable, 1, s**2 - k**2))
