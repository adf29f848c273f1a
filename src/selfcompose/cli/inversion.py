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
    data: Annotated[
        Path, Argument(help="A scan, with the datasets data, frequencies, elements and sources.")
    ],
    output: Output,
    shape: Annotated[str, Option(help="The image's number of points on each axis, like 480,480.")],
    spacing: Spacing,
    background: Annotated[
        str | None, Option(help="The water's speed in m/s; by default the scan's, or else 1500.")
    ] = None,
    start: Annotated[
        Path | None, Option(help="A map of speeds to start from; by default, from travel times.")
    ] = None,
    truth: Annotated[Path | None, Option(help="A map to score the image against.")] = None,
    min_speed: Annotated[
        str | None, Option(help="The lowest speed in the image; 1300 m/s by default.")
    ] = None,
    max_speed: Annotated[
        str | None, Option(help="The highest speed in the image; 1800 m/s by default.")
    ] = None,
    tv: Annotated[
        float | None, Option(help="Scales the total variation; 1 by default, and 0 turns it off.")
    ] = None,
    mute: Annotated[
        str | None, Option(help="Leave out pairs of elements nearer than this; 50mm by default.")
    ] = None,
    dead: Annotated[
        str | None, Option(help="Elements to leave out, counted from 0, like 3,17.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Image the sound speed from ring data. If interrupted, run it again to go on.

    A picture is written beside the output, with the suffix .png.
    """
    options = given(locals())
    with progress_bar("inverting") as progress:
        result = selfcompose.invert(**options, progress=progress)
    files = {"output": str(output), "picture": str(output.with_suffix(".png"))}
    report(files | result.summary(), as_json)
