"""Carry fields along a displacement, as a semi-Lagrangian scheme does (Robert, 1981)."""

from torch import Tensor
from torch.nn import functional

from selfcompose.operators.layers.latent import node_coordinates

_WRAPPED = 2
"""The points that cubic interpolation needs beyond each side of a periodic grid."""


def transported(fields: Tensor, displacement: Tensor, periodic: bool) -> Tensor:
    """Each point takes the value at the place that it came from. Beyond a wall that is the wall's.

    Args:
        fields: By (sample, channel, *grid), on two or three axes.
        displacement: In spacings, by (sample, axis, *grid).
        periodic: Opposite sides are neighbours.
    """
    grid = fields.shape[2:]
    origins = node_coordinates(grid, fields) - displacement.movedim(1, -1)
    if periodic:
        sides = origins.new_tensor(grid)
        origins = origins - sides * (origins / sides).floor() + _WRAPPED
        fields = functional.pad(fields, [_WRAPPED] * 2 * len(grid), mode="circular")
    # torch wants positions from -1 to 1 with the last axis first.
    places = (2 * origins / (origins.new_tensor(fields.shape[2:]) - 1) - 1).flip(-1)
    mode = "bilinear" if len(grid) == 3 else "bicubic"
    return functional.grid_sample(fields, places, mode, "border", align_corners=True)
