"""A map of sound speed at one frequency: from SI units to grid cells, with checks on the way."""

from dataclasses import dataclass
from math import log, pi
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.checks import require_everywhere
from selfcompose.core.errors import InputError
from selfcompose.core.limits import MAP_POINTS
from selfcompose.ultrasound.waves.sources import Points

WATER = 1500.0
LEAST_POINTS_PER_WAVELENGTH = 4
_MOST_POINTS_PER_WAVELENGTH = 500
_SPEEDS = (50, 20_000)
_FARTHEST = 40
"""Times the map's longest side."""
_NEPERS_PER_METRE_HERTZ = log(10) / 20 * 100 / 1e6
"""In one dB / (cm MHz)."""


@dataclass(frozen=True, eq=False)
class Acoustics:
    speed: Tensor
    spacing: float
    frequency: float
    background: float = WATER
    attenuation: Tensor | None = None
    """In dB / (cm MHz)."""
    name: str = "the speed"

    def __post_init__(self) -> None:
        speed, shape = self.speed.detach(), tuple(self.speed.shape)
        if len(shape) not in (2, 3) or min(shape) < 2 or speed.numel() > MAP_POINTS:
            raise InputError(
                f"{self.name} has shape {shape}; a map has 2 or 3 axes of at least 2 points, "
                f"and at most {MAP_POINTS:,} points"
            )
        low = require_plausible_speeds(self.name, speed, self.background)
        points = low / (self.frequency * self.spacing)
        found = (
            f"{self.name}: a spacing of {self.spacing:.4g} m gives {points:.3g} points per "
            f"wavelength at {self.frequency:.6g} Hz and {low:.4g} m/s"
        )
        if points < LEAST_POINTS_PER_WAVELENGTH * (1 - 1e-6):
            raise InputError(
                f"{found}, and {LEAST_POINTS_PER_WAVELENGTH} are needed; check the units (0.5mm, "
                f"500kHz), refine the map, or stay under {self.frequency * points / 4:.4g} Hz"
            )
        if points > _MOST_POINTS_PER_WAVELENGTH:
            raise InputError(f"{found}, which is not plausible; check the units (0.5mm, 500kHz)")
        if self.attenuation is not None:
            if self.attenuation.shape != shape:
                raise InputError(
                    f"the attenuation has shape {tuple(self.attenuation.shape)}, not {shape}"
                )
            require_everywhere(
                "the attenuation", self.attenuation.detach(), "finite and not negative"
            )

    @property
    def wavenumber(self) -> float:
        """The background's, in radians per cell."""
        return 2 * pi * self.frequency * self.spacing / self.background

    @property
    def scale(self) -> float:
        """Turns the field of a unit source in cells into that of one in metres."""
        return float(self.spacing ** (2 - self.speed.ndim))

    def potential(self, dtype: torch.dtype) -> Tensor:
        """k² - k₀², exactly zero in the background."""
        relative = self.background / self.speed.double()
        if self.attenuation is not None:
            relative = relative + 1j * self.attenuation * (
                _NEPERS_PER_METRE_HERTZ * self.background / (2 * pi)
            )
        return (self.wavenumber**2 * (relative**2 - 1)).to(dtype)

    def indices(self, positions: Any) -> Points:
        """Of rows of coordinates in metres, measured from the map's centre."""
        shape, metres = np.array(self.speed.shape), np.asarray(positions, float)
        if metres.ndim != 2 or metres.shape[1] != len(shape) or not np.isfinite(metres).all():
            raise InputError(
                f"positions must be rows of {len(shape)} finite coordinates; "
                f"these have shape {metres.shape}"
            )
        farthest, side = np.abs(metres).max(), shape.max() * self.spacing
        if farthest > _FARTHEST * side:
            raise InputError(
                f"an element lies {farthest:.4g} m from the centre of a map {side:.4g} m wide, "
                "which is not plausible; positions are in metres, or a radius is like 110.6mm"
            )
        return np.asarray(metres / self.spacing + (shape - 1) / 2)


def require_plausible_speeds(name: str, speed: Tensor, background: float) -> float:
    """Returns the lowest."""
    require_everywhere(name, speed, "positive and finite")
    low, high = min(speed.min().item(), background), max(speed.max().item(), background)
    if low < _SPEEDS[0] or high > _SPEEDS[1]:
        raise InputError(
            f"{name} and its background run from {low:.4g} to {high:.4g}, which is not "
            "plausible in m/s; convert them (multiply km/s or mm/us by 1000)"
        )
    return low


def ring_positions(count: int, radius: float, dims: int = 2) -> Points:
    """In the plane of the first two axes."""
    angles = 2 * pi * np.arange(count) / count
    return radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles][:dims], axis=1)
