"""Any backbone on a grid with a mask, or with parameters alone as its inputs."""

from typing import Any

import torch
from torch import Tensor

from selfcompose.core.network import Network
from selfcompose.operators.backbones.wrapper import Wrapper, only_inside
from selfcompose.operators.layers.latent import node_coordinates


class OnGrid(Wrapper[Tensor | None]):
    """The inner network sees a full grid: gaps hold a typical value, and the mask is a channel.

    Args:
        inner: With `positions`, it has one more input channel for each axis.
        shape: The input's channels, and a one for each axis.
        has_geometry: The last channel is NaN outside the domain, and so will the solution be.
        positions: Whether to show each point where it is, as parameters alone do not.
    """

    fill: Tensor

    def __init__(
        self, inner: Network[Any, Any], shape: tuple[int, ...], has_geometry: bool, positions: bool
    ) -> None:
        super().__init__(inner)
        self.has_geometry, self.positions = has_geometry, positions
        self.register_buffer("fill", torch.zeros(shape, dtype=torch.float64))

    def calibrate_inputs(self, values: Tensor, example: Tensor) -> None:
        self.fill.copy_(values.median(dim=1).values.view_as(self.fill))
        if self.has_geometry:
            self.fill[-1] = 0
        if self.positions:
            units, dims = self.units.coefficient, example.ndim - 2
            extra = self.fill.new_ones(dims, *[1] * dims)
            units.set(torch.cat([units.shift, 0 * extra]), torch.cat([units.scale, extra]))
            values = torch.cat([values, values.new_zeros(dims, values.shape[1])])
        super().calibrate_inputs(values, self._full(example))

    def context(self, coefficient: Tensor) -> tuple[Any, Tensor | None]:
        is_inside = ~coefficient[:, -1:].isnan() if self.has_geometry else None
        return self.inner.context(self._full(coefficient)), is_inside

    def read(self, context: tuple[Any, Tensor | None], state: Any) -> Tensor:
        solution = self.inner.read(context[0], state)
        return solution if context[1] is None else only_inside(solution, context[1])

    def _full(self, coefficient: Tensor) -> Tensor:
        if self.has_geometry:
            coefficient = coefficient.where(~coefficient.isnan(), self.fill.to(coefficient.dtype))
        if not self.positions:
            return coefficient
        grid = coefficient.shape[2:]
        shares = node_coordinates(grid, coefficient) / (coefficient.new_tensor(grid) - 1)
        # Even values from -√3 to √3 have the unit variance of the other normalised channels.
        places = (3**0.5 * (2 * shares - 1)).movedim(-1, 0)
        return torch.cat([coefficient, places.expand(coefficient.shape[0], *places.shape)], dim=1)
