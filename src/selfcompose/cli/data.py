"""Commands on data files."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import AsJson, Output, Overwrite, as_text, progress_bar, report


def inspect(
    files: Annotated[list[Path], Argument(help="Files, folders or patterns.")],
    as_json: AsJson = False,
) -> None:
    """Show the arrays in a file, and what train would do with them."""
    found = selfcompose.inspect(files)
    if as_json:
        report(found, as_json)
        return
    for key, array in found["arrays"].items():
        span = "" if array["min"] is None else f", from {array['min']:.4g} to {array['max']:.4g}"
        faults = f", {array['not_finite']} not finite" if array["not_finite"] else ""
        share = array["share_scanned"]
        scanned = f" (in the first {share:.1%})" if share < 1 else ""
        print(f"{as_text(key)}: {tuple(array['shape'])} {array['dtype']}{span}{faults}{scanned}")
    print(f"train: {as_text(found['train'])}")


def generate(
    name: Annotated[
        str, Argument(metavar="SET", help="darcy-smooth, darcy-rough or darcy-multiscale.")
    ],
    output: Output,
    samples: Annotated[int, Option(help="How many.")],
    resolution: Annotated[int | None, Option(help="Stored points a side.")] = None,
    seed: Annotated[int, Option(help="Use another for a test set.")] = 0,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Generate a data set. If interrupted, run it again to go on."""
    with progress_bar("generating") as progress:
        selfcompose.generate(
            name,
            output,
            samples,
            resolution=resolution,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    report({"output": str(output), "samples": samples}, as_json)
