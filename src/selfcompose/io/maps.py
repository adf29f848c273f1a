"""One map or a stack of maps, as `solve` and `simulate` take them, and element positions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.core.limits import MAP_POINTS
from selfcompose.io.arrays import Array, Values, require_finite
from selfcompose.io.axes import may_end_with_samples
from selfcompose.io.formats import READERS
from selfcompose.io.joining import file_shape
from selfcompose.io.reading import Collection, Data, open_data
from selfcompose.io.text import read_grid, read_table

COEFFICIENT_KEYS = ("coeff", "coefficient", "nu", "a", "x", "input")
FIELD_KEYS = ("field", "x", "u")
SOURCE_KEYS = ("source", "f", "forcing", "rhs")
SPEED_KEYS = ("speed", "sos", "vel", "velocity", "c", "mat", "slice", "data")


@dataclass(frozen=True)
class Maps:
    array: Array
    """With a sample axis, and perhaps a lone channel after it."""
    grid: tuple[int, ...]
    single: bool

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Values]:
        return map(self.read, range(len(self)))

    @property
    def lead(self) -> tuple[int, ...]:
        """The axes that results have in front of one map's."""
        return () if self.single else (len(self),)

    def index(self, row: int) -> tuple[int, ...]:
        return () if self.single else (row,)

    def read(self, row: int) -> Values:
        """A single map stands for every row."""
        row = 0 if self.single else row
        return self.array.read(slice(row, row + 1)).reshape(self.grid)

    def name(self, row: int) -> str:
        return str(self.array) if self.single else f"{self.array}, sample {row},"

    def require_match(self, other: Maps) -> None:
        if self.grid != other.grid or self.lead not in ((), other.lead):
            raise InputError(
                f"{self.array} has shape {(*self.lead, *self.grid)}, but must be one map of "
                f"{other.grid} or one for each in {other.array}"
            )


def open_maps(data: Data, names: tuple[str, ...], key: str | None, dims: int | None) -> Maps:
    """Without a key, takes the only map in the data, or else one with a customary name."""
    array = _choose(open_data(data), names, key)
    array = array.by_file() if len(file_shape(array) or ()) == (dims or 2) else array
    shape = array.shape
    if dims is None and len(shape) == 3 and (len(set(shape)) == 1 or may_end_with_samples(array)):
        raise InputError(
            f"{array} has shape {shape}, so it may be one volume or a stack of maps along its "
            "first axis; pass --dims 3 or --dims 2"
        )
    dims = dims or 2
    lead, grid = shape[:-dims], shape[-dims:]
    if dims not in (2, 3) or len(grid) < dims or min(grid) < 3 or lead[1:] not in ((), (1,)):
        raise InputError(
            f"{array} has shape {shape}, but must be a map of {dims} axes with at least 3 points "
            "each, or a stack of them along the first axis; --dims is 2 or 3"
        )
    if prod(grid) > MAP_POINTS:
        raise InputError(f"{array} has {prod(grid):,} points a map; the limit is {MAP_POINTS:,}")
    return Maps(array if lead else array.as_one_row(), grid, single=not lead)


def read_positions(data: Data, dims: int) -> Values:
    array = _choose(open_data(data), ("elements", "positions"), None)
    values = np.atleast_2d(array.read())
    if READERS.get(Path(array.origin).suffix.lower()) is read_grid:
        values = values[:, _coordinate_columns(Path(array.origin))]
    if values.shape[1] != dims == len(values) and values.shape[1] > 3:
        values = values.T
    if values.shape[1:] != (dims,) or values.dtype.kind == "c":
        raise InputError(
            f"{array} has shape {array.shape}, but must have one row of {dims} real coordinates "
            "for each element; name them x, y and z if there are other columns"
        )
    require_finite(array, values)
    return values.astype(float)


def _coordinate_columns(path: Path) -> list[int] | slice:
    names = [re.match(r"[xyz](?![a-z])", cell.lower()) for cell in read_table(path)[0]]
    found = {name[0]: column for column, name in enumerate(names) if name}
    if list(found) != sorted(found):
        raise InputError(
            f"{path}: its columns are {', '.join(found)}, so it is unclear which runs along the "
            "map's first axis; put that one first, and call it x"
        )
    return list(found.values()) if len(found) > 1 else slice(None)


def _choose(data: Collection, names: tuple[str, ...], key: str | None) -> Array:
    if key is not None:
        return data.get(key)
    maps = [a for a in data.fields() if sum(size > 1 for size in a.shape) > 1] or data.fields()
    named = [array for array in map(data.find, names) if array and array in maps]
    if len(maps) != 1 and not named:
        raise InputError(f"{data.origin}: cannot tell which of {data.listing()} to use; pass --key")
    return (named or maps)[0]
