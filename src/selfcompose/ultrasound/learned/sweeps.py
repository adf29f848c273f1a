"""The learned part of the wave model: small networks that correct the tables of the marches.

Each table of `marching.py` starts from its physical value, and gets a learned correction. Lengths
here are in units of 1 / k₀, so one set of weights serves every frequency.

The constants were set by trial on generated breasts. The shipped weights were trained with them,
so a change to any needs new weights.
"""

from collections.abc import Sequence
from functools import reduce
from math import ceil, floor, pi, radians, sin

import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.resampling import low_spectrum
from selfcompose.ultrasound.learned.marching import Band, Kernel, March, SweptGreen
from selfcompose.ultrasound.waves.green import fast_length

TRAINED_CONTRAST = 0.3
"""The largest |V| / k₀² that the sweeps are meant for. Fat in water has about half of it."""

_POINTS_PER_WAVELENGTH = 3.3
"""Of the coarse grid that the marches work on."""
_MARGIN_WAVELENGTHS = 5.0
"""The width of the absorbing margin that keeps waves from wrapping around the box."""
_ABSORPTION = 0.35
"""The greatest imaginary part of V / k₀² in that margin, before the learned correction."""
_CONES = {2: [(35, 60), (65, 82)], 3: [(40, 62), (45, 68), (62, 80)]}
"""For each axis, the angles in degrees between which its window falls from one to zero."""
_RISE = (-0.1, 0.25)
"""The wavenumbers along a march between which its filter opens."""
_FALL = (1.15, 1.4)
"""Those between which it closes. The whole band sets the number of rows."""
_DAMPING = 0.1
"""Moves the poles off the real axis, where two Green's functions are subtracted."""
_TABLE_SCALES = (0.02, 0.4, 0.3, 0.3, 0.3)
"""The sizes of the corrections to `advance`, `emit`, `near`, `remainder` and `leftover`.

The first is small because an error in it builds up row by row.
"""
_GATE_SCALE = 0.03
"""The size of the learned correction to the medium that each march sees."""
_KNOTS = 11
"""The smooth steps, over the sine of a wave's angle, from which the tables' networks start."""


class Sweeps(nn.Module):
    """Makes a medium's approximate Green's operator.

    The networks' last layers start at zero, so untrained sweeps are the physical scheme.

    Attributes:
        tables: For each axis, a network from a wave's angle to the corrections of its tables.
        gates: A convolutional network from the medium to a correction of it for each axis.
        absorption: The complex weights of four profiles that are added to the absorbing margin.
    """

    knots: Tensor

    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.Sequential(
                nn.Linear(_KNOTS + 2, 2 * width),
                nn.GELU(),
                nn.Linear(2 * width, 2 * len(_TABLE_SCALES)),
            )
            for _ in range(dims)
        )
        convolution = nn.Conv2d if dims == 2 else nn.Conv3d
        self.gates = nn.Sequential(
            convolution(1, width // 2, 3, padding=1, bias=False),
            nn.GELU(),
            convolution(width // 2, 2 * dims, 3, padding=1, bias=False),
        )
        self.absorption = nn.Parameter(torch.zeros(4, 2))
        self.register_buffer("knots", torch.linspace(0, 1.2, _KNOTS), persistent=False)
        for weight in self._last_weights():
            nn.init.zeros_(weight)

    @property
    def is_trained(self) -> bool:
        return any(weight.any() for weight in self._last_weights())

    def forward(self, wavenumber: float, potential: Tensor) -> SweptGreen:
        """The operator for the potential V on a box, with the background's k₀ in cells."""
        axes = [_Axis(size, wavenumber, potential.device) for size in potential.shape]
        padded, points = [axis.padded for axis in axes], [axis.points for axis in axes]
        spectrum = low_spectrum(potential.to(torch.complex64) / wavenumber**2, padded, points)
        contrast = torch.fft.ifftn(spectrum, norm="forward")
        # Clamping keeps the network within what it has seen, in any medium.
        seen = 3 * (contrast.real / TRAINED_CONTRAST).clamp(-1, 1)
        gates = torch.complex(*(_GATE_SCALE * self.gates(seen[None, None])[0]).chunk(2))
        margins, marches = [self._margin(axis) for axis in axes], []
        for number, (axis, gate) in enumerate(zip(axes, gates, strict=True)):
            across = [i for i in range(len(axes)) if i != number]
            medium = (contrast + gate).movedim(number, 0) + _outer_sum([margins[i] for i in across])
            sine = _outer_sum([axes[i].wavenumbers ** 2 for i in across]).sqrt()
            marches.append(self._march(number, axis, medium, sine, wavenumber))
        return SweptGreen(wavenumber, padded, contrast, marches)

    def _last_weights(self) -> list[nn.Parameter]:
        networks = (*self.tables, self.gates)
        return [weight for network in networks for weight in network[-1].parameters()]

    def _margin(self, axis: _Axis) -> Tensor:
        """An absorbing potential past the medium, where the transform wraps around."""
        rows = ceil(axis.filled * axis.points) + 1
        width = axis.points - rows
        phase = pi * (torch.arange(width, device=self.absorption.device) + 0.5) / width
        profiles = torch.stack([phase.sin() ** power for power in (2, 0, 1, 6)], dim=1)
        learned = profiles.to(torch.complex64) @ torch.view_as_complex(self.absorption)
        return functional.pad(learned + 1j * _ABSORPTION * profiles[:, 0], (rows, 0))

    def _march(
        self, number: int, axis: _Axis, medium: Tensor, sine: Tensor, wavenumber: float
    ) -> March:
        """The tables of the march along axis `number`, which `medium` has first.

        `sine` is the modulus of the transverse wavenumber. That is the sine of a wave's angle to
        the axis, and is above one for evanescent waves.
        """
        cone = _CONES[len(self.tables)][number]
        window = 1 - _ramp(sine, *(sin(radians(angle)) for angle in cone))
        # The cosine is kept from zero, for waves that the window has removed in any case.
        advance, emit, near = axis.kernel((1 - sine.clamp(max=0.99) ** 2).sqrt(), window)
        d_advance, d_emit, d_near, d_remainder, d_leftover = self._corrections(
            number, sine, axis.step, wavenumber
        )
        # This falls from one to zero around a sine of one, so that evanescent waves are dropped.
        travelling = ((1.05 - sine) / 0.1).clamp(0, 1)
        # One step onwards, with the normalisation of the transverse FFT.
        scale = advance / sine.numel()
        kernel = Kernel(
            advance * travelling.ceil() * torch.exp(d_advance),
            scale * (emit + travelling * d_emit),
            scale * (near + travelling * d_near),
        )

        # The medium on the march's rows, by Fourier interpolation.
        waves, low = (
            Band(bins, weights.view(-1, 2, *[1] * medium.ndim))
            for bins, weights in (axis.waves, axis.medium)
        )
        spectrum = low.cut(torch.fft.fft(medium, dim=0, norm="forward")[:, None])
        screens = torch.fft.ifft(spectrum, dim=0, norm="forward")
        # A step is the trapezoid rule, whose error in phase this cancels.
        turn = axis.step / 2 * screens.real.clamp(-TRAINED_CONTRAST, TRAINED_CONTRAST)
        screens = screens * (1 + turn**2 / 12)
        gains = (1 - axis.own * screens).reciprocal()

        # The last axis has none to hand on to, so its remainder covers all angles.
        is_last = number == len(self.tables) - 1
        remainder = axis.remainder(sine, window, 1 if is_last else window)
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
        """One complex correction for each table, from the angle, the step and k₀ in cells."""
        features = [torch.tanh(8 * (sine[..., None] - self.knots))]
        # These two are shifted and scaled to lie around zero.
        features += [torch.full_like(sine, x)[..., None] for x in (3 * (step - 4), wavenumber - 1)]
        learned = torch.complex(*self.tables[number](torch.cat(features, -1)).chunk(2, -1))
        return (learned * sine.new_tensor(_TABLE_SCALES)).unbind(-1)


class _Axis:
    """One axis of the padded box, and the physical tables of a march along it.

    Attributes:
        padded: Its length in cells, with the absorbing margin.
        points: The coarse grid's points along it.
        filled: The share of its length that the medium fills.
        wavenumbers: Those of the coarse grid.
        step: The distance between a march's rows.
        carrier: The lowest wavenumber of a march's band. The rows hold the waves with this taken
            out, as a radio signal is shifted to baseband, and that is why so few are enough.
        own: The field of a row of sources on that row.
        waves: The band of the waves.
        medium: The band of the medium, which is centred on zero.
    """

    def __init__(self, size: int, wavenumber: float, device: torch.device) -> None:
        wavelength = 2 * pi / wavenumber
        self.padded = fast_length(size + ceil(_MARGIN_WAVELENGTHS * wavelength))
        # In wavelengths, so that the Fourier mode n has the wavenumber n / period.
        period = self.padded / wavelength
        self.points = min(self.padded, fast_length(ceil(period * _POINTS_PER_WAVELENGTH)))
        self.filled = (size - 1) / self.padded
        self.wavenumbers = torch.fft.fftfreq(self.points, period / self.points, device=device)
        first = floor(_RISE[0] * period)
        rows = next_fast_len(ceil(_FALL[1] * period) - first)
        self.step, self.carrier = 2 * pi * period / rows, first / period
        self.own = 0.25j * self.step - 0.25
        modes = torch.arange(rows, device=device)
        self.waves = self._band(first + modes, _passed((first + modes) / period))
        self.medium = self._band((modes + rows // 2) % rows - rows // 2, torch.ones_like(modes))

    def kernel(self, cosine: Tensor, window: Tensor) -> Kernel:
        """The march that matches the true Green's function to second order about its pole."""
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
        # In the background a march is a geometric series in `turn`, which sums in closed form.
        turn = torch.exp(-1j * self.step * (axial[ahead] - self.carrier)) * advance
        marched = passed[ahead] ** 2 * (self.own + turn * (emit / (1 - turn) + near))
        for bins in (ahead, -ahead % self.points):
            remainder.index_add_(0, bins, marched, alpha=-1)
        return remainder

    def _band(self, modes: Tensor, weights: Tensor) -> Band:
        """The second direction is the mirror image. Both start in the middle of the margin."""
        signs = modes.new_tensor([1, -1])
        starts = (signs * self.filled - 1) / 2
        shifted = weights[:, None] * torch.exp(2j * pi * modes[:, None] * starts)
        return Band(modes[:, None] * signs % self.points, shifted)


def _passed(axial: Tensor) -> Tensor:
    """The filter that picks the waves going forwards, over their wavenumber along the axis."""
    return _ramp(axial, *_RISE) * (1 - _ramp(axial, *_FALL))


def _ramp(x: Tensor, start: float, end: float) -> Tensor:
    """A smooth step from zero at `start` to one at `end`."""
    rise = ((x - start) / (end - start)).clamp(0, 1)
    return rise**2 * (3 - 2 * rise)


def _outer_sum(vectors: Sequence[Tensor]) -> Tensor:
    return reduce(lambda a, b: a[..., None] + b, vectors)
