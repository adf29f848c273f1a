"""What the trainer needs to know about the thing being learned."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor, nn

from selfcompose.training.distributed import Share


class Task[Model: nn.Module](Protocol):
    """Losses and errors are a share's contributions, which sum to the mean over all samples."""

    steps_per_epoch: int
    fingerprint: str
    """Changes when the data does."""

    def losses(
        self, network: Model, step: int, depths: Sequence[int], share: Share
    ) -> list[Tensor]:
        """The loss at each of `depths`, on a batch that depends on `step` alone."""

    def errors(self, network: Model, depths: Sequence[int], share: Share) -> list[float]:
        """The validation error at each of `depths`."""
