"""`solve`: Darcy flow on the unit square or cube, for arrays and for files."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from selfcompose.core.checks import Rule, require_everywhere
from selfcompose.core.errors import InputError, keyword
from selfcompose.core.progress import Progress, silent
from selfcompose.core.tensors import Field, to_tensor
from selfcompose.darcy.plain import Batch, PlainMedia
from selfcompose.io.files import PathLike, require_new
from selfcompose.io.maps import COEFFICIENT_KEYS, SOURCE_KEYS, Maps, open_maps
from selfcompose.io.reading import Data, require_not_an_input
from selfcompose.io.writing import open_writer

_TOLERANCES = (1e-12, 0.5)
"""The tightest that double precision can honour on large grids, and the loosest of any use."""

_BATCH_POINTS = 2**17
"""Small maps are solved together, up to so many nodes, so that they share Python's overhead. A
vector of that size takes 1 MB, and still fits a processor's cache."""

type _Reader = Callable[[slice], Tensor]
"""Gives some maps of a stack, shaped (map, 1, *nodes)."""


@dataclass(frozen=True, repr=False)
class Solved:
    """What `solve` returns. `np.asarray` of it gives the solution.

    Attributes:
        solution: In double precision. It is shaped like the coefficient, or like the source if one
            coefficient was given a stack of sources.
        depth: The number of compositions that the slowest map took.
        residual: The greatest norm of a residual, relative to that of its source.
        dims: The number of axes that were taken to be space.
        assumed: How the arrays were read, in words.
    """

    solution: Tensor
    depth: int
    residual: float
    dims: int
    assumed: str

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.solution.numpy(force=True), dtype, copy=copy)

    def __repr__(self) -> str:
        return f"Solved({self.assumed}; depth {self.depth}, residual {self.residual:.2g})"


def solve(
    coefficient: Field,
    source: Field = 1.0,
    *,
    tolerance: float = 1e-6,
    mean: Literal["arithmetic", "harmonic"] = "arithmetic",
    dims: int | None = None,
    picture: PathLike | None = None,
) -> Solved:
    """Solve -div(a grad u) = f on the unit square or cube, with u = 0 on the boundary.

    The result is differentiable in the coefficient and the source, at the cost of one more solve.
    It uses no learned weights.

    Args:
        coefficient: a, positive and in any unit, at the nodes of a uniform grid that includes the
            boundary. One map is shaped (x, y) or (x, y, z), and a stack of them (map, *nodes).
        source: f, in the unit of a times u: a number, one map, or a stack with one map for each
            coefficient. A single coefficient takes a stack of any length, and is set up only once.
        tolerance: On the relative L2 error against the exact solution of the discrete equations,
            from 1e-12 to 0.5. It also holds inside each region that barriers cut off.
        mean: How an edge's conductance follows from the coefficient at its two ends. `harmonic`
            suits layers and thin barriers.
        dims: The number of axes of one map, 2 or 3. By default it is 2, so an array of three axes
            is a stack of 2D maps. One whose shape suggests a volume is refused until you say.
        picture: An image file in which to draw the first coefficient, source and solution.

    Returns:
        The solution, the depth and residual that were reached, and how the arrays were read.

    Raises:
        InputError: If the shapes do not match, or a value is not allowed.
        ConvergenceError: If the tolerance cannot be reached.

    Example:
        ```python
        import torch

        import selfcompose

        a = (1 + torch.rand(65, 65)).requires_grad_()
        solved = selfcompose.solve(a, source=torch.randn(3, 65, 65))
        print(solved)
        solved.solution.square().sum().backward()
        assert a.grad.shape == (65, 65)
        ```
    """
    a = to_tensor(coefficient, coefficient.device if isinstance(coefficient, Tensor) else "cpu")
    f = to_tensor(source, a.device)
    maps = open_maps({"coefficient": a}, (), None, dims)
    sources = open_maps({"source": f}, (), None, len(maps.grid)) if f.ndim else None
    require_everywhere("the coefficient", a.detach(), "positive and finite")
    require_everywhere("the source", f.detach(), "finite")
    # The maps only describe the shapes. The values come from the tensors, to keep their gradients.
    a_stack = a.reshape(-1, 1, *maps.grid)
    f_stack = f.reshape(-1, 1, *maps.grid) if f.ndim else f.expand(1, 1, *maps.grid)
    job = _Job(maps, sources, a_stack.__getitem__, f_stack.__getitem__)
    batches = [batch for _, batch in job.run(tolerance, mean, picture)]
    solution = torch.cat([batch.solution for batch in batches])
    return Solved(
        solution.view(a.shape if job.count == len(maps) and a.ndim >= f.ndim else f.shape),
        max(batch.depth for batch in batches),
        max(batch.residual for batch in batches),
        len(maps.grid),
        job.describe(),
    )


def solve_files(
    coefficient: Data,
    output: PathLike,
    source: Data | None = None,
    *,
    tolerance: float = 1e-6,
    mean: str = "arithmetic",
    dims: int | None = None,
    key: str | None = None,
    picture: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """`solve` for the command line. Maps are read and written in batches, so any number fits.

    The output holds the solutions under `sol`, and notes `dims` and `separate_maps`.

    Returns:
        The figures to report.
    """
    for path in (output, picture):
        require_not_an_input(path, coefficient, source)
    if picture is not None:
        require_new(Path(picture), overwrite)
    maps = open_maps(coefficient, COEFFICIENT_KEYS, key, dims)
    sources = None if source is None else open_maps(source, SOURCE_KEYS, None, len(maps.grid))
    job = _Job(
        maps,
        sources,
        partial(_read, maps, "positive and finite"),
        partial(_read, sources, "finite") if sources else lambda _: torch.ones(1, 1, *maps.grid),
    )
    is_stack = not maps.single or (sources is not None and not sources.single)
    depth, residual = 0, 0.0
    with open_writer(output, "sol", overwrite) as writer:
        store = writer.create("sol", (job.count, *maps.grid) if is_stack else maps.grid, np.float64)
        writer.note("dims", len(maps.grid))
        writer.note("separate_maps", len(maps))
        for rows, batch in job.run(tolerance, mean, picture):
            values = batch.solution[:, 0].numpy()
            store[rows if is_stack else ...] = values if is_stack else values[0]
            depth, residual = max(depth, batch.depth), max(residual, batch.residual)
            progress(rows.stop / job.count, "")
    return {
        "assumed": job.describe(),
        "dims": len(maps.grid),
        "samples": job.count,
        "depth": depth,
        "residual": residual,
    }


def _read(maps: Maps, rule: Rule, rows: slice) -> Tensor:
    """Some maps of a file. One that breaks the rule is refused by its name."""
    fields = []
    for row in range(len(maps))[rows]:
        fields.append(to_tensor(maps.read(row)))
        require_everywhere(maps.name(row), fields[-1], rule)
    return torch.stack(fields)[:, None]


@dataclass(frozen=True)
class _Job:
    """Coefficients and sources to pair up. A lone one of either serves all of the other."""

    maps: Maps
    sources: Maps | None
    """None for a constant."""
    read_coefficients: _Reader
    read_sources: _Reader

    def __post_init__(self) -> None:
        maps, sources = self.maps, self.sources
        if sources is None:
            return
        counts_match = len(maps) == len(sources) or 1 in (len(maps), len(sources))
        if sources.grid != maps.grid or not counts_match:
            allowed = "a stack of them" if len(maps) == 1 else f"one for each in {maps.array}"
            raise InputError(
                f"{sources.array} has shape {(*sources.lead, *sources.grid)}, but must be one map "
                f"of {maps.grid}, or {allowed} along its first axis"
            )

    @property
    def source_count(self) -> int:
        return 1 if self.sources is None else len(self.sources)

    @property
    def count(self) -> int:
        """The number of solutions."""
        return max(len(self.maps), self.source_count)

    def describe(self) -> str:
        """How the arrays were read. A stack could also have meant a volume, or one map an axis."""
        maps, dims = len(self.maps), len(self.maps.grid)
        nodes = " x ".join(map(str, self.maps.grid)) + " nodes"
        if maps == 1:
            sources = f", with {self.count} separate sources" if self.count > 1 else ""
            return f"one {dims}D map of {nodes}{sources}"
        text = f"a stack of {maps} separate {dims}D maps of {nodes}"
        if maps == dims:
            text += ", not one coefficient for each axis"
        if dims == 2 and maps > 2:
            text += f", not one volume (for that, pass {keyword('dims', 3)})"
        return text

    def run(
        self, tolerance: float, mean: str, picture: PathLike | None
    ) -> Iterator[tuple[slice, Batch]]:
        """Yield the solutions batch by batch, each with its rows in the whole stack."""
        if not _TOLERANCES[0] <= tolerance <= _TOLERANCES[1]:
            raise InputError(
                f"{keyword('tolerance')} must lie between {_TOLERANCES[0]} and {_TOLERANCES[1]}"
            )
        if mean.lower() not in ("arithmetic", "harmonic"):
            raise InputError(f"{keyword('mean')} is arithmetic or harmonic, not '{mean}'")
        size = max(torch.get_num_threads(), _BATCH_POINTS // prod(self.maps.grid))
        for start in range(0, self.count, size):
            rows = slice(start, min(start + size, self.count))
            if start == 0 or len(self.maps) > 1:
                a = self.read_coefficients(rows)
                media = PlainMedia.set_up(a, harmonic=mean.lower() == "harmonic")
            if start == 0 or self.source_count > 1:
                f = self.read_sources(rows)
            batch = media.solve(f.expand(rows.stop - start, *f.shape[1:]), tolerance)
            if start == 0 and picture is not None:
                # Imported here because matplotlib is slow to load.
                from selfcompose.darcy.pictures import draw_solution

                draw_solution(Path(picture), a[0, 0], f[0, 0], batch.solution[0, 0])
            yield rows, batch
