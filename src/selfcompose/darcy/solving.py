"""`solve`: Darcy flow on the unit square or cube, to a tolerance."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.checks import require_everywhere
from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.core.tensors import to_tensor
from selfcompose.darcy.iteration import solve_plainly
from selfcompose.io.files import PathLike
from selfcompose.io.maps import COEFFICIENT_KEYS, SOURCE_KEYS, Maps, open_maps
from selfcompose.io.reading import Data
from selfcompose.io.writing import open_writer

TOLERANCES = (1e-12, 0.5)
_BATCH_POINTS = 2**17
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Solved:
    solution: Tensor
    """In double precision, shaped like the coefficient."""
    depth: int
    residual: float
    """The greatest, relative to the source."""


def solve(
    coefficient: Any,
    source: Any = 1.0,
    *,
    tolerance: float = 1e-6,
    mean: str = "arithmetic",
    dims: int | None = None,
) -> Solved:
    """Solve -div(a grad u) = f for one map or a stack, differentiably in both arguments."""
    device = coefficient.device if isinstance(coefficient, Tensor) else _CPU
    a, f = [to_tensor(array, device) for array in [coefficient, source]]
    maps = open_maps({"coefficient": a}, (), None, dims)
    if f.ndim:
        open_maps({"source": f}, (), None, len(maps.grid)).require_match(maps)
    require_everywhere("the coefficient", a.detach(), "positive and finite")
    require_everywhere("the source", f.detach(), "finite")
    stack = a.reshape(-1, 1, *maps.grid)
    loads = (f.reshape(-1, 1, *maps.grid) if f.ndim else f).expand_as(stack)
    parts = [_solve(stack[rows], loads[rows], tolerance, mean) for rows in _batches(maps)]
    solution = torch.cat([part.solution for part in parts]).view(a.shape)
    return Solved(solution, max(p.depth for p in parts), max(p.residual for p in parts))


def solve_files(
    coefficient: Data,
    output: PathLike,
    source: Data | None = None,
    *,
    tolerance: float = 1e-6,
    mean: str = "arithmetic",
    dims: int | None = None,
    key: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Stream the solutions to `output`, under the key `sol`."""
    maps = open_maps(coefficient, COEFFICIENT_KEYS, key, dims)
    sources = None if source is None else open_maps(source, SOURCE_KEYS, None, len(maps.grid))
    if sources is not None:
        sources.require_match(maps)

    def read(stack: Maps, rows: slice, rule: Any) -> Tensor:
        fields = [
            to_tensor(array, _CPU) for array in [stack.read(row) for row in range(len(maps))[rows]]
        ]
        for row, values in enumerate(fields, rows.start):
            require_everywhere(stack.name(row), values, rule)
        return torch.stack(fields)[:, None]

    depth, residual = 0, 0.0
    with open_writer(output, "sol", overwrite) as writer:
        store = writer.create("sol", (*maps.lead, *maps.grid), np.float64)
        for rows in _batches(maps):
            a = read(maps, rows, "positive and finite")
            f = torch.ones_like(a) if sources is None else read(sources, rows, "finite")
            part = _solve(a, f, tolerance, mean)
            values = part.solution[:, 0].numpy()
            store[... if maps.single else rows] = values[0] if maps.single else values
            depth, residual = max(depth, part.depth), max(residual, part.residual)
            progress(rows.stop / len(maps), "")
    return {"samples": len(maps), "depth": depth, "residual": residual}


def _batches(maps: Maps) -> list[slice]:
    size = max(torch.get_num_threads(), _BATCH_POINTS // prod(maps.grid))
    return [slice(start, min(start + size, len(maps))) for start in range(0, len(maps), size)]


def _solve(coefficient: Tensor, source: Tensor, tolerance: float, mean: str) -> Solved:
    if not TOLERANCES[0] <= tolerance <= TOLERANCES[1]:
        raise InputError(f"the tolerance must lie between {TOLERANCES[0]} and {TOLERANCES[1]}")
    if mean.lower() not in ("arithmetic", "harmonic"):
        raise InputError(f"the mean is arithmetic or harmonic, not '{mean}'")
    solution, state = solve_plainly(coefficient, source, tolerance, mean.lower() == "harmonic")
    first, last = state.residuals
    return Solved(solution, len(state.changes), float(np.max(last / np.where(first > 0, first, 1))))
