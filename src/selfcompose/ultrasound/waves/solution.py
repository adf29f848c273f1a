"""What every wave solver returns for a batch of sources."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from selfcompose.ultrasound.waves.sources import Points


@dataclass(frozen=True)
class Solution:
    field: Callable[[], Tensor]
    """Computes the total field, by (source, *grid)."""
    at: Callable[[Points], Tensor]
    """Computes the total field, by (source, point)."""
    method: str
    depth: int
    residual: float
    """Relative, of the equation that was solved."""


class Solver(Protocol):
    batch: int
    """How many sources to solve at once, for speed within bounded memory."""

    def expect(self, sources: int) -> None:
        """Announce the work to come, so that the set-up can suit it."""

    def solve(self, sources: Points) -> Solution: ...
