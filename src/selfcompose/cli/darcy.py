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
        Path, Argument(help="A map of values at the nodes, or a stack of them.")
    ],
    output: Output,
    source: Annotated[Path | None, Option(help="A map or a stack; 1 by default.")] = None,
    tolerance: Annotated[float, Option(help="On the relative error.")] = 1e-6,
    mean: Annotated[str, Option(help="Of an edge's nodes: arithmetic or harmonic.")] = "arithmetic",
    dims: Dims = None,
    key: Key = None,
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
            overwrite=overwrite,
            progress=progress,
        )
    report({"output": str(output)} | figures, as_json)
