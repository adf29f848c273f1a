"""Checking many sources for the price of a few.

A linear solver's errors for different sources are nearly orthogonal. So its error for a mixture of
them is their typical error.
"""

from math import pi

import torch
from torch import Tensor

GROUP = 8
SPREAD = 1.5
"""The worst error in a group over their root mean square, with room to spare."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def mix(rows: Tensor, sizes: Tensor, group: int = GROUP) -> Tensor:
    """Averages of `group` rows each, scaled by their sizes and turned by unrelated phases."""
    phases = torch.arange(len(rows), dtype=torch.float64).square() * (pi * _GOLDEN_RATIO)
    weights = (torch.exp(1j * phases).to(rows) / sizes).nan_to_num(0, 0, 0)
    parts = zip(weights.split(group), rows.split(group), strict=True)
    return torch.stack(
        [torch.tensordot(weight / len(part) ** 0.5, part, 1) for weight, part in parts]
    )
