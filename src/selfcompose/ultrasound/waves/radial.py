"""Functions of the distance from a point, on a grid."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import ceil, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selfcompose.core.compiled import kernel

type Function = Callable[[NDArray[np.float64]], NDArray[np.complex128]]
type Squares = Sequence[NDArray[np.float64]]
"""The squared offsets from the point, along each axis."""


def distances(squares: Squares) -> NDArray[np.float64]:
    """The distance of every grid point."""
    return np.sqrt(reduce(np.add.outer, squares))


class Table:
    """A complex function of distance in single precision, as a parabola on each step.

    Looking values up is many times faster than evaluating Bessel functions at every grid point.
    The table runs from `start` to `stop`, and below `start` the function counts as constant.
    """

    def __init__(self, function: Function, start: float, stop: float, step: float) -> None:
        values = function(start + step / 2 * np.arange(2 * ceil((stop - start) / step) + 3))
        low, middle, high = values[:-1:2], values[1::2], values[2::2]
        # The coefficients of 1, t and t² in the parabola through those three, for t from 0 to 1.
        terms = [low, 4 * middle - 3 * low - high, 2 * (low + high) - 4 * middle]
        self.rows = np.stack(terms, 1).astype(np.complex64).view(np.float32)
        self.start, self.step = float(start), float(step)

    def fill(self, squares: Squares, out: NDArray[np.complex64]) -> None:
        """Write the function's value at every grid point into `out`."""
        *leading, last = squares
        lines, pairs = reduce(np.add.outer, leading), out.reshape(-1, len(last)).view(np.float32)
        _look_up(self.rows, self.start, 1 / self.step, lines.ravel(), last, pairs)


@kernel
def _look_up(rows: Any, start: float, scale: float, lines: Any, last: Any, out: Any) -> None:
    """Complex numbers are pairs of floats here, both in the table's `rows` and in `out`."""
    entries, parts = np.empty(len(last), np.uint32), np.empty(len(last), np.float32)
    for i in range(len(lines)):
        # The arithmetic has a loop of its own so that it is vectorised.
        for j in range(len(last)):
            position = max(sqrt(lines[i] + last[j]) - start, 0.0) * scale
            entries[j] = np.int32(position)
            parts[j] = position - np.int32(position)
        for j in range(len(last)):
            row, part = entries[j], parts[j]
            out[i, 2 * j] = rows[row, 0] + part * (rows[row, 2] + part * rows[row, 4])
            out[i, 2 * j + 1] = rows[row, 1] + part * (rows[row, 3] + part * rows[row, 5])
