"""The command for Darcy flow."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from selfcompose.cli.console import (
    AsJson,
    Dims,
    Key,
    Output,
    Overwrite,
    progress_bar,
    report,
)


def solve(
    coefficient: Annotated[
        Path, Argument(help="The coefficient a at the nodes: one map, or a stack of them.")
    ],
    output: Output,
    source: Annotated[
        Path | None, Option(help="The source f: one map, or a stack; 1 by default.")
    ] = None,
    tolerance: Annotated[float, Option(help="The relative L2 error to reach.")] = 1e-6,
    mean: Annotated[
        str, Option(help="Of a at an edge's two ends: arithmetic or harmonic.")
    ] = "arithmetic",
    dims: Dims = None,
    key: Key = None,
    picture: Annotated[Path | None, Option(help="Draw the first solution in this image.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Solve Darcy flow on the unit square or cube, with zero on the boundary."""
    from selfcompose.darcy.solving import solve_files

    with progress_bar("solving") as progress:
        figures = solve_files(
            coefficient,
            output,
            source,
            tolerance=tolerance,
            mean=mean,
            dims=dims,
            key=key,
            picture=picture,
            overwrite=overwrite,
            progress=progress,
        )
    report({"output": str(output)} | figures, as_json)
