"""Let a periodic network see where it is."""

from math import pi

import torch
from torch import Tensor, nn

_HARMONICS = (1, 2, 4)
"""Periods along each axis. Products of these give the other low wavenumbers."""
_GAIN_RATE = 4.0
"""The gains are stored divided by this, so that they reach one within a few dozen steps."""


def position_channels(dims: int) -> int:
    return 2 * len(_HARMONICS) * dims


class PeriodicPositions(nn.Module):
    """Appends sines and cosines of the position to the channels (Tancik et al., 2020).

    A periodic network has no walls to tell it where a fixed forcing acts. The features' gains start
    at zero, so it follows a shift of its input exactly until the data teach it otherwise.

    Gains can stay near zero for good, while the network guesses a forcing from the field that it
    drives. So where the data show that the place matters, they are pinned at one.
    """

    is_pinned: Tensor

    def __init__(self, dims: int) -> None:
        super().__init__()
        self.gains = nn.Parameter(torch.zeros(position_channels(dims)))
        self.register_buffer("is_pinned", torch.tensor(False))

    def forward(self, fields: Tensor) -> Tensor:
        axes = [2 * pi * torch.arange(size).to(fields) / size for size in fields.shape[2:]]
        angles = torch.stack(torch.meshgrid(axes, indexing="ij"))
        angles = torch.cat([harmonic * angles for harmonic in _HARMONICS])
        gains = (_GAIN_RATE * self.gains).masked_fill(self.is_pinned, 1).view(-1, *[1] * len(axes))
        features = gains * torch.cat([angles.sin(), angles.cos()])
        return torch.cat([fields, features.expand(fields.shape[0], *features.shape)], dim=1)
