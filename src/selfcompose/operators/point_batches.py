"""What a training step does to samples on points."""

import numpy as np
import torch
from torch import Tensor

from selfcompose.operators.codec import Batch
from selfcompose.operators.data.geometry import Region
from selfcompose.operators.layers.latent import latent_coordinates

_THINNED_SHARE, _LEAST_KEPT = 0.3, 0.35
"""In the first share of the steps a mesh keeps only some points: at least the second share."""
_FEWEST_POINTS = 64
"""A mesh is not thinned below this."""


def thinned(batch: Batch, rng: np.random.Generator) -> Batch:
    """At times only a random part of the points, so that a model does not rely on their density."""
    coefficient, _, target = batch
    if rng.random() >= _THINNED_SHARE:
        return batch
    kept = np.flatnonzero(rng.random(target.shape[2]) < rng.uniform(_LEAST_KEPT, 1)).tolist()
    return (
        (coefficient[..., kept], None, target[..., kept]) if len(kept) >= _FEWEST_POINTS else batch
    )


def winding_order(region: Region, coefficient: Tensor, turn: int) -> Tensor:
    """Each sample's points along a path that winds through the latent grid, by (sample, 1, point).

    Points that follow each other on it are neighbours, so their differences stand for derivatives
    in a loss. `turn` picks the axis that the path runs along. Padding comes last.
    """
    positions = coefficient[:, -len(region.low) :][:, list(region.axes)].mT
    columns = latent_coordinates(positions, region.knots, region.latent).unbind(dim=-1)
    place, dims = torch.zeros_like(columns[0]), len(columns)
    for step in range(1, dims + 1):
        axis = (turn + step) % dims
        index, last = (
            columns[axis] if step == dims else columns[axis].round(),
            region.latent[axis] - 1,
        )
        place = place * (last + 1) + index.where(place % 2 == 0, last - index)
    return place.argsort(dim=1)[:, None]
