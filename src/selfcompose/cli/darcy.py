"""The command for Darcy flow."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import AsJson, Output, Overwrite, given, progress_bar, report


def solve(
    coefficient: Annotated[
        Path, Argument(help="The coefficient a, or permeability: one map, or a stack of them.")
    ],
    output: Output,
    source: Annotated[
        Path | None,
        Option(help="The source f: one map, or a stack. By default 1 on nodes, and 0 on cells."),
    ] = None,
    cells: Annotated[
        bool, Option("--cells", help="The values are cell averages, and 0 is an inactive cell.")
    ] = False,
    spacing: Annotated[
        str | None, Option(help="A cell's length, or one for each axis like 6m,3m; 1m by default.")
    ] = None,
    boundary: Annotated[
        list[str] | None,
        Option(
            metavar="SIDE=CONDITION",
            help="A pressure like x-=1, an inflow like y+=flux:2, z=periodic, or z=periodic:DROP. "
            "Repeat for several; a side that is not named is sealed.",
        ),
    ] = None,
    effective: Annotated[
        bool, Option("--effective", help="Find the effective permeability along each axis.")
    ] = False,
    tolerance: Annotated[
        float | None, Option(help="The relative error to reach; 1e-6 by default.")
    ] = None,
    mean: Annotated[
        str | None,
        Option(help="On nodes, of a at an edge's ends: arithmetic (default) or harmonic."),
    ] = None,
    dims: Annotated[int | None, Option(help="The number of axes of one map: 2 or 3.")] = None,
    key: Annotated[
        list[str] | None,
        Option(help="The map's key, if the file holds several. On cells, repeat it for each axis."),
    ] = None,
    picture: Annotated[Path | None, Option(help="Draw the first solution in this image.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Solve Darcy flow: on the unit square or cube, or with --cells in a porous medium."""
    options = given(locals())
    with progress_bar("solving") as progress:
        solved = selfcompose.solve(**options, progress=progress)
    report({"output": str(output)} | solved.summary(), as_json)
