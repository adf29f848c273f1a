"""A medium's approximate Green's operator, by one-way marching along each axis in turn.

Tissue scatters mostly forwards, and a march follows that exactly. Each axis takes the waves within
its cone, and hands all else that the medium sent out to the next axis. The marches run on a grid
of a fixed number of points per wavelength, so one set of weights serves every frequency.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import ceil, pi, radians, sin
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.layers.convolution import Convolution
from selfcompose.physics.waves.green import fast_length

_POINTS_PER_WAVELENGTH = 3.3
_MARGIN_WAVELENGTHS = 5.0
_ABSORPTION = 0.35
_CONES = {2: [(35, 60), (60, 80)], 3: [(40, 62), (45, 68), (62, 80)]}
"""For each axis, the angles in degrees between which its window falls from one to zero."""
_LEARNED_SCALES = (0.01, 0.1, 0.3, 0.3, 0.3)
"""Of the corrections to a march's tables. An error in the first builds up row by row."""
TRAINED_CONTRAST = 0.3


class March(NamedTuple):
    """Tables over the transverse wavenumber, and the medium row by row."""

    advance: Tensor
    emit: Tensor
    near: Tensor
    local: Tensor
    leftover: Tensor
    screens: Tensor
    """Shaped (row, direction, 1, *transverse), with the second direction's rows reversed."""


@dataclass(frozen=True)
class SweptGreen:
    wavenumber: float
    padded: list[int]
    potential: Tensor
    """On the marching grid, over the wavenumber squared."""
    marches: list[March]

    def __call__(self, sources: Tensor) -> Tensor:
        remaining = _resample(sources.to(torch.complex64), self.padded, self.potential.shape)
        field = torch.zeros_like(remaining)
        for axis, march in enumerate(self.marches, start=1):
            across, rows = tuple(range(2, sources.ndim)), len(march.screens)
            given = remaining.movedim(axis, 0)[:rows]
            spectrum = torch.fft.fftn(given, dim=across)
            waves = _march(given, march) + torch.fft.ifftn(march.local * spectrum, dim=across)
            field.movedim(axis, 0)[:rows] += waves
            if axis < len(self.marches):
                medium = self.potential.movedim(axis - 1, 0)[:rows, None]
                spectrum = spectrum + torch.fft.fftn(medium * waves, dim=across)
                remaining = remaining.clone()
                remaining.movedim(axis, 0)[:rows] = torch.fft.ifftn(
                    march.leftover * spectrum, dim=across
                )
        field = field / self.wavenumber**2
        return _resample(field, self.potential.shape, self.padded, sources.shape[1:]).to(
            sources.dtype
        )


def _march(sources: Tensor, march: March) -> Tensor:
    """Both directions at once. `sources` and the result are shaped (row, source, *transverse)."""
    across = tuple(range(2, sources.ndim))
    both = torch.stack([sources, sources.flip(0)], dim=1)
    field = carried = torch.zeros_like(both[0])
    rows = []
    for given, screen in zip(both.unbind(), march.screens.unbind(), strict=True):
        rows.append(field)
        sent = torch.fft.fftn(given.addcmul(screen, field), dim=across)
        carried = sent.addcmul(march.advance, carried)
        field = torch.fft.ifftn(
            (march.emit * carried).addcmul_(march.near, sent), dim=across, norm="forward"
        )
    forwards, backwards = torch.stack(rows).unbind(1)
    return forwards + backwards.flip(0)


def _resample(
    fields: Tensor, period: Sequence[int], size: Sequence[int], kept: Sequence[int] | None = None
) -> Tensor:
    """Pad the last axes with zeros to `period`, and take `size` band-limited samples over it.

    Only the first `kept` of them are returned.
    """
    for axis, old, new, count in zip(range(-len(size), 0), period, size, kept or size, strict=True):
        spectrum = torch.fft.fft(fields, old, axis, norm="forward")
        half = min(old, new) // 2
        gap = list(spectrum.shape)
        gap[axis] = new - 2 * half
        low, high = spectrum.narrow(axis, 0, half), spectrum.narrow(axis, old - half, half)
        fields = torch.fft.ifft(
            torch.cat([low, low.new_zeros(gap), high], axis), dim=axis, norm="forward"
        ).narrow(axis, 0, count)
    return fields


class Sweeps(nn.Module):
    """With its last layers at zero, as they start, this is the physical scheme."""

    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.Sequential(
                nn.Linear(13, 2 * width), nn.GELU(), nn.Linear(2 * width, 2 * len(_LEARNED_SCALES))
            )
            for _ in range(dims)
        )
        self.gates = nn.Sequential(
            Convolution(dims, 1, width // 2), nn.GELU(), Convolution(dims, width // 2, 2 * dims)
        )
        self.absorption = nn.Parameter(torch.zeros(4, 2))
        for network in (*self.tables, self.gates):
            for weight in network[-1].parameters():
                nn.init.zeros_(weight)

    def forward(self, wavenumber: float, potential: Tensor) -> SweptGreen:
        wavelength, shape = 2 * pi / wavenumber, potential.shape
        padded = [fast_length(size + ceil(_MARGIN_WAVELENGTHS * wavelength)) for size in shape]
        coarse = [
            min(n, fast_length(ceil(n * _POINTS_PER_WAVELENGTH / wavelength))) for n in padded
        ]
        # From here on, lengths are in units of 1 / wavenumber.
        steps = [wavenumber * n / m for n, m in zip(padded, coarse, strict=True)]
        rows = [
            ceil((size - 1) * wavenumber / step) + 1
            for size, step in zip(shape, steps, strict=True)
        ]
        contrast = _resample(potential.to(torch.complex64) / wavenumber**2, padded, coarse)
        seen = (contrast.real / TRAINED_CONTRAST).clamp(-1, 1)[None, None]
        gates = torch.complex(*self.gates(3 * seen)[0].chunk(2)) * 0.03
        margins = [self._margin(*axis) for axis in zip(rows, coarse, strict=True)]
        marches = []
        for axis, gate in enumerate(gates):
            across = [i for i in range(len(shape)) if i != axis]
            absorber = reduce(lambda a, b: a[..., None] + b, [margins[i] for i in across])
            screens = (contrast + gate).movedim(axis, 0)[: rows[axis]] + absorber
            slopes = [torch.fft.fftfreq(coarse[i], steps[i] / (2 * pi)).square() for i in across]
            sine = reduce(lambda a, b: a[..., None] + b, slopes).sqrt().to(seen)
            tables = self._tables(axis, sine, steps[axis], wavenumber)
            both = torch.stack([screens, screens.flip(0)], dim=1)[:, :, None]
            marches.append(March._make([*tables, both]))
        return SweptGreen(wavenumber, padded, contrast, marches)

    def _margin(self, rows: int, size: int) -> Tensor:
        """An absorbing potential past the medium, where the transform wraps around."""
        phase = (
            pi * (torch.arange(size - rows, device=self.absorption.device) + 0.5) / (size - rows)
        )
        shapes = torch.stack([phase.sin() ** power for power in (2, 0, 1, 6)], dim=1)
        profile = (
            shapes.to(torch.complex64) @ torch.view_as_complex(self.absorption)
            + 1j * _ABSORPTION * shapes[:, 0]
        )
        return functional.pad(profile, (rows, 0))

    def _tables(self, axis: int, sine: Tensor, step: float, wavenumber: float) -> list[Tensor]:
        """`sine` is of the angle to the axis, and above one for evanescent waves."""
        start, end = (sin(radians(angle)) for angle in _CONES[len(self.tables)][axis])
        fall = ((sine - start) / (end - start)).clamp(0, 1)
        window = 1 - fall**2 * (3 - 2 * fall)
        phase = step * (1 - sine.clamp(max=0.99) ** 2).sqrt()
        advance, emit = torch.exp(1j * phase), 0.5j * step**2 / phase
        # Makes the one-way kernel match the true one to second order about its pole.
        near = emit / 2 - (step / (2 * phase)) ** 2
        # What the march that runs against a wave adds to it.
        stray = emit * advance**2 / (1 - advance**2) + near * advance**2
        knots = torch.linspace(0, 1.2, 11, device=sine.device)
        features = [torch.tanh(8 * (sine[..., None] - knots))]
        features += [
            torch.full_like(sine, x)[..., None] for x in (5 * (step - 1.8), wavenumber - 1)
        ]
        learned = torch.complex(*self.tables[axis](torch.cat(features, -1)).chunk(2, -1))
        d_advance, d_emit, d_near, d_local, d_left = (
            scale * part for scale, part in zip(_LEARNED_SCALES, learned.unbind(-1), strict=True)
        )
        travelling = ((1.05 - sine) / 0.1).clamp(0, 1)
        scale = advance / sine.numel()
        return [
            advance * travelling.ceil() * torch.exp(d_advance),
            scale * emit * (window + travelling * d_emit),
            scale * (window * near + travelling * d_near),
            d_local - window * stray,
            1 - window + d_left,
        ]
