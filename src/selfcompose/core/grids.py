"""Shapes and positions on a grid. This needs no torch, so that `inspect` starts fast."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def strided(grid: Sequence[int], stride: int) -> tuple[int, ...]:
    """What is left of a grid when every `stride`-th point is taken, the first included."""
    return tuple(-(-size // stride) for size in grid)


def first_invalid(valid: NDArray[Any]) -> tuple[int, ...]:
    """The position of the first False, for a message."""
    return tuple(int(i) for i in np.unravel_index(np.argmin(valid), valid.shape))
