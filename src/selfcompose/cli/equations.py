"""Commands on equations that users write themselves."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import selfcompose
from selfcompose.cli.console import AsJson, Device, Output, Overwrite, given, progress_bar, report

Equation = Annotated[str, Argument(help="The residual, as file.py:function. The file is run.")]
Data = Annotated[list[Path] | None, Argument(help="Files that hold the function's inputs.")]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="KEY",
        help="A key or a number for each argument after u, in order; by default their own names.",
    ),
]
Guess = Annotated[str | None, Option(help="Where to start: a key or a number; 0 by default.")]


def learn_solver(
    equation: Equation,
    output: Annotated[Path, Option("--output", "-o", help="The run's folder.")],
    shape: Annotated[str, Option(help="Of one solution, like 127,127.")],
    data: Data = None,
    inputs: Inputs = None,
    minutes: Annotated[float | None, Option(help="The whole budget; 2 by default.")] = None,
    epochs: Annotated[int | None, Option(help="The whole budget, in hundreds of steps.")] = None,
    clock: Annotated[str | None, Option(help="wall (default) or processor.")] = None,
    guess: Guess = None,
    channel_axis: Annotated[str | None, Option(help="first, last or none.")] = None,
    depths: Annotated[str | None, Option(help="The stages; 2-6 by default.")] = None,
    width: Annotated[int | None, Option(help="Hidden channels; 32 by default.")] = None,
    sweeps: Annotated[int | None, Option(help="Smoothing steps; 4 by default.")] = None,
    learning_rate: Annotated[float | None, Option(help="5e-3 by default.")] = None,
    seed: Annotated[int | None, Option(help="0 by default.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run.")] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Train a solver for your own equation. It needs no solutions."""
    options = given(locals())
    from selfcompose.equations import files
    from selfcompose.equations.naming import equation_from

    function, paths = equation_from(equation), options.pop("data", [])
    options |= {
        "equation": function,
        "inputs": files.read_inputs(paths, inputs or files.required_inputs(function)),
        "shape": files.parse_shape(shape),
        "guess": files.read_guess(paths, guess),
    }
    with progress_bar("training") as progress:
        solver = selfcompose.learn_solver(**options, progress=progress)
    assert solver.record is not None
    figures = {"steps": solver.record.now.step, "depth": solver.record.findings.get("depth")}
    report({"output": str(output), "solver": repr(solver)} | figures, as_json)


def solve_equation(
    equation: Equation,
    model: Annotated[Path, Argument(help="A run of learn-solver, or its checkpoint.")],
    output: Output,
    data: Data = None,
    inputs: Inputs = None,
    tolerance: Annotated[float, Option(help="On the residual, relative to that at 0.")] = 1e-6,
    guess: Guess = None,
    shape: Annotated[str | None, Option(help="Of one solution, if no input shows it.")] = None,
    max_depth: Annotated[int, Option(help="The most compositions to try.")] = 1000,
    overwrite: Overwrite = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Solve your own equation to a tolerance, with a solver from learn-solver."""
    from selfcompose.equations.files import solve_files

    solver = selfcompose.load(model, equation=equation, device=device)
    with progress_bar("solving") as progress:
        figures = solve_files(
            solver,
            data or [],
            output,
            inputs=inputs,
            tolerance=tolerance,
            guess=guess,
            shape=shape,
            max_depth=max_depth,
            overwrite=overwrite,
            progress=progress,
        )
    report({"output": str(output)} | figures, as_json)
