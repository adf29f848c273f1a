"""A time step. The network learns the change from the last frame, which is the smaller thing."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from selfcompose.core.network import Network
from selfcompose.operators.backbones.wrapper import Wrapper


class Stepper(Wrapper[Tensor]):
    """Its context is that of the inner network, and the last frame.

    Args:
        inner: From the history and the fixed inputs to the change. The two share their units.
        last_frame: The input channels that hold the last frame, in the order of the output's.
        dims: The axes of the grid.
    """

    conserved: Tensor
    """One for each channel whose mean the training data keep, and zero for the others."""

    def __init__(self, inner: Network[Any, Any], last_frame: Sequence[int], dims: int) -> None:
        super().__init__(inner)
        self.last_frame = list(last_frame)
        self.register_buffer("conserved", torch.zeros(len(last_frame), *[1] * dims))

    def context(self, coefficient: Tensor) -> tuple[Any, Tensor]:
        return self.inner.context(coefficient), coefficient[:, self.last_frame]

    def read(self, context: tuple[Any, Tensor], state: Any) -> Tensor:
        change = self.inner.read(context[0], state)
        mean = change.nanmean(dim=tuple(range(2, change.ndim)), keepdim=True)
        return context[1] + (change - mean.where(self.conserved > 0, 0))
