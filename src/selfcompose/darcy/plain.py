"""The plain finite-difference problem on the unit square or cube, with zero on the boundary."""

from collections.abc import Mapping

import numpy as np

from selfcompose.darcy.answer import Answer
from selfcompose.darcy.conductances import differences, fill_means, harmonic_gradient, sums_at_ends
from selfcompose.darcy.layout import Flat, as_flat, as_grid, edge_families, interior
from selfcompose.darcy.refinement import Solution
from selfcompose.darcy.scaling import Equations, exponent_of_coefficient, rescale
from selfcompose.darcy.stencil import Stencil
from selfcompose.io.arrays import Values


class PlainMedium:
    """A coefficient, set up once for any number of sources.

    Args:
        coefficient: Positive values at the nodes.
        harmonic: Whether an edge takes the harmonic mean of its ends, and not the arithmetic one.
    """

    def __init__(self, coefficient: Values, harmonic: bool = False) -> None:
        self.nodes, self.harmonic, dims = coefficient.shape, harmonic, coefficient.ndim
        self.spacing = [1 / (count - 1) for count in self.nodes]
        exponent = exponent_of_coefficient(float(coefficient.min()), float(coefficient.max()))
        self.coefficient = rescale(as_flat(coefficient, self.nodes), -exponent)
        edges = np.zeros((dims, len(self.coefficient)))
        fill_means(edges, [self.coefficient] * dims, self.nodes, self.spacing, harmonic)
        stencil = Stencil(edges, self.nodes, edge_families(dims, diagonals=False))
        self.equations = Equations(stencil, exponent)

    def solve(self, source: Values, tolerance: float) -> Answer:
        """For a source at the nodes. Its values on the boundary are not used."""
        pressure, depth, residual = self._solve(source, tolerance)

        def pull_back(gradients: Mapping[str, Values]) -> tuple[Values, Values]:
            adjoint = self._solve(gradients["sol"], tolerance).pressure
            gradient = self._gradient_in_coefficient(pressure, adjoint)
            return as_grid(gradient, self.nodes), as_grid(adjoint, self.nodes)

        return Answer({"sol": as_grid(pressure, self.nodes)}, depth, residual, pull_back)

    def _solve(self, source: Values, tolerance: float) -> Solution:
        load = as_flat(interior(source, len(self.nodes)), self.nodes, margin=1)
        return self.equations.solve(load, tolerance)

    def _gradient_in_coefficient(self, pressure: Flat, adjoint: Flat) -> Flat:
        stencil, gradient = self.equations.stencil, np.zeros_like(pressure)
        by_edge = -differences(stencil, pressure) * differences(stencil, adjoint)
        for axis, (offset, spacing) in enumerate(zip(stencil.offsets, self.spacing, strict=True)):
            if self.harmonic:
                products = by_edge[axis] * stencil.edges[axis] * stencil.edges[axis]
                gradient += harmonic_gradient(products, offset, self.coefficient, spacing)
            else:
                gradient += sums_at_ends(by_edge[axis], offset) / (2 * spacing**2)
        return gradient
