"""The processes that train together under torchrun. Without it, a team of one."""

import atexit
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Self
from zlib import crc32

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from selfcompose.core.devices import pick_device
from selfcompose.io.files import exclusive

_PATIENCE = timedelta(days=2)
"""The others wait while the leader generates a data set."""


@dataclass(frozen=True)
class Share:
    """One of `count` parts of a batch."""

    index: int = 0
    count: int = 1

    def of[Item](self, items: Sequence[Item]) -> tuple[Sequence[Item], float]:
        """Its items, and their weight in the batch's mean.

        With none left for it, it gets one of no weight, since every process must take every step.
        """
        mine = items[self.index :: self.count]
        return mine or items[:1], len(mine) / len(items)


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: str) -> Self:
        where = pick_device(device)
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls(where)
        if where.type == "cuda":
            if where.index is None:
                where = pick_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
            torch.cuda.set_device(where)
        if not distributed.is_initialized():
            distributed.init_process_group(
                "nccl" if where.type == "cuda" else "gloo", timeout=_PATIENCE
            )
            atexit.register(distributed.destroy_process_group)
        return cls(where, distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        """Only the leader writes."""
        return self.rank == 0

    def shares(self, each: int = 1) -> list[Share]:
        """This process's parts of a batch."""
        return [Share(self.rank * each + part, self.size * each) for part in range(each)]

    def sum(self, values: Sequence[float]) -> list[float]:
        """Over the processes. Decisions rest on such sums alone, so that all decide alike."""
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64, device=self.device)
        distributed.all_reduce(total)
        return total.tolist()

    def agrees(self, value: object) -> bool:
        """Whether all have this value."""
        number = crc32(repr(value).encode())
        return not self.sum([self.sum([number])[0] != self.size * number])[0]

    def wait(self) -> None:
        """Until every process has come this far."""
        self.sum([0])

    def claim(self, folder: Path | None) -> AbstractContextManager[None]:
        return exclusive(folder) if folder and self.leads else nullcontext()


class Gradients:
    """Backpropagates the sum of a loss over all shares of all processes."""

    def __init__(self, team: Team, network: nn.Module, accumulate: int) -> None:
        self.team, self.shares = team, team.shares(accumulate)
        self.objective: Any = _Objective(network)
        if team.size > 1:
            # Shallow stages leave some weights out.
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def of(self, loss: Callable[[Share], Tensor]) -> None:
        for share in self.shares:
            # Only the last share's gradients are exchanged, and with them those before.
            waits = isinstance(self.objective, DistributedDataParallel) and share != self.shares[-1]
            with self.objective.no_sync() if waits else nullcontext():
                # DDP takes the mean over the processes.
                (self.team.size * self.objective(partial(loss, share))).backward()


class _Objective(nn.Module):
    """DDP must see a forward pass, but a task uses its network in its own way."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()
