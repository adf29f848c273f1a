"""The paper's equation 47: the map's edge is a boundary, with ∂ₙu - iku = 0 on it.

That condition is a reflecting wall covered by a thin absorbing sheet, of potential 2ik. So the
compact stencil needs no boundary formula of its own, and keeps its accuracy at every angle. The
sparse system is solved directly, by SuperLU.
"""

from collections.abc import Iterator
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.core.limits import IMPEDANCE_POINTS
from selfcompose.core.resampling import lagrange_weights
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points
from selfcompose.ultrasound.waves.stencil import CompactStencil, cell_matrices, corner_values

_BATCH = 16
"""Sources that are solved at once."""
_INTERPOLATION_POINTS = 12
"""On each axis, for an element between grid points. It keeps that error below the stencil's."""
_LARGEST_RESIDUAL = 1e-8
"""A sound LU in double precision leaves far less, so more means that its pivots failed."""
_PIVOT_THRESHOLD = 0.01
"""SuperLU keeps a diagonal pivot down to this share of its column, and with it a sparse order."""


class Impedance:
    """A `Solver` for one medium. `potential` is V = k² - k₀² on the whole map."""

    def __init__(self, wavenumber: float, potential: Tensor) -> None:
        self.shape, dims = tuple(potential.shape), potential.ndim
        if potential.numel() > IMPEDANCE_POINTS[dims]:
            raise InputError(
                f"the impedance boundary takes at most {IMPEDANCE_POINTS[dims]:,} points in {dims}D"
            )
        potential = potential.detach().to("cpu", torch.complex128)
        stencil, values = CompactStencil(wavenumber, potential), potential.numpy().ravel()
        # The number of walls that each node lies on: one on a side, and more in a corner.
        at_ends = [np.isin(np.arange(size), (0, size - 1)).astype(int) for size in self.shape]
        walls = reduce(np.add.outer, at_ends).ravel()
        self.volumes = 0.5**walls
        sheet = 2j * np.sqrt(wavenumber**2 + values) * walls
        # A sheet's own near field is no part of the wave, so its nodes are off by this factor.
        self.wave_share = 1 / (1 + stencil.self_term * sheet)
        operator, self.mass = (_assemble(w, self.shape) for w in (stencil.operator, stencil.mass))
        with_sheet = sparse.diags(values + sheet * self.wave_share)
        self.matrix = (operator - self.mass @ with_sheet).tocsc()
        self.factors = splu(
            self.matrix, "MMD_AT_PLUS_A", _PIVOT_THRESHOLD, options={"SymmetricMode": True}
        )

    def solve(self, sources: Points, receivers: Points | None = None) -> Iterator[Solution]:
        sampler = None if receivers is None else self._sampler(receivers)
        for start in range(0, len(sources), _BATCH):
            # A point source is the transpose of a receiver, which keeps the data reciprocal.
            densities = self._sampler(sources[start : start + _BATCH]).toarray() / self.volumes
            fields, residual = self.fields(densities)
            data = None if sampler is None else torch.from_numpy(fields @ sampler.T)
            field = partial(torch.from_numpy, fields.reshape(-1, *self.shape))
            yield Solution(field, data, "reference", 1, residual)

    def fields(self, densities: NDArray[Any]) -> tuple[NDArray[Any], float]:
        """The fields of rows of source density on the flattened grid, and their residual."""
        loads = self.mass @ (densities * self.wave_share).T
        solutions = self.factors.solve(loads)
        residual = float(np.linalg.norm(self.matrix @ solutions - loads) / np.linalg.norm(loads))
        if not residual < _LARGEST_RESIDUAL:
            raise ConvergenceError(f"the factorisation left a residual of {residual:.3g}")
        return solutions.T * self.wave_share, residual

    def _sampler(self, points: Points) -> Any:
        """The sparse matrix that interpolates a flattened field at `points`."""
        if (points < -1e-6).any() or (points > np.subtract(self.shape, 1 - 1e-6)).any():
            raise InputError("with the impedance boundary, every element must lie within the map")
        rows = [reduce(sparse.kron, map(_axis_sampler, p, self.shape, strict=True)) for p in points]
        return sparse.vstack(rows, "csr")


def _axis_sampler(position: float, size: int) -> Any:
    """A sparse row that interpolates along one axis."""
    # Near a wall the points lie mostly on one side, where a high degree would oscillate.
    to_wall = int(min(position, size - 1 - position))
    count = min(_INTERPOLATION_POINTS, size, 2 * to_wall + _INTERPOLATION_POINTS // 2)
    first = int(np.clip(int(position) + 1 - count // 2, 0, size - count))
    nodes = range(first, first + count)
    return sparse.csr_matrix((lagrange_weights(position, nodes), ([0] * count, nodes)), (1, size))


def _assemble(weights: list[float], shape: tuple[int, ...]) -> Any:
    """The sparse matrix of a stencil with reflecting walls, as the sum of its cells' matrices."""
    cells = cell_matrices(weights, [torch.ones(size - 1, dtype=torch.float64) for size in shape])
    nodes = corner_values(torch.arange(prod(shape)).view(shape))
    rows = nodes[..., :, None].expand_as(cells).flatten().numpy()
    columns = nodes[..., None, :].expand_as(cells).flatten().numpy()
    return sparse.csr_matrix((cells.flatten().numpy(), (rows, columns)))
