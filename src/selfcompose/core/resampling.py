"""From one grid to another.

There are four rules, since each use needs another property:

- `resize` is linear. It does not ring at jumps, which suits a network's fields.
- `sinc_matrix` keeps the phase and amplitude of waves, between grids of any two spacings.
- `low_spectrum` and `from_spectrum` are exact for periodic fields, and cost only FFTs.
- `lagrange_weights` reads a field at one point, and stays accurate beside the grid's edge.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def resize(fields: Tensor, grid: Sequence[int], periodic: bool = False) -> Tensor:
    """Interpolate fields shaped (sample, channel, *grid) linearly onto another grid.

    The outermost points stay where they are. On a periodic grid, only the first does.
    """
    if fields.shape[2:] == tuple(grid):
        return fields
    if periodic:
        closed = functional.pad(fields, [0, 1] * len(grid), mode="circular")
        return resize(closed, [size + 1 for size in grid])[:, :, *map(slice, grid)]
    return functional.interpolate(fields, tuple(grid), mode=_LINEAR[len(grid)], align_corners=True)


def sinc_matrix(positions: Tensor, size: int, lobes: int, beta: float) -> Tensor:
    """Interpolation along one axis by a sinc under a Kaiser window (Hicks, 2002).

    The transpose goes the other way: it spreads point sources onto the grid, and drops the
    wavenumbers that the grid cannot hold.

    Args:
        positions: Where to interpolate, as fractional indices of the grid, in double precision.
        size: The grid's number of points. Values beyond them count as zero.
        lobes: How many points on each side of a position are used.
        beta: The window's shape. A greater value is more accurate, over a narrower band.

    Returns:
        The weights in single precision, shaped (position, grid point).
    """
    columns = positions.ceil().long()[:, None] + torch.arange(-lobes, lobes)
    offsets = positions[:, None] - columns
    taps = offsets.sinc() * torch.special.i0(beta * (1 - (offsets / lobes) ** 2).sqrt())
    taps = taps / taps.sum(dim=1, keepdim=True) * ((columns >= 0) & (columns < size))
    matrix = torch.zeros(len(positions), size, dtype=torch.float32)
    return matrix.scatter_add_(1, columns.clamp(0, size - 1), taps.float())


def lagrange_weights(position: float, nodes: Sequence[int]) -> list[float]:
    """The weight of each node in the polynomial through `nodes`, evaluated at `position`."""
    return [
        prod((position - other) / (node - other) for other in nodes if other != node)
        for node in nodes
    ]


def low_spectrum(fields: Tensor, period: Sequence[int], size: Sequence[int]) -> Tensor:
    """The lowest `size` Fourier coefficients of the last axes, after padding those to `period`."""
    # One axis at a time, so that coefficients which are dropped are not transformed again.
    for axis in range(-1, -len(size) - 1, -1):
        whole = torch.fft.fft(fields, period[axis], axis, norm="forward")
        fields = _resized_spectrum(whole, axis, size[axis])
    return fields


def from_spectrum(spectrum: Tensor, period: Sequence[int], size: Sequence[int]) -> Tensor:
    """The first `size` values of a Fourier series over `period` points, on each of the last axes.

    This undoes `low_spectrum` for a field that has no higher wavenumbers.
    """
    for axis in range(-len(size), 0):
        padded = _resized_spectrum(spectrum, axis, period[axis])
        spectrum = torch.fft.ifft(padded, dim=axis, norm="forward").narrow(axis, 0, size[axis])
    return spectrum


def _resized_spectrum(spectrum: Tensor, axis: int, size: int) -> Tensor:
    """Drop the highest wavenumbers, or add zeros for them. They lie in the middle of the axis."""
    half, gap = min(spectrum.shape[axis], size) // 2, list(spectrum.shape)
    gap[axis] = size - 2 * half
    positive, negative = spectrum.narrow(axis, 0, half), spectrum.narrow(axis, -half, half)
    return torch.cat([positive, positive.new_zeros(gap), negative], axis)
