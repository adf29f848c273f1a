"""From one grid to another.

There are five rules, since each use needs another property:

- `resize` is linear. It does not ring at jumps, which suits a network's fields.
- `regrid` is for users' fields, whose outermost points need not lie on the boundary.
- `sinc_matrix` keeps the phase and amplitude of waves, between grids of any two spacings.
- `low_spectrum` and `from_spectrum` are exact for periodic fields, and cost only FFTs.
- `lagrange_weights` reads a field at one point, and stays accurate beside the grid's edge.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def resize(fields: Tensor, grid: Sequence[int]) -> Tensor:
    """Interpolate fields shaped (sample, channel, *grid) linearly. The outermost points stay."""
    if fields.shape[2:] == tuple(grid):
        return fields
    return functional.interpolate(fields, tuple(grid), mode=_LINEAR[len(grid)], align_corners=True)


def regrid(
    fields: Tensor, grid: Sequence[int], margins: Sequence[float], periodic: bool, taps: int
) -> Tensor:
    """Interpolate fields shaped (sample, channel, *grid) onto another grid of the same domain.

    Args:
        fields: Real or complex.
        grid: The new number of points on each axis.
        margins: How many spacings lie between the boundary and the first point of an axis, and
            between its last point and the boundary. They are the same on both grids.
        periodic: Opposite sides are neighbours. The margins then add up to one.
        taps: The points that each value is made from, on each axis: 2 for linear interpolation,
            which stays within the old values, or 4 for cubic.
    """
    for axis, (old, new) in enumerate(zip(fields.shape[2:], grid, strict=True), start=2):
        if old == new:
            continue
        count, (start, end) = min(taps, old), margins
        places = torch.arange(new, dtype=torch.float64, device=fields.device) + start
        places = places * (old - 1 + start + end) / (new - 1 + start + end) - start
        first = places.floor().long() - (count // 2 - 1)
        if not periodic:
            first = first.clamp(0, old - count)
            places = places.clamp(0, old - 1) if count == 2 else places
        along = (-1, *[1] * (fields.ndim - 1 - axis))
        weights = torch.stack(lagrange_weights(places - first, range(count))).to(fields)
        terms = [
            fields.index_select(axis, (first + tap) % old) * weight.view(along)
            for tap, weight in enumerate(weights)
        ]
        fields = sum(terms[1:], terms[0])
    return fields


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


def lagrange_weights(position: Any, nodes: Sequence[int]) -> list[Any]:
    """The weight of each node in the polynomial through all, at a position or a tensor of them."""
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
