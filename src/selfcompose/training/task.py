"""What the trainer needs to know about the thing being learned."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from selfcompose.core.composition import SelfComposing


class Task(Protocol):
    steps_per_epoch: int
    fingerprint: str
    """Changes when the data does."""

    def losses(self, network: SelfComposing, step: int, depths: Sequence[int]) -> list[Tensor]:
        """The loss at each of `depths`, on a batch that depends on `step` alone."""

    def errors(self, network: SelfComposing, depths: Sequence[int]) -> list[float]:
        """The validation error at each of `depths`."""
