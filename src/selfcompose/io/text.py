"""Tables of numbers, as people type them and spreadsheets save them."""

import csv
import json
import re
import unicodedata
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array

MAX_TEXT_BYTES = 256 * 2**20

_COMMENT = r"\s*(%|#(?![A-Z/0]+[!?]|N/A))"
"""A spreadsheet's error, like #DIV/0!, starts no comment."""

Row = tuple[int, list[str]]


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: text files are limited to {MAX_TEXT_BYTES // 2**20} MiB")
    # Only titles hold letters of other encodings, and a damaged number is refused later.
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def read_grid(path: Path) -> list[Array]:
    return [Array.of(str(path), path.stem, read_table(path)[1])]


def read_table(path: Path) -> tuple[list[str], np.ndarray]:
    """The header's cells (empty without one) and the numbers below. Titles are passed over."""
    rows = _split(path, unicodedata.normalize("NFKC", read_text(path)))
    start = next((i for i, (_, cells) in enumerate(rows) if _starts_the_table(cells)), None)
    if start is None:
        raise InputError(f"{path}: holds no rows of numbers")
    width = len(rows[start][1])
    header = rows[start - 1][1] if start and len(rows[start - 1][1]) == width else []
    # A titled column with no number in it holds names or notes.
    body = [cells for _, cells in rows[start:] if len(cells) == width]
    titled = bool(header) and len(body) > 1
    kept = [i for i in range(width) if not titled or any(_is_number(row[i]) for row in body)]
    numbers = []
    for line, cells in rows[start:]:
        if len(cells) != width:
            raise InputError(
                f"{path}: line {line} has {len(cells)} values, "
                f"but line {rows[start][0]} has {width}"
            )
        cells = [cells[i] for i in kept]
        try:
            numbers.append(np.array(cells, dtype=float))
        except ValueError:
            bad = next(cell for cell in cells if not _is_number(cell))
            raise InputError(f"{path}: line {line}: '{bad}' is not a number") from None
    return header and [header[i] for i in kept], np.stack(numbers)


def _split(path: Path, text: str) -> list[Row]:
    lines = [
        (number, line.replace("\N{MINUS SIGN}", "-").rstrip())
        for number, line in enumerate(text.splitlines(), start=1)
        if re.search(r"\w", line) and not re.match(_COMMENT, line)
    ]
    # The longest line past any title shows the delimiter; a short one may have none.
    sample = max((line.strip() for _, line in lines[len(lines) // 2 :]), key=len, default="")
    delimiter = next((mark for mark in ";\t|" if mark in sample), None)
    if delimiter is None and "," in sample and not re.search(r"\d\s+[-+]?\d", sample):
        delimiter = ","
    rows = []
    for number, line in lines:
        cells = next(csv.reader([line], delimiter=delimiter)) if delimiter else line.split()
        cells = [cell.strip() for cell in cells]
        rows.append((number, cells[: max(i + 1 for i, cell in enumerate(cells) if cell)]))
    margin = min((next(i for i, c in enumerate(cells) if c) for _, cells in rows), default=0)
    return _with_decimal_points(path, [(number, cells[margin:]) for number, cells in rows])


def _with_decimal_points(path: Path, rows: list[Row]) -> list[Row]:
    """A comma left inside a cell is a decimal comma, unless all could be marks of thousands."""
    commas = [
        (line, cell)
        for line, cells in rows
        for cell in cells
        if "," in cell and re.fullmatch(r"[-+\d.,eE]+", cell)
    ]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        raise InputError(
            f"{path}: line {commas[0][0]}: the comma in '{commas[0][1]}' may mark decimals or "
            "thousands; save with decimal points and no thousands separator"
        )
    return [(line, [cell.replace(",", ".") for cell in cells]) for line, cells in rows]


def _starts_the_table(cells: list[str]) -> bool:
    """Half is enough, so that a first row with a typing error is reported and not skipped."""
    is_title = len(cells) == 2 and not _is_number(cells[0]) and cells[1].isdecimal()
    return 2 * sum(map(_is_number, cells)) >= len(cells) and not is_title


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True
