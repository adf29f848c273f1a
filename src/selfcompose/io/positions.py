"""The positions of a scanner's elements, from an array or from a table with named columns."""

import os
import re
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.core.quantities import LENGTH
from selfcompose.io.arrays import Values, reading, require_finite
from selfcompose.io.formats import TEXT_SUFFIXES
from selfcompose.io.keys import POSITION_KEYS
from selfcompose.io.names import words
from selfcompose.io.reading import Data, find_files, open_data
from selfcompose.io.tables import Table, read_table

_PREFIXES = {"": "m", "kilo": "km", "centi": "cm", "milli": "mm", "micro": "um"}
_METRES = LENGTH | {
    f"{prefix}{metre}{plural}": LENGTH[symbol]
    for prefix, symbol in _PREFIXES.items()
    for metre in ("metre", "meter")
    for plural in ("", "s")
}
"""The length of each unit, under its symbol and spelt out."""

_OTHER_UNITS = {"px", "pixel", "pixels", "inch", "inches", "ft", "nm", "dm", "micron", "microns"}
_ANGLES = {"angle", "theta", "phi", "azimuth", "deg", "degrees", "rad", "radians", "θ", "φ"}
_ERRORS = {"err", "error", "std", "sigma", "tol", "uncertainty"}


def read_positions(data: Data, dims: int) -> Values:
    """Positions as (element, axis), in metres. A unit that the file declares is converted."""
    if path := _text_file(data):
        with reading(str(path)):
            name, values = str(path), _from_table(read_table(path))
    else:
        array = open_data(data).choose(POSITION_KEYS)
        name, values = str(array), np.atleast_2d(array.read())
        if array.unit:
            values = values * _metres(name, array.unit)
    if values.shape[1] != dims == len(values) and values.shape[1] > 3:
        values = values.T
    if values.shape[1:] != (dims,) or values.dtype.kind == "c":
        raise InputError(
            f"{name} has shape {values.shape}, but must have one row of {dims} real coordinates "
            "for each element; name them x, y and z if there are other columns"
        )
    require_finite(name, values)
    return values.astype(float)


def _text_file(data: Data) -> Path | None:
    """The one text file that `data` names, if that is what it does."""
    items = data if isinstance(data, list | tuple) else [data]
    if len(items) != 1 or not isinstance(items[0], str | os.PathLike):
        return None
    files = list(find_files(Path(items[0])))
    return files[0] if len(files) == 1 and files[0].suffix.lower() in TEXT_SUFFIXES else None


def _from_table(table: Table) -> Values:
    columns = _named_columns(table)
    if not columns:
        if any(_ANGLES.intersection(words(heading)) for heading in table.headings):
            raise InputError(
                f"{table.path}: its columns ({', '.join(table.headings)}) hold an angle; give "
                "Cartesian coordinates, in columns named x and y"
            )
        columns = table.value_columns()
    values = table.numbers(columns)
    for row, position in zip(table.rows, values, strict=True):
        if not np.isfinite(position).all():
            raise InputError(f"{table.path}: line {row.line} holds a position that is not finite")
    if table.headings:
        values *= [_column_unit(table.path, table.headings[column]) for column in columns]
    first = values[:, 0]
    if len(first) > 2 and first[0] in (0, 1) and np.all(np.diff(first) == 1):
        raise InputError(
            f"{table.path}: its first column holds row numbers; name the coordinates x, y and z"
        )
    return values


def _named_columns(table: Table) -> list[int]:
    """The columns of x, y and z in that order, or none if the headings name no axis.

    Of `x` and `x_nominal`, the plainer heading is taken.
    """
    columns = []
    for letter in "xyz":
        qualifiers = {}
        for column, heading in enumerate(table.headings):
            said = set(words(re.sub(r"^([xyzXYZ])(pos|coord)", r"\1 \2", heading)))
            if letter in said and not said & _ERRORS:
                qualifiers[column] = len(said - _METRES.keys())
        plainest = [c for c, count in qualifiers.items() if count == min(qualifiers.values())]
        if len(plainest) > 1:
            headings = " and ".join(f"'{table.headings[column]}'" for column in plainest)
            raise InputError(f"{table.path}: {headings} may each be {letter}; keep one of them")
        columns += plainest
    return columns


def _column_unit(path: Path, heading: str) -> float:
    """In metres, from a heading like `x (mm)` or `x_mm`. With no unit, it is one."""
    units = [word for word in words(heading) if word in _METRES or word in _OTHER_UNITS]
    in_brackets = re.findall(r"[(\[]\s*([^\W\d][^)\]]*)[)\]]", heading)
    return next((_metres(f"{path}: '{heading}'", unit) for unit in units + in_brackets), 1.0)


def _metres(name: str, unit: str) -> float:
    if unit.casefold() not in _METRES:
        raise InputError(f"{name} is in '{unit}'; give positions in one of {', '.join(LENGTH)}")
    return _METRES[unit.casefold()]
