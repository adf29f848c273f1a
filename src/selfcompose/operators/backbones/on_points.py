"""Any backbone on a mesh or a cloud of points, by way of a latent grid.

The lift fits the inputs on the grid, and adds the way from each node to its nearest point, which
shows the domain's shape. The backbone composes there. The projection interpolates its result to the
points, where a small network corrects it from each point's own inputs and place. The two widths
were tried on validation samples of generated plates, and the damping was set by hand.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from selfcompose.core.network import Network
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.wrapper import Wrapper, only_inside
from selfcompose.operators.data.geometry import Region
from selfcompose.operators.layers.compression import Compression
from selfcompose.operators.layers.latent import Transfer, latent_coordinates, node_coordinates

_LATENT_CHANNELS, _HIDDEN_CHANNELS = 8, 64
"""What the backbone hands to the projection, and the width of the projection's own network."""
_SOFT_DISTANCE = 1.0
"""In cells. Shorter ways to the nearest point are damped, as they show only the mesh's density."""


class Asked(NamedTuple):
    """The points at which a solution is wanted."""

    transfer: Transfer
    is_there: Tensor
    """By (sample, point, 1)."""
    local: Tensor
    """What the projection knows of each, by (sample, point, feature)."""


class Lifted(NamedTuple):
    features: Tensor
    """On the latent grid, by (sample, node, feature)."""
    asked: Asked
    dtype: torch.dtype


class OnPoints(Wrapper[Lifted]):
    """Its inputs are (sample, channel, point), with the positions last. NaN pads a sample."""

    def __init__(self, inner: Network[Any, Any], region: Region, data: Problem) -> None:
        super().__init__(inner, shares_units=False)
        self.region, self.values = region, data.coefficients - len(region.low)
        self.compression = Compression(1, data.coefficients)
        seen = self.inner_problem(region, data).coefficients
        local = _LATENT_CHANNELS + seen + self.values + len(region.axes)
        self.direct = nn.Linear(_LATENT_CHANNELS, data.outputs, bias=False)
        self.correction = nn.Sequential(
            nn.Linear(local, _HIDDEN_CHANNELS),
            nn.SiLU(),
            nn.Linear(_HIDDEN_CHANNELS, data.outputs),
        )

    @staticmethod
    def inner_problem(region: Region, data: Problem) -> Problem:
        """A node has the inputs, the way to its nearest point and its length, and its place."""
        features = data.coefficients - len(region.low) + 2 * len(region.axes) + 1
        return Problem(region.latent, features, 0, _LATENT_CHANNELS, is_latent=True)

    def calibrate_inputs(self, values: Tensor, example: Tensor) -> None:
        self.compression.fit(values, example, self.units.coefficient)

    def context(self, coefficient: Tensor) -> tuple[Any, Lifted]:
        grid = self.region.latent
        transfer, is_there = self._transfer(coefficient[:, self.values :].mT)
        is_given = ~coefficient.isnan()
        compressed = self.compression(coefficient.where(is_given, 0))
        normal = self.units.coefficient.normalise(compressed, self.dtype).where(is_given, 0)
        own = normal[:, : self.values].mT
        way, nearest = transfer.nearest(own)
        length = (way.square().sum(dim=-1, keepdim=True) + 1e-12).sqrt()
        damped = (length - _SOFT_DISTANCE * (length / _SOFT_DISTANCE).tanh()).asinh()
        places = (2 * node_coordinates(grid, way) / (way.new_tensor(grid) - 1) - 1).flatten(0, -2)
        shape = [way * damped / length, damped, places.expand_as(way)]
        features = torch.cat([transfer.fitted(own, nearest), *shape], dim=-1)
        medium = self.inner.context(features.unflatten(1, grid).movedim(-1, 1))
        asked = self._asked(features, transfer, is_there, own)
        return medium, Lifted(features, asked, torch.promote_types(coefficient.dtype, self.dtype))

    def asked_at(self, context: tuple[Any, Lifted], positions: Tensor) -> tuple[Any, Lifted]:
        """The same context, but for a solution at other positions, by (sample, point, axis)."""
        medium, lifted = context
        asked = self._asked(lifted.features, *self._transfer(positions), None)
        return medium, lifted._replace(asked=asked)

    def read(self, context: tuple[Any, Lifted], state: Any) -> Tensor:
        medium, (_, asked, dtype) = context
        latent = self.inner.read(medium, state).to(self.dtype).flatten(2).mT
        with torch.autocast(latent.device.type, enabled=False):
            found = asked.transfer.gather(latent)
            values = self.direct(found) + self.correction(torch.cat([found, asked.local], dim=-1))
        return only_inside(self.units.solution.restore(values.mT, dtype), asked.is_there.mT)

    def _transfer(self, positions: Tensor) -> tuple[Transfer, Tensor]:
        region, is_there = self.region, ~positions[..., :1].isnan()
        varying = positions[..., list(region.axes)].double().where(is_there, 0)
        coordinates = latent_coordinates(varying, region.knots, region.latent).to(self.dtype)
        return Transfer.of(coordinates, is_there.to(self.dtype), region.latent), is_there

    def _asked(
        self, features: Tensor, transfer: Transfer, is_there: Tensor, own: Tensor | None
    ) -> Asked:
        """A point that has no inputs of its own takes those of the grid."""
        seen = transfer.gather(features)
        smooth = seen[..., : self.values]
        detail = torch.zeros_like(smooth) if own is None else own - smooth
        # The error of linear interpolation has this shape within a cell.
        bulge = 4 * transfer.within * (1 - transfer.within)
        return Asked(transfer, is_there, torch.cat([seen, detail, bulge], dim=-1))
