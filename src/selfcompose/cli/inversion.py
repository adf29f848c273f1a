"""The command that images from ultrasound data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import (
    AsJson,
    Output,
    Overwrite,
    Spacing,
    given,
    progress_bar,
    report,
)


def invert(
    data: Annotated[Path, Argument(help="With data, frequencies, elements and sources.")],
    output: Output,
    shape: Annotated[str, Option(help="The image's points, like 480,480.")],
    spacing: Spacing,
    truth: Annotated[Path | None, Option(help="A map to score the image against.")] = None,
    start: Annotated[Path | None, Option(help="A map to start from; else travel times.")] = None,
    min_speed: Annotated[str | None, Option(help="1300 by default.")] = None,
    max_speed: Annotated[str | None, Option(help="1800 by default.")] = None,
    tv: Annotated[float | None, Option(help="Scales the total variation; 0 turns it off.")] = None,
    mute: Annotated[str | None, Option(help="Leave out nearer pairs; 50mm by default.")] = None,
    dead: Annotated[str | None, Option(help="Elements to leave out, like 3,17.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Image the sound speed from ring data. If interrupted, run it again to go on."""
    options = given(locals())
    with progress_bar("inverting") as progress:
        result = selfcompose.invert(**options, progress=progress)
    files = {"output": str(output), "picture": str(output.with_suffix(".png"))}
    report(files | result.summary(), as_json)
