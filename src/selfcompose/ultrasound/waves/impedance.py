"""The paper's equation 47: the map's edge is a boundary, with ∂ₙu - iku = 0 on it.

That condition is a reflecting wall covered by a thin absorbing sheet, of potential 2ik. So the
compact stencil needs no boundary formula of its own, and keeps its accuracy at every angle.
"""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu
from torch import Tensor

from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points
from selfcompose.ultrasound.waves.stencil import CompactStencil, cell_matrices, corner_values

MAX_POINTS = {2: 2**21, 3: 2**17}
_INTERPOLATION_POINTS = 12
_LARGEST_RESIDUAL = 1e-8


class Impedance:
    batch = 16

    def __init__(self, wavenumber: float, potential: Tensor) -> None:
        self.shape, dims = tuple(potential.shape), potential.ndim
        if potential.numel() > MAX_POINTS[dims]:
            raise InputError(
                f"the impedance boundary takes at most {MAX_POINTS[dims]:,} points in {dims}D"
            )
        potential = potential.detach().to("cpu", torch.complex128)
        stencil = CompactStencil(wavenumber, potential)
        walls = reduce(
            np.add.outer, [np.isin(np.arange(n), (0, n - 1)) * 1 for n in self.shape]
        ).ravel()
        values = potential.numpy().ravel()
        sheet = 2j * np.sqrt(wavenumber**2 + values) * walls
        # A sheet's own near field is no part of the wave, so its nodes are off by this factor.
        self.wave_share = 1 / (1 + stencil.self_term * sheet)
        self.volumes = 0.5**walls
        operator, self.mass = (_assemble(w, self.shape) for w in (stencil.operator, stencil.mass))
        self.matrix = (
            operator - self.mass @ sparse.diags(values + sheet * self.wave_share)
        ).tocsc()
        self.factors = splu(
            self.matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.01, options={"SymmetricMode": True}
        )

    def expect(self, sources: int) -> None:
        """One factorisation suits any amount of work."""

    def solve(self, sources: Points) -> Solution:
        fields, residual = self.fields(self._sampler(sources).toarray() / self.volumes)
        return Solution(
            lambda: torch.from_numpy(fields.reshape(-1, *self.shape)),
            lambda points: torch.from_numpy(fields @ self._sampler(points).T),
            "reference",
            1,
            residual,
        )

    def fields(self, densities: NDArray[Any]) -> tuple[NDArray[Any], float]:
        """The fields of rows of source density on the flattened grid, and their residual."""
        loads = self.mass @ (densities * self.wave_share).T
        solutions = self.factors.solve(loads)
        residual = float(np.linalg.norm(self.matrix @ solutions - loads) / np.linalg.norm(loads))
        if not residual < _LARGEST_RESIDUAL:
            raise ConvergenceError(f"the factorisation left a residual of {residual:.3g}")
        return solutions.T * self.wave_share, residual

    def _sampler(self, points: Points) -> Any:
        if (points < -1e-6).any() or (points > np.subtract(self.shape, 1 - 1e-6)).any():
            raise InputError("with the impedance boundary, every element must lie within the map")
        return sparse.vstack(
            [
                reduce(sparse.kron, map(_interpolation, point, self.shape, strict=True))
                for point in points
            ],
            "csr",
        )


def _interpolation(position: float, size: int) -> Any:
    """Lagrange's weights on the nearest points."""
    count = min(_INTERPOLATION_POINTS, size, 2 * int(min(position, size - 1 - position)) + 6)
    nodes = np.arange(count) + np.clip(int(position) + 1 - count // 2, 0, size - count)
    weights = [np.prod([(position - m) / (n - m) for m in nodes if m != n]) for n in nodes]
    return sparse.csr_matrix((weights, ([0] * count, nodes)), (1, size))


def _assemble(weights: list[float], shape: tuple[int, ...]) -> Any:
    cells = cell_matrices(weights, [torch.ones(size - 1, dtype=torch.float64) for size in shape])
    nodes = corner_values(torch.arange(prod(shape)).view(shape))
    ends = (
        index.expand_as(cells).flatten().numpy()
        for index in (nodes[..., None], nodes[..., None, :])
    )
    return sparse.csr_matrix((cells.flatten().numpy(), tuple(ends)))
