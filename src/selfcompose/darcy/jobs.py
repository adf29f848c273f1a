"""What a call of `solve` asks for, as rows of work. Each row is one source in one medium."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from selfcompose.core.checks import Rule, require_everywhere
from selfcompose.core.errors import InputError
from selfcompose.core.threads import core_count, in_parallel
from selfcompose.darcy.answer import Answer
from selfcompose.darcy.layout import Shape
from selfcompose.io.arrays import Array, Values
from selfcompose.io.keys import SOURCE_KEYS
from selfcompose.io.reading import Collection, Data, open_data

_BATCH_POINTS = 2**18
"""Small maps go to the cores in batches of so many points, which repays waking the threads."""


class Row(NamedTuple):
    coefficient: Values
    source: Values | None
    solve: Callable[[float], Answer]
    """Given the tolerance."""


class Job(Protocol):
    grid: Shape
    count: int
    """Of rows."""
    maps: int
    """The number of separate coefficients: 1, or one for each row."""
    sources: Sources
    lead: Shape
    """The axes that the results have in front of one row's."""
    spacing: tuple[float, ...] | None
    """Of cells. It is None for nodes."""

    def describe(self) -> str:
        """How the arrays and options were read."""

    def row(self, row: int) -> Row:
        """Read what one row needs."""


def answers(job: Job, tolerance: float) -> Iterator[tuple[Row, Answer]]:
    """Solve the rows in order. Only a batch is in memory at a time, so any number fits."""
    size = core_count() * max(1, _BATCH_POINTS // prod(job.grid) // core_count())
    for start in range(0, job.count, size):
        rows = [job.row(row) for row in range(start, min(start + size, job.count))]
        yield from zip(rows, in_parallel(lambda row: row.solve(tolerance), rows), strict=True)


class Sources:
    """No source, a number, one map, or a stack of maps along the first axis."""

    def __init__(self, given: Data | Values | None, grid: Shape) -> None:
        self.grid, self.array, self.constant = grid, None, None
        self.lead: Shape = ()
        if isinstance(given, np.ndarray):
            self.constant = np.broadcast_to(checked("the source", given, "finite"), grid)
        elif given is not None:
            array = chosen(open_data(given), SOURCE_KEYS)
            if array.files and array.files[0].shape == grid:
                array = array.by_file()
            self.lead = array.shape[: -len(grid)]
            if array.shape[-len(grid) :] != grid or self.lead[1:] not in ((), (1,)):
                raise InputError(
                    f"{array} has shape {array.shape}, but must be one map of {grid}, or a stack "
                    "of them along its first axis"
                )
            self.array = array if self.lead else array.as_one_row()

    def __len__(self) -> int:
        return 1 if self.array is None else len(self.array)

    def read(self, row: int) -> Values | None:
        """A lone source stands for every row."""
        if self.array is None:
            return self.constant
        row %= len(self)
        name = f"{self.array}, sample {row}," if self.lead else self.array
        return checked(name, self.array.read(slice(row, row + 1)).reshape(self.grid), "finite")


def chosen(collection: Collection, names: Sequence[str]) -> Array:
    """The map of a customary name. A lone array is taken even if it has only one cell."""
    first, *others = collection.arrays.values()
    return collection.choose(names) if others else first


def checked(name: object, values: Values, rule: Rule, cure: str = "") -> Values:
    """The values, if they are numbers that keep the rule."""
    if values.dtype.kind not in "biufc":
        raise InputError(f"{name} must be numbers, but is of the type {values.dtype}")
    require_everywhere(name, values, rule, cure)
    return values
