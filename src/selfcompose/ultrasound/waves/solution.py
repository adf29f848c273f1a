"""What every wave solver does, and what it returns for a batch of sources."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from selfcompose.ultrasound.waves.sources import Points


@dataclass(frozen=True)
class Solution:
    field: Callable[[], Tensor]
    """Computes the total fields, shaped (source, *grid). Many callers need only the data."""
    data: Tensor | None
    """The total fields, shaped (source, receiver), if there are receivers."""
    method: str
    """`sweeps`, `factorisation` or `reference`."""
    depth: int
    """The number of compositions."""
    residual: float
    """Of the equation that was solved, relative to its right-hand side."""


class Solver(Protocol):
    def solve(self, sources: Points, receivers: Points | None = None) -> Iterator[Solution]:
        """Yield the solutions for point sources in order, in batches that bound the memory."""
