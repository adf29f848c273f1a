"""`solve`: Darcy flow on nodes or on cells, for arrays and for files."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Quantity
from selfcompose.core.threads import in_parallel
from selfcompose.darcy.answer import PullBack
from selfcompose.darcy.boundary import Boundary
from selfcompose.darcy.cell_job import CellJob
from selfcompose.darcy.jobs import Job, Sources, answers
from selfcompose.darcy.node_job import NodeJob
from selfcompose.darcy.solved import Solved
from selfcompose.io.arrays import Values
from selfcompose.io.files import PathLike, require_new
from selfcompose.io.formats import as_numpy
from selfcompose.io.maps import COEFFICIENT_KEYS, open_maps
from selfcompose.io.reading import require_not_an_input
from selfcompose.io.writing import Writer, open_writer

_TOLERANCES = (1e-12, 0.5)
"""The tightest that double precision can honour on large grids, and the loosest of any use."""


def solve(
    coefficient: ArrayLike | PathLike,
    source: ArrayLike | PathLike | None = None,
    tolerance: float = 1e-6,
    mean: Literal["arithmetic", "harmonic"] | None = None,
    dims: int | None = None,
    *,
    cells: bool = False,
    spacing: Quantity | Sequence[Quantity] | None = None,
    boundary: Boundary | None = None,
    effective: bool = False,
    key: str | Sequence[str] | None = None,
    output: PathLike | None = None,
    picture: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Solved:
    """Solve Darcy's equation, -div(a grad u) = f, in two or three dimensions.

    By default the values lie at the nodes of the unit square or cube, and u = 0 on its boundary.
    With `cells`, they are the averages of cells of any size, and each side has its own condition.

    If the coefficient or the source is a tensor that requires gradients, all results are
    differentiable in it, at the cost of one more solve. No learned weights are used.

    Args:
        coefficient: a, in any unit, as an array, a tensor or a file. One map is shaped (x, y) or
            (x, y, z). On nodes it is positive, and may be a stack (map, *nodes). On cells, 0 marks
            an inactive cell, and the shape (axis, *cells) gives a permeability for each axis.
        source: f, the inflow per volume: a number, one map, a stack of them, or a file. A stack has
            one map for each coefficient. A single coefficient takes a stack of any length, and is
            set up only once. By default it is 1 on nodes, and 0 on cells.
        tolerance: On the relative L2 error against the exact solution of the discrete equations,
            from 1e-12 to 0.5. It also holds inside each region that barriers cut off. On cells it
            also bounds each cell's imbalance, relative to the greatest flow through a face.
        mean: How an edge's conductance follows from the coefficient at its two ends. On nodes it
            is `arithmetic` by default, and `harmonic` suits layers and thin barriers. On cells it
            is always harmonic.
        dims: The number of axes of one map, 2 or 3. On nodes it is 2 by default, so an array of
            three axes is a stack of 2D maps; one whose shape suggests a volume is refused until
            you say. On cells it follows from the spacing or from the shape.
        cells: Whether the values are those of cells. The next three options need it.
        spacing: A cell's length, or its length along each axis: numbers in metres, or text like
            "6m,3m". By default it is 1.
        boundary: The conditions on the sides, like `{"x-": 1, "x+": 0, "y-": "flux:2"}` or
            `["x-=1", "x+=0"]`. x, y and z are the array's axes in order, and an axis alone names
            both of its sides. A condition is a pressure, "flux:F" for an inflow of F per area,
            "sealed", "periodic", or "periodic:D" for a pressure that drops by D in each period.
            A side that is not named is sealed.
        effective: Whether to find the effective permeability along each axis. The pressures and
            fluxes are then a stack, of those for a drop of 1 along each axis.
        key: The coefficient's key, if its file holds several arrays. On cells, a list names one
            array for each axis.
        output: A file to write the results to, one at a time, so that any number fits. The maps
            are then not kept in memory. A `.npy` file holds the solution alone.
        picture: An image file in which to draw the first solution, on cells with its streamlines.
        overwrite: Whether `output`, and with it `picture`, may replace a file.
        progress: Called with the share that is done, and a short status.

    Returns:
        The results, the depth and residual that were reached, and how the input was read.

    Raises:
        InputError: If the shapes do not match, a value is not allowed, or the sources in a sealed
            region do not add up to zero.
        ConvergenceError: If the tolerance cannot be reached.

    Example:
        ```python
        import numpy as np
        import torch

        import selfcompose

        a = (1 + torch.rand(65, 65)).requires_grad_()
        solved = selfcompose.solve(a, source=torch.randn(3, 65, 65))
        print(solved)
        solved.solution.square().sum().backward()
        assert a.grad.shape == (65, 65)

        layers = np.ones((40, 1)) * np.tile([1.0, 100.0], 10)
        solved = selfcompose.solve(layers, cells=True, spacing="6m,3m", effective=True)
        assert np.allclose(solved.arrays["effective"], [101 / 2, 2 / 1.01])
        ```
    """
    if not _TOLERANCES[0] <= tolerance <= _TOLERANCES[1]:
        raise InputError(
            f"{keyword('tolerance')} must lie between {_TOLERANCES[0]} and {_TOLERANCES[1]}"
        )
    for path in (output, picture):
        require_not_an_input(path, coefficient, source)
    if picture is not None:
        # Imported here because matplotlib is slow to load.
        from selfcompose.darcy.pictures import require_drawable

        require_drawable(Path(picture))
        require_new(Path(picture), overwrite or output is None)
    if effective and output is not None and Path(output).suffix.lower() == ".npy":
        raise InputError(f"{output} could hold only the pressures; write to a .h5 or .npz file")
    a, f = _as_data("coefficient", coefficient), _as_data("source", source)
    keys = [key] if isinstance(key, str) else key or []
    job: Job
    if cells:
        if (mean or "harmonic").lower() != "harmonic":
            raise InputError(
                f"cells take the harmonic mean on each face; leave out {keyword('mean')}"
            )
        job = CellJob(a, keys, f, spacing, boundary, effective, dims)
    else:
        options = {"spacing": spacing, "boundary": boundary, "effective": effective or None}
        if unused := [keyword(name) for name, value in options.items() if value is not None]:
            raise InputError(f"{unused[0]} applies only to cells; pass {keyword('cells', True)}")
        if len(keys) > 1:
            raise InputError(f"one {keyword('key')} for each axis needs {keyword('cells', True)}")
        maps = open_maps(a, COEFFICIENT_KEYS, keys[0] if keys else None, dims)
        job = NodeJob(
            maps, Sources(np.ones(()) if f is None else f, maps.grid), mean or "arithmetic"
        )

    torch = sys.modules.get("torch")
    tensors = [x for x in (coefficient, source) if torch and isinstance(x, torch.Tensor)]
    needs_gradients = torch and torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if needs_gradients and output is not None:
        raise InputError(f"results in a file have no gradients; leave out {keyword('output')}")
    pull_backs: list[PullBack] | None = [] if needs_gradients else None
    with open_writer(output, "sol", overwrite) as writer:
        solved = _run(job, tolerance, writer, output is None, pull_backs, picture, progress)
    if tensors:
        from selfcompose.darcy.autograd import with_gradients

        def backward(gradients: Mapping[str, Values]) -> list[Values]:
            return _gradients(job, pull_backs or [], gradients)

        inputs = [coefficient, source] if needs_gradients else []
        solved._tensors = with_gradients(solved.arrays, inputs, backward, tensors[0].device)
    return solved


def _as_data(name: str, given: Any) -> Any:
    """A file as it is, a number as an array of no axes, and any other array under its name."""
    if isinstance(given, str | os.PathLike | None):
        return given
    values = as_numpy(given)
    return values if name == "source" and not values.ndim else {name: values}


def _run(
    job: Job,
    tolerance: float,
    writer: Writer,
    is_in_memory: bool,
    pull_backs: list[PullBack] | None,
    picture: PathLike | None,
    progress: Progress,
) -> Solved:
    """Solve and store each row. If `pull_backs` is a list, each row's is added to it."""
    stores: dict[str, Any] = {}
    depth, residual, effective = 0, 0.0, []
    for number, (row, answer) in enumerate(answers(job, tolerance)):
        for key, values in answer.arrays.items():
            if key not in stores:
                stores[key] = writer.create(key, (*job.lead, *values.shape), np.float64)
            stores[key][(number, *[0] * len(job.lead[1:])) if job.lead else ...] = values
        if "effective" in answer.arrays:
            effective.append(answer.arrays["effective"])
        if pull_backs is not None:
            pull_backs.append(answer.pull_back)
        if number == 0 and picture is not None:
            from selfcompose.darcy.pictures import draw

            draw(Path(picture), row, answer, job.spacing)
        depth, residual = max(depth, answer.depth), max(residual, answer.residual)
        progress((number + 1) / job.count, "")
    writer.note("dims", len(job.grid))
    writer.note("separate_maps", job.maps)
    if job.spacing:
        writer.put("spacing", np.array(job.spacing))
    arrays = stores if is_in_memory else {"effective": np.array(effective)} if effective else {}
    return Solved(arrays, depth, residual, len(job.grid), job.count, job.describe())


def _gradients(
    job: Job, pull_backs: Sequence[PullBack], gradients: Mapping[str, Values]
) -> list[Values]:
    """In the coefficient and in the source. One that served several rows gets their sum."""
    by_row = {
        key: values.reshape(job.count, *values.shape[len(job.lead) :])
        for key, values in gradients.items()
    }
    found = in_parallel(
        lambda row: pull_backs[row]({key: values[row] for key, values in by_row.items()}),
        range(job.count),
    )
    by_coefficient, by_source = (np.array(each) for each in zip(*found, strict=True))
    if job.sources.array is None:
        by_source = np.array(by_source.sum())
    elif len(job.sources) == 1:
        by_source = by_source.sum(axis=0)
    return [by_coefficient.sum(axis=0) if job.maps == 1 else by_coefficient, by_source]
