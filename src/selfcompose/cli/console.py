"""Options that several commands share, progress bars and reports."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Output = Annotated[Path, Option("--output", "-o", help="Where to write; the suffix is the format.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]
Device = Annotated[str, Option(help="auto (CUDA when there is one), cpu, cuda or cuda:N.")]
Depth = Annotated[int | None, Option(help="Compositions to apply.")]
Files = Annotated[list[Path], Argument(help="Files, folders or patterns.")]

Inputs = Annotated[
    list[str] | None,
    Option("--input", metavar="KEY", help="A key, or a part like 'u[:, :4]'; repeat for several."),
]
Target = Annotated[
    list[str] | None, Option(metavar="KEY", help="A target's key; repeat for several.")
]
Trajectory = Annotated[
    list[str] | None,
    Option(metavar="KEY", help="A field that changes in time; repeat for several."),
]
Mask = Annotated[str | None, Option(metavar="KEY", help="True where there is a value.")]
Points = Annotated[
    list[str] | None,
    Option(metavar="KEY", help="The positions of a mesh's points, or their coordinates like x,y."),
]
History = Annotated[
    int | None, Option(help="The frames that a time step starts from; 1 by default.")
]
TimeAxis = Annotated[str | None, Option(help="second or last.")]
Steps = Annotated[int | None, Option(help="Time steps to roll out.")]
GridDims = Annotated[int | None, Option(help="The grid's number of axes.")]
ChannelAxis = Annotated[str | None, Option(help="first or last.")]
SampleAxis = Annotated[str | None, Option(help="first, last, or files for one in each.")]
ManySources = Annotated[
    bool | None, Option(help="Whether the second axis of source and target counts sources.")
]
Subsample = Annotated[int | None, Option(help="Keep one in so many points on each axis.")]
Spacing = Annotated[str, Option(help="Between grid points, like 0.5mm.")]
Key = Annotated[str | None, Option(help="The map's key, if the file holds several.")]
Dims = Annotated[int | None, Option(help="2 (default) or 3.")]

_SECONDS_BETWEEN_LINES = 10
"""In a log file, where a bar cannot be redrawn."""


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float, str], None]]:
    """A bar with the time left on a terminal, and an occasional line in a log."""
    if not sys.stderr.isatty():
        yield _progress_lines(title)
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[status]}", markup=False))
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=2) as bar:
        task = bar.add_task(title, total=1, status="")
        yield lambda fraction, status: bar.update(task, completed=fraction, status=status)


def _progress_lines(title: str) -> Callable[[float, str], None]:
    last_time, last_fraction = time.monotonic(), None

    def show(fraction: float, status: str) -> None:
        nonlocal last_time, last_fraction
        now = time.monotonic()
        if last_fraction is None:
            last_time, last_fraction = now, fraction
        elif now - last_time >= _SECONDS_BETWEEN_LINES and fraction > last_fraction:
            left = (1 - fraction) * (now - last_time) / (fraction - last_fraction)
            print(f"{title} {fraction:4.0%}, {left:.0f} s left  {status}", file=sys.stderr)
            last_time, last_fraction = now, fraction

    return show


def given(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options as keywords. Unset ones are left out, so defaults are stated once."""
    return {key: value for key, value in options.items() if value is not None and key != "as_json"}


def report(figures: dict[str, Any], as_json: bool) -> None:
    # Under torchrun, the first process speaks for all.
    if os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1":
        print(json.dumps(figures) if as_json else "\n".join(_lines(figures)))


def _lines(figures: dict[Any, Any], indent: str = "") -> Iterator[str]:
    for key, value in figures.items():
        if isinstance(value, dict):
            yield f"{indent}{as_text(key)}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list) and all(isinstance(item, float) for item in value):
            yield f"{indent}{as_text(key)}: {' '.join(f'{item:.3g}' for item in value)}"
        elif value is not None:
            shown = f"{value:.4g}" if isinstance(value, float) else value
            yield f"{indent}{as_text(key)}: {as_text(shown)}"


def as_text(value: object) -> str:
    """Escapes control characters, so that a key in a file cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))
