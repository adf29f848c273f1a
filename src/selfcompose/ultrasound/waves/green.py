"""Convolution with the background's outgoing Green's function."""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import hypot, pi
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, special
from torch import Tensor

from selfcompose.ultrasound.waves import radial

Box = tuple[range, ...]
"""A block of grid points, by its indices on each axis."""

_FAST_FACTORS = (1, 3, 5, 7, 9, 15, 21, 25, 35, 45)
_TABLE_STEP = 0.05
"""Radians of the oscillation of the kernel's transform."""


def fast_length(least: int) -> int:
    """The first length from `least` on that is a power of two times a small odd factor."""
    return min(odd << max(2, (-(-least // odd) - 1).bit_length()) for odd in _FAST_FACTORS)


class GreenConvolution:
    """Takes sources on one box to their field on another, by FFT, with no wrap-around."""

    def __init__(self, wavenumber: float, source: Box, target: Box, like: Tensor) -> None:
        self.shape = tuple(map(len, target))
        offsets = tuple(
            (t.start - s.stop + 1, t.start - s.start, t.stop - s.start)
            for s, t in zip(source, target, strict=True)
        )
        self.spectrum = _spectrum(wavenumber, offsets, like.dtype).to(like.device)

    def __call__(self, sources: Tensor) -> Tensor:
        """The leading axis counts sources. They go one by one, which keeps the work in cache."""
        return torch.stack([self._convolve(source) for source in sources])

    def _convolve(self, field: Tensor) -> Tensor:
        # One axis at a time, so that lines of padding alone are never transformed.
        for axis in reversed(range(field.ndim)):
            field = torch.fft.fft(field, self.spectrum.shape[axis], axis)
        field = field * self.spectrum
        for axis, size in enumerate(self.shape):
            field = torch.fft.ifft(field, dim=axis, norm="forward").narrow(axis, 0, size)
        return field


@lru_cache(maxsize=4)
def _spectrum(
    wavenumber: float, offsets: tuple[tuple[int, int, int], ...], dtype: torch.dtype
) -> Tensor:
    """On each axis, `offsets` holds the least, the one between the first points, and the end."""
    reach = [max(abs(low), abs(stop - 1)) for low, _, stop in offsets]
    kernel = _band_limited_kernel(wavenumber, reach, dtype == torch.complex128)
    for axis, (low, first, stop) in reversed(list(enumerate(offsets))):
        length = fast_length(stop - low)
        wrapped = low + (np.arange(length) + first - low) % length
        kernel = kernel.take(np.abs(wrapped), axis, mode="clip")
        kernel = fft.fft(kernel, None, axis, "forward", True, torch.get_num_threads())
    return torch.from_numpy(kernel)


def _band_limited_kernel(wavenumber: float, reach: Sequence[int], double: bool) -> NDArray[Any]:
    """At offsets 0 to `reach` on each axis, by the method of Vico, Greengard and Ferrando (2016).

    The Green's function cut off beyond the box has a smooth transform, known in closed form.
    """
    radius = hypot(*reach) + 8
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
    x, y = radius * s, radius * k
    if dims == 2:
        h0, h1 = special.hankel1([0, 1], y)
        top = 1 + 0.5j * pi * h0 * (x * special.j1(x)) - 0.5j * pi * y * h1 * special.j0(x)
        limit = 0.25j * pi * radius**2 * (special.j0(y) * h0 + special.j1(y) * h1)
    else:
        top = 1 - np.exp(1j * y) * (np.cos(x) - 1j * y * np.sinc(x / pi))
        limit = (0.5j * radius - np.expm1(2j * y) / (4 * k)) / k
    removable = np.abs(x - y) < 1e-7
    return np.where(removable, limit, top / np.where(removable, 1, s**2 - k**2))
