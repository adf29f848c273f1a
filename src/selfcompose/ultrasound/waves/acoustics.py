"""A map of sound speed at one frequency: from SI units to grid cells, with checks on the way."""

from copy import copy
from math import ceil, log, pi
from typing import Self

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.checks import require_everywhere
from selfcompose.core.errors import InputError
from selfcompose.core.limits import MAP_POINTS
from selfcompose.core.resampling import sinc_matrix
from selfcompose.core.tensors import Field, to_tensor
from selfcompose.ultrasound.waves.background import speed_at_border
from selfcompose.ultrasound.waves.density import density_potential, relative_density
from selfcompose.ultrasound.waves.sources import Points

WATER = 1500.0
"""The customary speed of sound in water, in m/s."""

_LEAST_POINTS_PER_WAVELENGTH = 4
"""In the slowest tissue. The fitted stencil and the sweeps both assume about so many."""
_MOST_POINTS_PER_WAVELENGTH = 500
"""A finer map is taken for a slip in the units, like 500 for 500 kHz."""
_PLAUSIBLE_SPEEDS = (50, 20_000)
"""In m/s. They take in air and diamond, and leave out speeds given in km/s or cm/s."""
_FARTHEST_ELEMENT = 40
"""In widths of the map. One that is farther is taken for millimetres given as metres."""
_REFINING_LOBES, _REFINING_BETA = 8, 6.0
"""The reach and the shape of the windowed sinc that refines a map. It is right to about 1e-3."""
_NEPERS_PER_METRE_HERTZ = log(10) / 20 * 100 / 1e6
"""In one dB/(cm MHz)."""


class Acoustics:
    """A checked map and frequency, and what they come to in units of grid cells.

    Args:
        speed: In m/s, on a grid of two or three axes.
        spacing: Between grid points, in metres.
        frequency: In Hz.
        background: The speed outside the map, in m/s. By default it is that of the map's border.
        attenuation: In dB/(cm MHz), on the same grid.
        name: What messages call the map.
        density: On the same grid, in any unit. It is kept relative to the background's.
    """

    def __init__(
        self,
        speed: Tensor,
        spacing: float,
        frequency: float,
        background: float | None = None,
        attenuation: Tensor | None = None,
        name: str = "the speed",
        density: Tensor | None = None,
    ) -> None:
        self.speed, self.spacing, self.frequency = speed, spacing, frequency
        self.attenuation, self.name = attenuation, name
        shape = tuple(speed.shape)
        if len(shape) not in (2, 3) or min(shape) < 2 or speed.numel() > MAP_POINTS:
            raise InputError(
                f"{name} has shape {shape}; a map has 2 or 3 axes of at least 2 points, "
                f"and at most {MAP_POINTS:,} points"
            )
        self._slowest = require_plausible_speeds(name, speed.detach(), background)
        self._require_resolved()
        self.background = speed_at_border(speed, name) if background is None else background
        if attenuation is not None:
            if attenuation.shape != shape:
                raise InputError(
                    f"the attenuation has shape {tuple(attenuation.shape)}, not {shape}"
                )
            require_everywhere("the attenuation", attenuation.detach(), "finite and not negative")
        self.density = None if density is None else relative_density(density)

    @property
    def wavenumber(self) -> float:
        """The background's wavenumber k₀, in radians per cell."""
        return 2 * pi * self.frequency * self.spacing / self.background

    @property
    def scale(self) -> float:
        """The factor from the field of a unit source in cells to that of one in metres."""
        return float(self.spacing ** (2 - self.speed.ndim))

    def potential(self, dtype: torch.dtype | None = None) -> Tensor:
        """The scattering potential V = k² - k₀², which is exactly zero in the background.

        Without `dtype` it is in double precision, and complex only if there is attenuation.
        """
        refractive_index = self.background / self.speed.double()
        if self.attenuation is not None:
            loss = self.attenuation * index_per_decibel(self.background)
            refractive_index = refractive_index + 1j * loss
        potential = self.wavenumber**2 * (refractive_index**2 - 1)
        if self.density is not None:
            potential = potential + density_potential(self.density).to(potential.device)
        return potential.to(dtype=dtype)

    def at(self, frequency: float) -> Self:
        """The same medium at another frequency, on a finer grid if this one is too coarse."""
        other = copy(self)
        other.frequency = frequency
        ratio = self._slowest / (frequency * self.spacing * _LEAST_POINTS_PER_WAVELENGTH)
        if ratio < 1:
            other.spacing = ratio * self.spacing
            other.speed = self.background + _refined(self.speed - self.background, ratio)
            if self.attenuation is not None:
                other.attenuation = _refined(self.attenuation, ratio)
            if self.density is not None:
                other.density = _refined(torch.from_numpy(self.density).log(), ratio).exp().numpy()
        return other

    def indices(self, positions: Field) -> Points:
        """The grid indices of rows of coordinates in metres, measured from the map's centre."""
        shape, given = np.array(self.speed.shape), to_tensor(positions)
        if given.requires_grad:
            raise InputError("fields have no gradient in the elements' positions; detach those")
        metres = given.numpy()
        is_table = metres.ndim == 2 and metres.shape[1] == len(shape) and len(metres) > 0
        if not (is_table and np.isrealobj(metres) and np.isfinite(metres).all()):
            raise InputError(
                f"positions must be rows of {len(shape)} real, finite coordinates; "
                f"these have shape {metres.shape}"
            )
        farthest, side = np.abs(metres).max(), shape.max() * self.spacing
        if farthest > _FARTHEST_ELEMENT * side:
            raise InputError(
                f"an element lies {farthest:.4g} m from the centre of a map {side:.4g} m wide, "
                "which is not plausible; positions are in metres, or a radius is like 110.6mm"
            )
        return metres.astype(float) / self.spacing + (shape - 1) / 2

    def _require_resolved(self) -> None:
        points = self._slowest / (self.frequency * self.spacing)
        found = (
            f"{self.name}: a spacing of {self.spacing:.4g} m gives {points:.3g} points per "
            f"wavelength at {self.frequency:.6g} Hz and {self._slowest:.4g} m/s"
        )
        # The margin lets exactly the least number pass, whatever the rounding.
        if points < _LEAST_POINTS_PER_WAVELENGTH * (1 - 1e-6):
            highest = self.frequency * points / _LEAST_POINTS_PER_WAVELENGTH
            raise InputError(
                f"{found}, and {_LEAST_POINTS_PER_WAVELENGTH} are needed; check the units (0.5mm, "
                f"500kHz), refine the map, or stay under {highest:.4g} Hz"
            )
        if points > _MOST_POINTS_PER_WAVELENGTH:
            raise InputError(f"{found}, which is not plausible; check the units (0.5mm, 500kHz)")


def index_per_decibel(background: float) -> float:
    """The imaginary part of the refractive index, for an attenuation of 1 dB/(cm MHz)."""
    return _NEPERS_PER_METRE_HERTZ * background / (2 * pi)


def _refined(values: Tensor, ratio: float) -> Tensor:
    """Values that vanish outside their map, on a grid with cells `ratio` times as wide."""
    values = values.double()
    for size in values.shape:
        count = ceil(size / ratio)
        places = (torch.arange(count).double() - (count - 1) / 2) * ratio + (size - 1) / 2
        matrix = sinc_matrix(places, size, _REFINING_LOBES, _REFINING_BETA).to(values)
        # Each product takes the first axis and leaves it last, so all end up in their order.
        values = torch.tensordot(values, matrix, ([0], [1]))
    return values


def require_plausible_speeds(name: str, speed: Tensor, background: float | None) -> float:
    """Refuse speeds that cannot be in m/s, and return the lowest, counting the background."""
    require_everywhere(name, speed, "positive and finite")
    low, high = speed.min().item(), speed.max().item()
    if background is not None:
        low, high = min(low, background), max(high, background)
    if low < _PLAUSIBLE_SPEEDS[0] or high > _PLAUSIBLE_SPEEDS[1]:
        raise InputError(
            f"{name} and its background run from {low:.4g} to {high:.4g}, which is not "
            "plausible in m/s; convert them (multiply km/s or mm/us by 1000)"
        )
    return low


def ring_positions(count: int, radius: float, dims: int = 2) -> Points:
    """The coordinates of evenly spaced elements on a circle, in the plane of the first two axes."""
    angles = 2 * pi * np.arange(count) / count
    return radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles][:dims], axis=1)
