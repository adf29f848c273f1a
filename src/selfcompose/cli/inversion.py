"""The command that images from ultrasound data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import (
    AsJson,
    Device,
    Output,
    Overwrite,
    given,
    progress_bar,
    report,
)


def invert(
    data: Annotated[Path, Argument(help="A scan: time traces, or data at some frequencies.")],
    output: Output,
    shape: Annotated[
        str | None, Option(help="The image's points on each axis, like 480,480; else the ring's.")
    ] = None,
    spacing: Annotated[
        str | None, Option(help="Between them, like 0.5mm; else a quarter of a wavelength.")
    ] = None,
    water: Annotated[
        Path | None, Option(help="A scan of water alone, to calibrate the scanner from.")
    ] = None,
    frequency: Annotated[
        list[str] | None, Option(help="Like 500kHz; repeat for several. Else the usable band.")
    ] = None,
    attenuation: Annotated[
        bool, Option("--attenuation", help="Also write an image of the attenuation.")
    ] = False,
    background: Annotated[
        str | None, Option(help="The water's speed in m/s, if measured; else it is fitted.")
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
        str | None,
        Option(help="Leave out nearer pairs; by default a quarter of the ring, at most 50mm."),
    ] = None,
    dead: Annotated[
        str | None, Option(help="Elements to leave out, counted from 0, like 3,17.")
    ] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Image sound speed and attenuation from a scan. If interrupted, run it again to go on.

    A picture and a report are written beside the output, as .png and .report.json.
    """
    options = given(locals())
    with progress_bar("inverting") as progress:
        result = selfcompose.invert(**options, progress=progress)
    # Imported here because it loads torch, which --help does not need.
    from selfcompose.ultrasound.inversion.driver import side_files

    files = dict(zip(("output", "picture", "report"), (output, *side_files(output)), strict=True))
    summary = result.summary()
    if not as_json:
        hertz = summary["frequencies"]
        summary["frequencies"] = f"{len(hertz)} from {hertz[0] / 1e3:g} to {hertz[-1] / 1e3:g} kHz"
        summary["background"] = f"{result.background:.1f}"
    report({name: str(path) for name, path in files.items()} | summary, as_json)
