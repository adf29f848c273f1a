"""Text files, and the cells of a table in one, as people type them and spreadsheets save them."""

import csv
import json
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from selfcompose.core.errors import InputError

MAX_TEXT_BYTES = 256 * 2**20
"""Text is held in memory several times over while it is parsed. Set by hand."""

_COMMENT = re.compile(r"\s*(%|#(?![A-Z/0]+[!?]|N/A))+")
"""A spreadsheet's error, like #DIV/0!, starts no comment."""

_SPACED_DECIMAL_COMMAS = re.compile(r",\d+([eE][-+]?\d+)?\s+[-+]?\d|\d\s+[-+]?\d+,\d")
"""As in `1,5 2,5`, where spaces separate the cells and commas do not."""

_SPACED_CELL = re.compile(r'"[^"]*"|\S+(?:\s+[(\[][^\W\d][^)\]]*[)\]])?')
"""A word or a quoted text. A unit in brackets stays with the word before it, as in `x (mm)`."""

SAMPLED_LINES = 64
"""How many of a table's last lines are examined to find its form. It only bounds the work."""


class Row(NamedTuple):
    """The cells of a line, without empty ones at its end."""

    line: int
    cells: list[str]
    is_comment: bool = False


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, with plain line ends and plain spaces.

    The fence lines around text that was copied from Markdown are left blank.
    """
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: text files are limited to {MAX_TEXT_BYTES // 2**20} MiB")
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    # Only titles and comments hold letters of other encodings. A damaged number is refused later.
    text = path.read_text(encoding, errors="replace").replace("\N{NO-BREAK SPACE}", " ")
    return re.sub(r"(?m)^```\w* *$", "", text)


def read_rows(path: Path) -> list[Row]:
    """The rows that are not empty, without any empty columns to the left of the table."""
    text = unicodedata.normalize("NFKC", read_text(path)).replace("\N{MINUS SIGN}", "-")
    lines = text.split("\n")
    comments = {n: mark.end() for n, line in enumerate(lines) if (mark := _COMMENT.match(line))}
    content = ["" if n in comments else line for n, line in enumerate(lines)]
    delimiter = _delimiter([line.strip() for line in content if re.search(r"\d", line)])
    rows = _split(content, delimiter)
    margin = min((next(i for i, c in enumerate(row.cells) if c) for row in rows), default=0)
    rows = [row._replace(cells=row.cells[margin:]) for row in rows]
    # NumPy's `savetxt` writes its header as a comment, so comments are kept and marked.
    for n, start in comments.items():
        rows += [Row(n + 1, row.cells, True) for row in _split([lines[n][start:]], delimiter)]
    return sorted(rows)


def _delimiter(lines: list[str]) -> str | None:
    """The mark that most of the last lines hold, or None for spaces. Titles may hold any mark."""
    sample = lines[len(lines) // 2 :][-SAMPLED_LINES:]
    for mark in ";\t|,":
        marked = [line for line in sample if mark in line]
        if mark == ",":
            marked = [line for line in marked if not _SPACED_DECIMAL_COMMAS.search(line)]
        if marked and 2 * len(marked) >= len(sample):
            return mark
    return None


def _split(lines: list[str], delimiter: str | None) -> list[Row]:
    if delimiter is None:
        found = [(n, _SPACED_CELL.findall(line)) for n, line in enumerate(lines, start=1)]
    else:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        found = [(reader.line_num, cells) for cells in reader]
    rows = []
    for line, cells in found:
        cells = [cell.strip().strip('"') for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        # A rule like `-----` or `|---|---|` is no row, but a row of lone dashes or marks is one.
        if cells and not all(re.fullmatch(r"[-=_:+*]{2,}|", cell) for cell in cells):
            rows.append(Row(line, cells))
    return rows
