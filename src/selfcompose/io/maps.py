"""One map or a stack of maps, as `solve` and `simulate` take them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.limits import MAP_POINTS
from selfcompose.io.arrays import Array, Values, require_same_axis_order
from selfcompose.io.axes import may_end_with_samples
from selfcompose.io.coordinates import require_no_mesh
from selfcompose.io.formats import TEXT_SUFFIXES
from selfcompose.io.joining import file_shape, require_matching_files
from selfcompose.io.keys import COEFFICIENT_KEYS as COEFFICIENT_KEYS
from selfcompose.io.keys import FIELD_KEYS as FIELD_KEYS
from selfcompose.io.keys import SOURCE_KEYS as SOURCE_KEYS
from selfcompose.io.keys import SPEED_KEYS as SPEED_KEYS
from selfcompose.io.positions import read_positions as read_positions
from selfcompose.io.reading import Data, open_data

_LIST_COLUMNS = 12
"""Programs that print a long list of values put at most about this many on a line."""

_LIST_ASPECT = 16
"""A table that narrow may be such a list if it has this many rows for each column. Set by hand."""


@dataclass(frozen=True)
class Maps:
    """Maps on one grid, which are read one at a time."""

    array: Array
    """With a sample axis, and perhaps a lone channel after it."""
    grid: tuple[int, ...]
    single: bool
    """Whether the data were one map, with no sample axis."""
    files: tuple[Array, ...] = ()
    """What each file gave, if there were several."""

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Values]:
        return map(self.read, range(len(self)))

    @property
    def lead(self) -> tuple[int, ...]:
        """The axes that results have in front of one map's."""
        return () if self.single else (len(self),)

    def index(self, row: int) -> tuple[int, ...]:
        """Where the result for a map goes, on the axes of `lead`."""
        return () if self.single else (row,)

    def read(self, row: int) -> Values:
        """A single map stands for every row."""
        row = 0 if self.single else row
        return self.array.read(slice(row, row + 1)).reshape(self.grid)

    def name(self, row: int) -> str:
        """How a message refers to a map."""
        return str(self.array) if self.single else f"{self.array}, sample {row},"

    def require_match(self, other: Maps) -> None:
        """Refuse these maps unless they can go with `other`: one for all, or one for each."""
        require_matching_files([replace(maps.array, files=maps.files) for maps in (self, other)])
        require_same_axis_order(self.array, other.array)
        if self.grid != other.grid or self.lead not in ((), other.lead):
            raise InputError(
                f"{self.array} has shape {(*self.lead, *self.grid)}, but must be one map of "
                f"{other.grid} or one for each in {other.array}"
            )


def open_maps(data: Data, names: tuple[str, ...], key: str | None, dims: int | None) -> Maps:
    """Open a map, or a stack of maps along the first axis.

    Args:
        data: Files or arrays.
        names: The customary keys of the map, for data that hold several arrays.
        key: The map's key, if the user gave one.
        dims: The number of axes of one map, if it is known. It is 2 unless the file declares 3.
    """
    collection = open_data(data)
    array = collection.choose(names) if key is None else collection.get(key)
    require_no_mesh(array, list(collection.arrays.values()), dims)
    if dims is None and sum(axis.role == "space" for axis in array.axes[-3:]) == 3:
        dims = 3 if min(array.shape[-3:]) > 1 else 2
    files = array.files
    if len(file_shape(array) or ()) == (dims or 2):
        array = array.by_file()
    if dims is None:
        _require_one_reading(array)
        dims = 2
    lead, grid = array.shape[:-dims], array.shape[-dims:]
    if dims not in (2, 3) or len(grid) < dims or min(grid) < 3 or lead[1:] not in ((), (1,)):
        raise InputError(
            f"{array} has shape {array.shape}, but must be a map of {dims} axes with at least 3 "
            f"points each, or a stack of them along the first axis; {keyword('dims')} is 2 or 3"
        )
    if prod(grid) > MAP_POINTS:
        raise InputError(f"{array} has {prod(grid):,} points a map; the limit is {MAP_POINTS:,}")
    _require_even_space(array, dims)
    return Maps(array if lead else array.as_one_row(), grid, single=not lead, files=files)


def _require_one_reading(array: Array) -> None:
    """Refuse shapes that may be something else than maps of two axes."""
    shape = array.shape
    is_declared = len(shape) == 3 and array.axes[0].role in ("sample", "time")
    if (
        len(shape) == 3
        and not is_declared
        and (len(set(shape)) == 1 or may_end_with_samples(shape))
    ):
        raise InputError(
            f"{array} has shape {shape}, so it may be one volume or a stack of maps along its "
            f"first axis; pass {keyword('dims', 3)} or {keyword('dims', 2)}"
        )
    is_text = Path(array.origin).suffix.lower() in TEXT_SUFFIXES and len(shape) == 2
    if is_text and shape[1] <= _LIST_COLUMNS and shape[0] >= _LIST_ASPECT * shape[1]:
        raise InputError(
            f"{array} has {shape[0]} lines of {shape[1]} values, so it may be a list that was "
            f"wrapped into lines; reshape it to its grid, or pass {keyword('dims', 2)} if it is "
            "a map"
        )


def _require_even_space(array: Array, dims: int) -> None:
    for axis in array.axes[-dims:]:
        if axis.role not in (None, "space"):
            raise InputError(
                f"{array} has the {axis.role} axis '{axis.name}' among its last {dims}, which must "
                "be axes of space; move it to the front"
            )
        if axis.is_uneven:
            raise InputError(
                f"{array} is not evenly spaced along '{axis.name}'; resample it to a regular grid"
            )
