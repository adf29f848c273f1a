"""What the trainer needs to know about the thing being learned."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor, nn

from selfcompose.training.distributed import Shard


class Task[Model: nn.Module](Protocol):
    """Losses and errors are one shard's part. Over all shards they add up to the mean."""

    steps_per_epoch: int
    fingerprint: str
    """A hash of the data, so that a run is never resumed on other data."""

    def losses(
        self, network: Model, step: int, depths: Sequence[int], shard: Shard, /
    ) -> list[Tensor]:
        """The loss at each of `depths`, on a batch that depends on `step` alone."""

    def errors(self, network: Model, depths: Sequence[int], shard: Shard, /) -> list[float]:
        """The validation error at each of `depths`."""
