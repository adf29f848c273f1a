"""The command that repeats the paper's experiments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import AsJson, Device, given, progress_bar, report


def reproduce(
    experiment: Annotated[str, Argument(help="table1, table2, figure2 or figure4.")],
    output: Annotated[Path, Option("--output", "-o", help="The experiment's folder.")],
    scale: Annotated[str | None, Option(help="smoke, laptop (default) or paper.")] = None,
    data: Annotated[
        list[str] | None, Option(metavar="SET=FILE", help="Use this file for a set; repeat.")
    ] = None,
    models: Annotated[
        list[str] | None, Option("--model", help="Only this model; repeat for several.")
    ] = None,
    sets: Annotated[
        list[str] | None, Option("--set", help="Only this set, like 500kHz; repeat for several.")
    ] = None,
    minutes: Annotated[float | None, Option(help="The budget of each training.")] = None,
    seeds: Annotated[int | None, Option(help="How often to train close rivals.")] = None,
    resolution: Annotated[int | None, Option(help="The points a side of the grids.")] = None,
    samples: Annotated[int | None, Option(help="The media to train on.")] = None,
    rates: Annotated[
        list[str] | None,
        Option("--rate", metavar="MODEL=RATE", help="Use this rate, with no search; repeat."),
    ] = None,
    recipe: Annotated[bool, Option(help="Train by the paper's recipe too.")] = True,
    all_cores: Annotated[
        bool, Option("--all-cores", help="Give each training all cores, by the wall's clock.")
    ] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Repeat a table or figure of the paper. If interrupted, run it again to go on."""
    options = given(locals())
    with progress_bar("reproducing") as progress:
        result = selfcompose.reproduce(**options, progress=progress)
    report(result if as_json else {"report": result["report"]}, as_json)
