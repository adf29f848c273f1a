"""Checking many sources for the price of a few.

A linear solver's errors for different sources are nearly orthogonal. So its error for a mixture of
the sources is the root mean square of their errors. Seismic imaging calls such a mixture an encoded
source (Krebs and others, 2009).
"""

from math import pi

import torch
from torch import Tensor

GROUP = 8
"""The sources in one mixture. More would make the check cheaper, and hide a bad source better."""
SPREAD = 1.5
"""A bound on a group's worst error over their root mean square, set by trial on breasts."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def mix(rows: Tensor, sizes: Tensor, group: int = GROUP) -> Tensor:
    """Mix each `group` of rows into one, after dividing them by their `sizes`.

    Each row is turned by its own phase. These are a chirp, which acts as random phases would, but
    is the same in every run.
    """
    phases = torch.arange(len(rows), dtype=torch.float64).square() * (pi * _GOLDEN_RATIO)
    weights = (torch.exp(1j * phases).to(rows) / sizes).nan_to_num(0, 0, 0)
    parts = zip(weights.split(group), rows.split(group), strict=True)
    return torch.stack(
        [torch.tensordot(weight / len(part) ** 0.5, part, 1) for weight, part in parts]
    )
