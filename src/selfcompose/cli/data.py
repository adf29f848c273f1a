"""Commands on data files."""

from typing import Annotated, Any

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import (
    AsJson,
    ChannelAxis,
    Files,
    GridDims,
    History,
    Inputs,
    ManySources,
    Mask,
    Output,
    Overwrite,
    Points,
    SampleAxis,
    Subsample,
    Target,
    TimeAxis,
    Trajectory,
    as_text,
    given,
    progress_bar,
    report,
)


def inspect(
    data: Files,
    inputs: Inputs = None,
    target: Target = None,
    trajectory: Trajectory = None,
    mask: Mask = None,
    points: Points = None,
    history: History = None,
    time_axis: TimeAxis = None,
    dims: GridDims = None,
    channel_axis: ChannelAxis = None,
    sample_axis: SampleAxis = None,
    many_sources: ManySources = None,
    subsample: Subsample = None,
    as_json: AsJson = False,
) -> None:
    """Show the arrays in a file, and what train would do with them."""
    found = selfcompose.inspect(**given(locals()))
    if as_json:
        report(found, as_json)
        return
    for key, array in found["arrays"].items():
        print(as_text(f"{key}: {_summary(array)}"))
    print(f"train: {as_text(found['train'])}")


def _summary(array: dict[str, Any]) -> str:
    """Like `(sample=50, x=16, y=16) float32 in 2 files, from 0 to 1 Pa`."""
    sizes = zip(array["axes"], array["shape"], strict=True)
    shape = ", ".join(f"{name}={size}" if name else str(size) for name, size in sizes)
    text = f"({shape}) {array['dtype']}"
    if array["files"] > 1:
        text += f" in {array['files']} files"
    if array["min"] is not None:
        text += f", from {array['min']:.4g} to {array['max']:.4g} {array['unit'] or ''}".rstrip()
    if array["not_finite"]:
        text += f", {array['not_finite']} not finite"
    if array["missing"]:
        text += f", {array['missing']} missing"
    if array["share_scanned"] < 1:
        text += f" (in the first {array['share_scanned']:.1%})"
    return text


def generate(
    name: Annotated[
        str,
        Argument(
            metavar="SET",
            help="darcy-smooth, darcy-rough, darcy-multiscale, usct, breasts, burgers, "
            "kuramoto-sivashinsky, navier-stokes or plates.",
        ),
    ],
    output: Output,
    samples: Annotated[int, Option(help="How many.")],
    resolution: Annotated[int | None, Option(help="Stored points a side.")] = None,
    refinement: Annotated[
        int | None, Option(help="The cells solved on for each stored one.")
    ] = None,
    frames: Annotated[int | None, Option(help="Of each trajectory.")] = None,
    seed: Annotated[int, Option(help="Use another for a test set.")] = 0,
    spacing: Annotated[str | None, Option(help="For usct and breasts; 0.5mm by default.")] = None,
    dims: Annotated[int | None, Option(help="For usct and breasts; 2 by default.")] = None,
    frequency: Annotated[str | None, Option(help="For usct; 500kHz by default.")] = None,
    sources: Annotated[int | None, Option(help="For usct, to each medium; 8 by default.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Generate a data set. If interrupted, run it again to go on."""
    options = given(locals())
    with progress_bar("generating") as progress:
        selfcompose.generate(**options, progress=progress)
    report({"output": str(output), "samples": samples}, as_json)
