"""What a network is built for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """The grid and the channels that a network is built for. A complex channel counts as two."""

    grid: tuple[int, ...]
    coefficients: int
    sources: int
    """Zero when there is no separate source."""
    outputs: int
    is_complex: bool = False
    """Whether source and solution are complex."""
    positions: int = 0
    """The channels of position features, which follow those of the coefficient."""
    is_latent: bool = False
    """The grid stands between points, and its channels are features, which need not all be kept."""

    @property
    def inputs(self) -> int:
        """The channels that a network's first layer sees."""
        return self.coefficients + self.positions

    @property
    def dims(self) -> int:
        return len(self.grid)
