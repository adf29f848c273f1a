"""A time step. The network learns the change from the last frame, which is the smaller thing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from selfcompose.core.network import Network
from selfcompose.operators.backbones.wrapper import Wrapper
from selfcompose.operators.layers.transport import transported
from selfcompose.operators.statistics import Moments

_REACH = 4.0
"""A displacement's unit, over the one that would cause the typical change at the typical slope.

That one is too short, since a flow mostly runs along a field's contours. This was set by hand.
"""
_LONGEST_REACH = 0.1
"""As a share of the longest side. It bounds the unit where the fields are nearly flat."""


class Stepper(Wrapper[Tensor]):
    """Its context is that of the inner network, and the last frame.

    Args:
        inner: From the history and the fixed inputs to the change. The two share their units.
        last_frame: The input channels that hold the last frame, in the order of the output's.
        dims: The axes of the grid.
        transports: The inner network also gives a displacement, in one more channel for each axis.
            The last frame is carried along it, and the change is added to that. A flow's
            displacement is far smoother than the change that it causes, and so easier to learn.
        periodic: Opposite sides of the grid are neighbours.
    """

    conserved: Tensor
    """One for each channel whose mean the training data keep, and zero for the others."""

    def __init__(
        self,
        inner: Network[Any, Any],
        last_frame: Sequence[int],
        dims: int,
        transports: bool,
        periodic: bool,
    ) -> None:
        super().__init__(inner)
        self.last_frame, self.transports, self.periodic = list(last_frame), transports, periodic
        self.register_buffer("conserved", torch.zeros(len(last_frame), *[1] * dims))

    def set_unit_of_change(self, changes: Moments, slopes: Moments) -> None:
        """`slopes` are the fields' derivatives, on a grid whose longest side has length one."""
        mean, deviation = changes.mean, changes.deviation
        share = (changes.magnitude / slopes.magnitude).nan_to_num(0, 0).max().item()
        reach = mean.new_full((self.transports * (mean.ndim - 1), *mean.shape[1:]), 1)
        reach *= min(_REACH * share, _LONGEST_REACH)
        self.units.solution.set(torch.cat([mean, 0 * reach]), torch.cat([deviation, reach]))

    def context(self, coefficient: Tensor) -> tuple[Any, Tensor]:
        return self.inner.context(coefficient), coefficient[:, self.last_frame]

    def read(self, context: tuple[Any, Tensor], state: Any) -> Tensor:
        last, change = context[1], self.inner.read(context[0], state)
        axes = tuple(range(2, last.ndim))
        if self.transports:
            change, shares = change.split([len(self.last_frame), len(axes)], dim=1)
            # Single precision is faster, and is enough once the offset is taken out.
            varying = (last - last.mean(dim=axes, keepdim=True)).to(self.dtype)
            displacement = (max(last.shape[2:]) * shares).to(self.dtype)
            change = change + (transported(varying, displacement, self.periodic) - varying)
        mean = change.nanmean(dim=axes, keepdim=True)
        return last + (change - mean.where(self.conserved > 0, 0))
