"""The processes that train together under torchrun. Without torchrun, the group has one process."""

import atexit
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Self
from zlib import crc32

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from selfcompose.core.devices import pick_device
from selfcompose.io.files import exclusive

_TIMEOUT = timedelta(days=2)
"""How long a process waits for the others. Rank 0 may be generating a data set meanwhile."""


@dataclass(frozen=True)
class Shard:
    """One of `count` parts of a batch."""

    index: int = 0
    count: int = 1

    def of[Item](self, items: Sequence[Item]) -> tuple[Sequence[Item], float]:
        """This shard's items, and their weight in the mean over the whole batch.

        Every process must take every step. So a shard for which no item is left gets one all the
        same, with a weight of zero.
        """
        mine = items[self.index :: self.count]
        return mine or items[:1], len(mine) / len(items)


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @classmethod
    def join(cls, device: str) -> Self:
        """Join the processes that torchrun started, if it did. Each takes a GPU of its own."""
        where = pick_device(device)
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(where)
        if where.type == "cuda":
            if where.index is None:
                where = pick_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
            torch.cuda.set_device(where)
        if not distributed.is_initialized():
            backend = "nccl" if where.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=_TIMEOUT)
            atexit.register(distributed.destroy_process_group)
        return cls(where, distributed.get_rank(), distributed.get_world_size())

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0, the only process that writes files."""
        return self.rank == 0

    def shards(self, each: int = 1) -> list[Shard]:
        """This process's parts of a batch, if every process takes `each` of them."""
        return [Shard(self.rank * each + part, self.world_size * each) for part in range(each)]

    def sum(self, values: Sequence[float]) -> list[float]:
        """Add up over the processes. Every decision rests on such sums, so all decide alike."""
        if self.world_size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(total)
        return total.tolist()

    def agrees(self, value: object) -> bool:
        """Whether every process has this value."""
        checksum = crc32(repr(value).encode())
        differs = self.sum([checksum])[0] != self.world_size * checksum
        return not self.sum([differs])[0]

    def wait(self) -> None:
        """Return once every process has come this far."""
        self.sum([0])

    def claim(self, folder: Path | None) -> AbstractContextManager[None]:
        """Keep other jobs out of a folder that this group writes to."""
        return exclusive(folder) if folder and self.is_main else nullcontext()


class Backpropagation:
    """Finds the gradient of a loss that is summed over all shards of all processes."""

    def __init__(self, group: ProcessGroup, network: nn.Module, accumulate: int) -> None:
        self.world_size, self.shards = group.world_size, group.shards(accumulate)
        self.objective: nn.Module = _Objective(network)
        if group.world_size > 1:
            # A shallow stage may leave some weights unused.
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def __call__(self, loss: Callable[[Shard], Tensor]) -> None:
        for shard in self.shards:
            with self._exchanging(shard == self.shards[-1]):
                # DistributedDataParallel takes the mean over the processes, and we need the sum.
                (self.world_size * self.objective(partial(loss, shard))).backward()

    def _exchanging(self, is_last: bool) -> AbstractContextManager[None]:
        """Gradients add up locally, and the processes exchange them after the last shard only."""
        if is_last or not isinstance(self.objective, DistributedDataParallel):
            return nullcontext()
        return self.objective.no_sync()


class _Objective(nn.Module):
    """DistributedDataParallel must see a forward pass, but a task uses its network as it likes."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()
