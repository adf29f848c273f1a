"""How a medium differs from its background, which is all that scatters a wave."""

import torch
from torch import Tensor, nn

_LEAST_BACKGROUND = 0.5
"""At least this share of the border must have one speed, for that to count as a background."""
_SAME_SPEED = 1e-4
"""Speeds that differ by less than this share are the same, as they are after rounding."""


class Contrast(nn.Module):
    """From the speed c to (c₀ / c)² - 1, scaled to a root mean square of one where it is not zero.

    That is the scattering potential of the Lippmann-Schwinger equation, up to a factor.
    """

    background: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("background", torch.ones((), dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    def fit(self, values: Tensor, example: Tensor) -> None:
        """From speeds drawn from all samples, and from some whole samples."""
        self.background.copy_(_border(example).median())
        potential = (self.background / values) ** 2 - 1
        scatterers = potential[potential.abs() > _SAME_SPEED]
        self.scale.fill_(scatterers.square().mean().sqrt().item() if len(scatterers) else 1.0)

    def forward(self, speed: Tensor) -> Tensor:
        return ((self.background / speed.double()) ** 2 - 1) / self.scale


def has_background(speeds: Tensor) -> bool:
    """Whether positive fields, shaped (sample, 1, *grid), share one value around their border."""
    border = _border(speeds)
    is_same = (border / border.median() - 1).abs() < _SAME_SPEED
    return bool((speeds > 0).all() and is_same.double().mean(dim=1).min() >= _LEAST_BACKGROUND)


def _border(fields: Tensor) -> Tensor:
    """The values on the sides of the grid, by (sample, value)."""
    sides = [fields.select(axis, end) for axis in range(2, fields.ndim) for end in (0, -1)]
    return torch.cat([side.flatten(1) for side in sides], dim=1)
