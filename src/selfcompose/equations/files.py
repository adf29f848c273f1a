"""Learning and solving with inputs from files, for the command line."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.progress import Progress
from selfcompose.core.tensors import to_tensor
from selfcompose.equations.solver import Solver
from selfcompose.equations.system import Residual
from selfcompose.io.reading import Collection, open_data, require_not_an_input
from selfcompose.io.writing import open_writer, require_writable


def read_inputs(data: Sequence[Path], names: Sequence[str]) -> tuple[Any, ...]:
    """Each of `names` is a key in the files, or a number."""
    collection = open_data(list(data)) if data else None
    return tuple(_read(collection, name) for name in names)


def required_inputs(function: Residual) -> list[str]:
    """The names of the parameters after u that have no default."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty]


def read_guess(data: Sequence[Path], name: str | None) -> Any:
    return None if name is None else read_inputs(data, [name])[0]


def parse_shape(text: str) -> tuple[int, ...]:
    sizes = text.replace("x", ",").split(",")
    if not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"cannot read {keyword('shape', text)}; write it like 127,127")
    return tuple(map(int, sizes))


def solve_files(
    solver: Solver,
    data: Sequence[Path],
    output: Path,
    *,
    inputs: Sequence[str] | None,
    tolerance: float,
    guess: str | None,
    shape: str | None,
    max_depth: int,
    overwrite: bool,
    progress: Progress,
) -> dict[str, Any]:
    """Write the solutions under `sol`, and return the figures to report."""
    require_not_an_input(output, *data)
    require_writable(output, overwrite)
    values = read_inputs(data, inputs or [argument.name for argument in solver.header.arguments])
    # A solve runs where its tensors are.
    start = to_tensor(read_guess(data, guess) if guess else 0.0, solver.device)
    solved = solver.solve(
        *values,
        tolerance=tolerance,
        guess=start,
        shape=None if shape is None else parse_shape(shape),
        max_depth=max_depth,
        progress=progress,
    )
    solution = solved.solution.numpy(force=True)
    with open_writer(output, "sol", overwrite) as writer:
        writer.create("sol", solution.shape, solution.dtype)[...] = solution
    figures = {key: getattr(solved, key) for key in ("depth", "residual", "fell_back")}
    return {"shape": solution.shape} | figures


def _read(collection: Collection | None, name: str) -> Any:
    # Python also reads "j", "inf" and "nan" as numbers, but those would be keys.
    for kind in () if name[:1].isalpha() else (int, float, complex):
        with suppress(ValueError):
            return kind(name)
    if collection is None:
        raise InputError(f"the equation needs `{name}`; give a file that holds it, or a number")
    return collection.get(name).read()
