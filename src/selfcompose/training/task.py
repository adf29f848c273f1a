"""What the trainer needs to know about the thing being learned."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor, nn

from selfcompose.training.distributed import Shard
from selfcompose.training.record import Record


class Task[Model: nn.Module](Protocol):
    """Losses and errors are one shard's part. Over all shards they add up to the mean."""

    steps_per_epoch: int
    fingerprint: str
    """A hash of the data, so that a run is never resumed on other data."""

    def losses(
        self, network: Model, step: int, depths: Sequence[int], shard: Shard, /
    ) -> list[Tensor]:
        """The loss at some of `depths`, deepest last, on a batch that depends on `step` alone."""

    def review(self, network: Model, record: Record, done: float, /) -> None:
        """Called at the start and after each check, with the share of the training that is done.

        What a task finds out here it keeps in `record.findings`, so that a resumed run knows it.
        """

    def errors(self, network: Model, depths: Sequence[int], shard: Shard, /) -> list[float]:
        """The validation error at each of `depths`."""
