"""Tables of numbers in text: where the numbers start, what heads them, and a table as a map."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.core.quantities import LENGTH
from selfcompose.io.arrays import Array, Values
from selfcompose.io.axes import Axis, is_evenly_spaced, is_monotonic
from selfcompose.io.names import words
from selfcompose.io.text import SAMPLED_LINES, Row, read_rows

_NUMERIC = re.compile(r"[-+(]?[.,]?\d|[-+]?(nan|inf|infinity)$", re.IGNORECASE)
"""The start of a cell that is meant as a number, even if it is mistyped."""

_MISSING = re.compile(r"n/?a|n\.a\.|null|none|missing|\?+|-|#[A-Z/0]+[!?]?", re.IGNORECASE)
"""What people and programs write in place of a number."""

_SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|mean|average)\W*", re.IGNORECASE)

_INDEX_NAMES = ("", "row", "index", "id", "no", "i", "unnamed")
"""Headings under which a first column that counts the rows is known to be no part of the map."""

_FEWEST_COORDINATES = 8
"""Fewer values than this may be evenly spaced by chance. Set by hand."""


@dataclass(frozen=True)
class Table:
    """The cells of a table, as text."""

    path: Path
    headings: list[str]
    """One for each column, with the rows of a header joined. Empty if there is no header."""
    rows: list[Row]
    width: int
    """The number of columns, up to the last that holds numbers."""

    def column(self, index: int) -> list[str]:
        return [_cell(row, index) for row in self.rows]

    def value_columns(self) -> list[int]:
        """All columns but those that have a heading and hold names or notes."""
        return [i for i in range(self.width) if not (self.headings and self._holds_text(i))]

    def _holds_text(self, index: int) -> bool:
        cells = self.column(index)
        return not any(map(_NUMERIC.match, cells)) and any(map(_is_text, cells))

    def numbers(self, columns: Sequence[int]) -> Values:
        """These columns, as (row, column). A cell that is not a number is refused with its line."""
        rows = []
        for row in self.rows:
            beyond = row.cells[max(self.width, len(self.headings)) :]
            if len(row.cells) <= max(columns) or any(map(_NUMERIC.match, beyond)):
                raise InputError(
                    f"{self.path}: line {row.line} has {len(row.cells)} values, but the table has "
                    f"{max(self.width, max(columns) + 1)} columns"
                )
            rows.append(Row(row.line, [row.cells[i] for i in columns]))
        if any("," in cell for row in rows for cell in row.cells):
            rows = self._with_decimal_points(rows)
        return np.stack([self._parsed(row) for row in rows])

    def _parsed(self, row: Row) -> Values:
        try:
            return np.array(row.cells, dtype=float)
        except ValueError:
            bad = next(cell for cell in row.cells if not _is_number(cell))
            raise InputError(
                f"{self.path}: line {row.line}: '{bad}' is not a number; each cell must hold one "
                "like -1234.5, with no unit, brackets or thousands separator"
            ) from None

    def _with_decimal_points(self, rows: list[Row]) -> list[Row]:
        """A comma left inside a cell is a decimal comma, unless it could mark thousands."""
        cells = [(row.line, cell) for row in rows for cell in row.cells if _NUMERIC.match(cell)]
        commas = [(line, cell) for line, cell in cells if "," in cell]
        has_points = any("." in cell for _, cell in cells)
        may_group = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", cell) for _, cell in commas)
        if commas and (has_points or may_group):
            line, cell = commas[0]
            raise InputError(
                f"{self.path}: line {line}: the comma in '{cell}' may mark decimals or "
                "thousands; save with decimal points and no thousands separator"
            )
        return [Row(row.line, [cell.replace(",", ".") for cell in row.cells]) for row in rows]


def read_table(path: Path) -> Table:
    """Find the rows of numbers in a text file, and the header above them. Titles are skipped."""
    everything = read_rows(path)
    rows = [row for row in everything if not row.is_comment]
    numeric = _numeric_columns(rows)
    is_full = (all(_NUMERIC.match(_cell(row, i)) for i in numeric) for row in rows)
    first_full = next((n for n, full in enumerate(is_full) if full), None)
    if not numeric or first_full is None:
        raise InputError(f"{path}: holds no rows of numbers")
    header, start = _header(rows[:first_full], numeric)
    if not header:
        above = [row for row in everything if row.is_comment and row.line < rows[start].line]
        header = [row for row in above[-1:] if _is_header(row, numeric)]
        header = [row for row in header if len(row.cells) == len(rows[first_full].cells)]
    width = max((len(row.cells) for row in header), default=0)
    headings = [" ".join(_cell(row, i) for row in header).strip() for i in range(width)]
    for row in rows[start:]:
        labels = (cell for cell in row.cells[: numeric[0] + 1] + row.cells[numeric[-1] :])
        if label := next(filter(_SUMMARY.fullmatch, labels), None):
            raise InputError(f"{path}: line {row.line} is a row of totals ('{label}'); remove it")
    # A column of missing values at the right edge belongs to the table, and a note does not.
    missing = [i for i, cell in enumerate(rows[-1].cells) if _MISSING.fullmatch(cell)]
    return Table(path, headings, rows[start:], max(numeric + missing) + 1)


def _numeric_columns(rows: Sequence[Row]) -> list[int]:
    """The columns that hold a number in at least half of the last rows."""
    with_numbers = [row for row in rows if any(map(_NUMERIC.match, row.cells))]
    sample = with_numbers[len(with_numbers) // 2 :][-SAMPLED_LINES:]
    width = max((len(row.cells) for row in sample), default=0)
    counts = [sum(bool(_NUMERIC.match(_cell(row, i))) for row in sample) for i in range(width)]
    return [i for i, count in enumerate(counts) if 2 * count >= len(sample)]


def _header(above: Sequence[Row], numeric: Sequence[int]) -> tuple[list[Row], int]:
    """Among the rows above the first complete one: the header's, and where the data start.

    A row of data with a fault in it must not pass for a title, or it would be lost in silence.
    """
    last = next((n for n in reversed(range(len(above))) if _is_header(above[n], numeric)), None)
    if last is None:
        faulty = (n for n, row in enumerate(above) if _is_faulty_data(row, numeric))
        return [], next(faulty, len(above))
    header, start = [above[last]], last + 1
    if last and _is_header(above[last - 1], numeric) and _holds_units(above[last], numeric):
        header.insert(0, above[last - 1])
    elif start < len(above) and set(above[start].cells) <= {"", "-"}:
        # Under a header, a row of dashes says that the columns have no units.
        start += 1
    return header, start


def _is_header(row: Row, numeric: Sequence[int]) -> bool:
    """A first column of row numbers may go without a heading."""
    named = numeric[1:] if len(numeric) > 2 and _cell(row, numeric[0]) in ("", "-") else numeric
    cells = [_cell(row, i) for i in named]
    return all(map(_is_text, cells)) and not any(re.search(r"\d[.,]\d", cell) for cell in cells)


def _holds_units(row: Row, numeric: Sequence[int]) -> bool:
    """Names differ from column to column, whereas units repeat, are bracketed or are known."""
    cells = [_cell(row, i) for i in numeric]
    return len(set(cells)) < len(cells) or cells[-1][0] in "([" or cells[-1] in LENGTH


def _is_faulty_data(row: Row, numeric: Sequence[int]) -> bool:
    # A line like `rows 64` above a wider table is a title.
    if len(row.cells) == 2 < len(numeric) and _is_text(row.cells[0]) and row.cells[1].isdecimal():
        return False
    cells = [_cell(row, i) for i in numeric]
    values = sum(bool(_NUMERIC.match(cell) or _MISSING.fullmatch(cell)) for cell in cells)
    return values > 0 and 2 * values >= min(len(cells), sum(map(bool, row.cells)))


def _cell(row: Row, index: int) -> str:
    return row.cells[index] if index < len(row.cells) else ""


def _is_text(cell: str) -> bool:
    return bool(cell) and not _NUMERIC.match(cell) and not _MISSING.fullmatch(cell)


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def read_grid(path: Path) -> list[Array]:
    """A table as one array, without the labels of its rows and columns."""
    table = _with_numeric_header(read_table(path))
    columns = table.value_columns()
    values = table.numbers(columns)
    if table.headings and " ".join(words(table.headings[columns[0]])) in _INDEX_NAMES:
        is_index = values.shape[1] > 1 and is_evenly_spaced(values[:, 0])
        values = values[:, 1:] if is_index else values
    if _starts_with_labels(values.T):
        raise InputError(
            f"{path}: its first column looks like row numbers or coordinates; remove it, or save "
            "the array as .npy if it is data"
        )
    if not table.headings and _starts_with_labels(values):
        raise InputError(
            f"{path}: its first row looks like a header of column numbers or coordinates; remove "
            "it, or save the array as .npy if it is data"
        )
    array = Array.of(str(path), path.stem, values)
    if {("x",), ("y",)} <= {tuple(words(heading)[:1]) for heading in table.headings}:
        array = replace(array, declared_axes=(Axis("row", "mesh"), Axis("column", "channel")))
    return [array]


def _with_numeric_header(table: Table) -> Table:
    """Recognise the form that pandas writes: an empty corner, with labels beside and below it."""
    if table.headings or _cell(table.rows[0], 0) or min(table.width, len(table.rows)) < 3:
        return table
    labels = table.rows[0].cells[1:], table.column(0)[1:]
    if all(all(map(_is_number, c)) and is_evenly_spaced(np.array(c, float)) for c in labels):
        return replace(table, headings=table.rows[0].cells, rows=table.rows[1:])
    return table


def _starts_with_labels(values: Values) -> bool:
    """Whether the first row counts or measures the columns, and the second row does not."""
    if len(values) < 2 or values.shape[1] < 3 or not np.isfinite(values[:2]).all():
        return False
    # In a table with labels on both sides, the corner belongs to neither.
    corner = int(values.shape[1] > _FEWEST_COORDINATES)
    first, second = values[:2, corner:]
    if not is_evenly_spaced(first):
        return False
    counts = first[0] in (0, 1, 2) and first[1] == first[0] + 1
    if counts:
        return not is_evenly_spaced(second)
    return len(first) >= _FEWEST_COORDINATES and np.ptp(second) > 0 and not is_monotonic(second)
