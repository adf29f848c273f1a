"""The tables of a medium's marches: physical ones, with learned corrections.

Lengths are in units of 1 / wavenumber, so one set of weights serves every frequency.
"""

from collections.abc import Sequence
from functools import reduce
from math import ceil, floor, pi, radians, sin

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.operators.layers.convolution import Convolution
from selfcompose.ultrasound.learned.marching import Band, Kernel, March, SweptGreen, low_spectrum
from selfcompose.ultrasound.waves.green import fast_length

_POINTS_PER_WAVELENGTH = 3.3
_MARGIN_WAVELENGTHS = 5.0
_ABSORPTION = 0.35
_CONES = {2: [(35, 60), (65, 82)], 3: [(40, 62), (45, 68), (62, 80)]}
"""For each axis, the angles in degrees between which its window falls from one to zero."""
_RISE, _FALL = (-0.1, 0.25), (1.15, 1.4)
"""The wavenumbers along a march between which its filter opens and closes."""
_DAMPING = 0.1
"""Moves the poles off the real axis, where two Green's functions are subtracted."""
_LEARNED_SCALES = (0.02, 0.4, 0.3, 0.3, 0.3)
"""Of the corrections to a march's tables. An error in the first builds up row by row."""
TRAINED_CONTRAST = 0.3


class _Axis:
    """One axis of the padded box, and the rows of the march along it."""

    def __init__(self, size: int, wavenumber: float, device: torch.device) -> None:
        wavelength = 2 * pi / wavenumber
        self.padded = fast_length(size + ceil(_MARGIN_WAVELENGTHS * wavelength))
        period = self.padded / wavelength
        self.points = min(self.padded, fast_length(ceil(period * _POINTS_PER_WAVELENGTH)))
        self.filled = (size - 1) / self.padded
        self.wavenumbers = torch.fft.fftfreq(self.points, period / self.points, device=device)
        first = floor(_RISE[0] * period)
        rows = next_fast_len(ceil(_FALL[1] * period) - first)
        self.step, self.carrier = 2 * pi * period / rows, first / period
        self.own = 0.25j * self.step - 0.25
        numbers = torch.arange(rows, device=device)
        self.waves = self._band(first + numbers, _passed((first + numbers) / period))
        self.medium = self._band((numbers + rows // 2) % rows - rows // 2, torch.ones_like(numbers))

    def kernel(self, cosine: Tensor, window: Tensor) -> Kernel:
        """Matches the true Green's function to second order about its pole."""
        emit = window * 0.5j * self.step / cosine
        near = emit / 2 - window * (self.own + 0.25 / cosine**2)
        return Kernel(torch.exp(1j * self.step * (cosine - self.carrier)), emit, near)

    def remainder(self, sine: Tensor, window: Tensor, share: Tensor | float) -> Tensor:
        """A share of the background's Green's function, less what the march makes of it."""
        cosine = (1 + 1j * _DAMPING - sine**2).sqrt()
        advance, emit, near = self.kernel(cosine, window)
        axial = self.wavenumbers.view(-1, *[1] * sine.ndim)
        remainder = share / (axial**2 - cosine**2)
        passed = _passed(axial)
        ahead = (passed.flatten() > 0).nonzero().flatten()
        turn = torch.exp(-1j * self.step * (axial[ahead] - self.carrier)) * advance
        marched = passed[ahead] ** 2 * (self.own + turn * (emit / (1 - turn) + near))
        for bins in (ahead, -ahead % self.points):
            remainder.index_add_(0, bins, marched, alpha=-1)
        return remainder

    def _band(self, numbers: Tensor, weights: Tensor) -> Band:
        """The second direction is the mirror image. Both start in the middle of the margin."""
        signs = numbers.new_tensor([1, -1])
        starts = (signs * self.filled - 1) / 2
        turned = weights[:, None] * torch.exp(2j * pi * numbers[:, None] * starts)
        return Band(numbers[:, None] * signs % self.points, turned)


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
        axes = [_Axis(size, wavenumber, potential.device) for size in potential.shape]
        padded, points = [axis.padded for axis in axes], [axis.points for axis in axes]
        spectrum = low_spectrum(potential.to(torch.complex64) / wavenumber**2, padded, points)
        contrast = torch.fft.ifftn(spectrum, norm="forward")
        seen = (contrast.real / TRAINED_CONTRAST).clamp(-1, 1)[None, None]
        gates = torch.complex(*(0.03 * self.gates(3 * seen)[0]).chunk(2))
        margins, marches = [self._margin(axis) for axis in axes], []
        for number, (axis, gate) in enumerate(zip(axes, gates, strict=True)):
            across = [i for i in range(len(axes)) if i != number]
            medium = (contrast + gate).movedim(number, 0) + _outer_sum([margins[i] for i in across])
            sine = _outer_sum([axes[i].wavenumbers ** 2 for i in across]).sqrt()
            marches.append(self._march(number, axis, medium, sine, wavenumber))
        return SweptGreen(wavenumber, padded, contrast, marches)

    def _margin(self, axis: _Axis) -> Tensor:
        """An absorbing potential past the medium, where the transform wraps around."""
        rows = ceil(axis.filled * axis.points) + 1
        width = axis.points - rows
        phase = pi * (torch.arange(width, device=self.absorption.device) + 0.5) / width
        shapes = torch.stack([phase.sin() ** power for power in (2, 0, 1, 6)], dim=1)
        learned = shapes.to(torch.complex64) @ torch.view_as_complex(self.absorption)
        return functional.pad(learned + 1j * _ABSORPTION * shapes[:, 0], (rows, 0))

    def _march(
        self, number: int, axis: _Axis, medium: Tensor, sine: Tensor, wavenumber: float
    ) -> March:
        """`sine` is of the angle to the axis, and above one for evanescent waves."""
        window = 1 - _ramp(sine, *(sin(radians(a)) for a in _CONES[len(self.tables)][number]))
        advance, emit, near = axis.kernel((1 - sine.clamp(max=0.99) ** 2).sqrt(), window)
        d_advance, d_emit, d_near, d_remainder, d_leftover = self._corrections(
            number, sine, axis.step, wavenumber
        )
        travelling, scale = ((1.05 - sine) / 0.1).clamp(0, 1), advance / sine.numel()
        kernel = Kernel(
            advance * travelling.ceil() * torch.exp(d_advance),
            scale * (emit + travelling * d_emit),
            scale * (near + travelling * d_near),
        )
        waves, low = (
            Band(bins, weights.view(-1, 2, *[1] * medium.ndim))
            for bins, weights in (axis.waves, axis.medium)
        )
        screens = torch.fft.ifft(
            low.cut(torch.fft.fft(medium, dim=0, norm="forward")[:, None]), dim=0, norm="forward"
        )
        # A step is the trapezoid rule, whose error in phase this cancels.
        turn = axis.step / 2 * screens.real.clamp(-TRAINED_CONTRAST, TRAINED_CONTRAST)
        screens = screens * (1 + turn**2 / 12)
        gains = (1 - axis.own * screens).reciprocal()
        remainder = axis.remainder(sine, window, window if number < len(self.tables) - 1 else 1)
        return March(
            waves,
            kernel,
            axis.own,
            gains,
            gains * screens,
            (remainder + d_remainder).movedim(0, number),
            (1 - window + d_leftover).unsqueeze(number),
        )

    def _corrections(
        self, number: int, sine: Tensor, step: float, wavenumber: float
    ) -> tuple[Tensor, ...]:
        knots = torch.linspace(0, 1.2, 11, device=sine.device)
        features = [torch.tanh(8 * (sine[..., None] - knots))]
        features += [torch.full_like(sine, x)[..., None] for x in (3 * (step - 4), wavenumber - 1)]
        learned = torch.complex(*self.tables[number](torch.cat(features, -1)).chunk(2, -1))
        return (learned * sine.new_tensor(_LEARNED_SCALES)).unbind(-1)


def _passed(axial: Tensor) -> Tensor:
    return _ramp(axial, *_RISE) * (1 - _ramp(axial, *_FALL))


def _ramp(x: Tensor, start: float, end: float) -> Tensor:
    rise = ((x - start) / (end - start)).clamp(0, 1)
    return rise**2 * (3 - 2 * rise)


def _outer_sum(vectors: Sequence[Tensor]) -> Tensor:
    return reduce(lambda a, b: a[..., None] + b, vectors)
