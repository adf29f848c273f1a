"""Darcy flow on cells: finite volumes with two-point fluxes (Aziz and Settari, 1979).

Each cell's equation is divided by its volume. So an edge's conductance is the harmonic mean of its
cells' permeabilities over the square of the spacing, and its flow is the flux over the spacing.

The unknown is the pressure less its cluster's level. A small drop beside a high pressure thus
keeps all its digits, and a cluster that touches only one pressure is solved from the start.
"""

from collections.abc import Iterator, Mapping
from threading import Lock

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.core.grids import first_invalid
from selfcompose.darcy.answer import Answer
from selfcompose.darcy.boundary import AXES, Side, Sides
from selfcompose.darcy.clusters import Clusters
from selfcompose.darcy.conductances import harmonic_gradient
from selfcompose.darcy.faces import Faces
from selfcompose.darcy.flows import dissipation
from selfcompose.darcy.iteration import greatest
from selfcompose.darcy.layout import Flat, as_flat, as_grid, free_nodes, strides_of
from selfcompose.darcy.refinement import may_drift
from selfcompose.darcy.scaling import Equations, exponent_of_coefficient, rescale
from selfcompose.darcy.stencil import Stencil
from selfcompose.darcy.tasks import in_shares
from selfcompose.io.arrays import Values


class CellMedium:
    """Permeabilities and the conditions on the sides, set up once for any number of sources.

    Args:
        permeability: Not negative. Shaped (1, *cells), or (axis, *cells) for one along each axis.
        spacing: A cell's length along each axis.
        sides: The conditions.
    """

    def __init__(self, permeability: Values, spacing: tuple[float, ...], sides: Sides) -> None:
        self.faces = faces = Faces(permeability.shape[1:], spacing, sides)
        self.dims, least, most = len(spacing), float(permeability.min()), float(permeability.max())
        if not most:
            raise InputError("the permeability is 0 everywhere, so no cell is active")
        is_whole = least > 0
        if not is_whole:
            least = float(np.where(permeability > 0, permeability, permeability.max()).min())
        self.exponent = exponent_of_coefficient(least, most)
        self.permeability = rescale(as_flat(permeability, faces.nodes, margin=1), -self.exponent)
        self.active = free_nodes(faces.nodes) if is_whole else self.permeability.any(axis=0)
        self.is_regular = is_whole and len(faces.families) == self.dims
        self.edges = faces.conductances([self._permeability(axis) for axis in range(self.dims)])
        self.offsets = np.array(faces.families) @ strides_of(faces.nodes)
        self.clusters = Clusters(self.edges, self.offsets, self.active, is_one=is_whole)
        for axis, end, side in self._sides("pressure"):
            touches = faces.outer_faces(self.edges, axis, end) > 0
            labels = faces.outer_cells(self.clusters.labels, axis, end)[touches]
            self.clusters.hold(labels, side.value)
        self._first_equations: Equations | None = None
        self._lock = Lock()

    def solve(self, source: Values | None, tolerance: float, along: int | None = None) -> Answer:
        """The pressure and the fluxes.

        Args:
            source: Each cell's rate of inflow, over its volume.
            tolerance: On the relative error, and on each cell's imbalance.
            along: If the sides drive the flow by a drop of 1 along this axis and nothing else, the
                answer also holds the effective permeability.
        """
        load, (flows, drop) = self._load(source, tolerance), self._driven_flows()
        equations = self._equations(load, tolerance)
        pressure, depth, residual = equations.solve(load, tolerance, flows, drop)
        levels, labels = self._levels(pressure), self._cells(self.clusters.labels)
        arrays = {"sol": self._cells(self.clusters.centred(pressure)) + levels[labels]}
        arrays |= {f"flux_{AXES[axis]}": self._flux(flows, axis) for axis in range(self.dims)}
        if along is not None:
            # The energy that the flow loses has the square of the solution's error, whereas the
            # flow through a side has that error itself.
            factor = (self.faces.cells[along] * self.faces.spacing[along]) ** 2 / labels.size
            energy = sum(in_shares(dissipation, len(load), self.edges, flows))
            arrays["effective"] = np.ldexp(factor * energy, self.exponent)

        def pull_back(gradients: Mapping[str, Values]) -> tuple[Values, Values]:
            by_pressure = np.where(np.isnan(levels[labels]), 0, gradients.get("sol", 0.0))
            adjoint, adjoint_flows = self._adjoint(equations, by_pressure, gradients, tolerance)
            if "effective" in gradients:
                adjoint_flows -= gradients["effective"] * factor * flows
            return self._gradient_in_permeability(-adjoint_flows * flows), adjoint

        return Answer(arrays, depth, residual, pull_back)

    def _load(self, source: Values | None, tolerance: float) -> Flat:
        """The source at the nodes, with what enters through the sides that have a given flux."""
        faces, load = self.faces, np.zeros(len(self.active))
        if source is not None:
            self._cells(load)[...] = source
            if (
                not self.is_regular
                and not (is_valid := self._cells((load == 0) | self.active)).all()
            ):
                raise InputError(
                    f"the source is not 0 in the inactive cell {first_invalid(is_valid)}, from "
                    "which nothing can flow; set it to 0 wherever the permeability is"
                )
        floats = self.clusters.floating.any()
        sizes = abs(load) if floats else load
        for axis, end, side in self._sides("flux"):
            if side.value and not self._is_open(axis, end).any():
                raise InputError(f"the side {AXES[axis]}{'-+'[end]} has a flux, but no active cell")
            inflow = side.value / faces.spacing[axis] * self._is_open(axis, end)
            faces.outer_cells(load, axis, end)[...] += inflow
            if floats:
                faces.outer_cells(sizes, axis, end)[...] += abs(inflow)
        return self.clusters.balanced(load, sizes, tolerance, faces.nodes) if floats else load

    def _driven_flows(self) -> tuple[Flat, float]:
        """The flows while each cluster is at its level, and the greatest drop that drives them."""
        faces, flows, greatest_drop = self.faces, np.zeros(self.edges.shape), 0.0
        for axis, end, side in self._sides("pressure"):
            conductances = faces.outer_faces(self.edges, axis, end)
            levels = self.clusters.levels[faces.outer_cells(self.clusters.labels, axis, end)]
            drops = np.where(conductances > 0, side.value - levels, 0)
            faces.outer_faces(flows, axis, end)[...] = conductances * (-drops if end else drops)
            greatest_drop = max(greatest_drop, greatest(drops))
        for axis, _, side in self._sides("periodic"):
            faces.seam(flows, axis)[...] = -side.value * faces.seam(self.edges, axis)
            greatest_drop = max(greatest_drop, abs(side.value))
        return flows, greatest_drop

    def _equations(self, load: Flat, tolerance: float) -> Equations:
        """Those of the first source serve the others, unless it matters where the pins are."""
        with self._lock:
            self._first_equations = first = self._first_equations or self._pinned_for(load)
        if len(first.stencil.pins) and may_drift(first.stencil, tolerance):
            is_same = np.array_equal(self.clusters.pins(load), first.stencil.pins)
            return first if is_same else self._pinned_for(load)
        return first

    def _pinned_for(self, load: Flat) -> Equations:
        active, pins = None if self.is_regular else self.active, self.clusters.pins(load)
        stencil = Stencil(self.edges, self.faces.nodes, self.faces.families, active, pins)
        return Equations(stencil, self.exponent)

    def _levels(self, pressure: Flat) -> Flat:
        """What to add to each cluster's pressure.

        A floating cluster in which nothing flows has no pressure to compare with the others', and
        keeps its NaN. If there is nothing to compare with at all, the pressure is zero.
        """
        floating = self.clusters.floating
        if floating.any() and (pressure.any() or any(self._sides("pressure"))):
            floating &= self.clusters.sums(abs(pressure)) > 0
        return np.where(floating, 0, self.clusters.levels)

    def _flux(self, flows: Flat, axis: int) -> Values:
        """The rate of flow along an axis, over the area, on each face across it."""
        flux = rescale(self.faces.from_edges(flows, axis), self.exponent)
        flux *= self.faces.spacing[axis]
        for end, side in enumerate(self.faces.sides[axis]):
            if side.kind == "flux":
                given = -side.value if end else side.value
                np.moveaxis(flux, axis, 0)[-end] = np.where(self._is_open(axis, end), given, 0)
        return flux

    def _adjoint(
        self,
        equations: Equations,
        by_pressure: Values,
        gradients: Mapping[str, Values],
        tolerance: float,
    ) -> tuple[Values, Flat]:
        """The adjoint's pressure and flows. A gradient in a face's flux acts as a pump on it."""
        pumps = np.zeros(self.edges.shape)
        for axis, spacing in enumerate(self.faces.spacing):
            if (by_flux := gradients.get(f"flux_{AXES[axis]}")) is not None:
                self.faces.to_edges(spacing * by_flux.astype(float), axis, pumps)
        pumps *= self.edges > 0
        load = self.clusters.centred(as_flat(by_pressure, self.faces.nodes, margin=1))
        flows = -self.edges * pumps
        adjoint = equations.solve(load, tolerance, flows, greatest(pumps)).pressure
        return self._cells(self.clusters.centred(adjoint)), flows

    def _gradient_in_permeability(self, products: Flat) -> Values:
        """From the gradient in each edge's conductance, times the square of that conductance."""
        gradient = np.zeros_like(self.permeability)
        for family, axis in enumerate(self.faces.axes):
            given = self.offsets[family], self._permeability(axis), self.faces.spacing[axis]
            gradient[axis % len(gradient)] += harmonic_gradient(products[family], *given)
        return self._cells(gradient)

    def _permeability(self, axis: int) -> Flat:
        return self.permeability[axis % len(self.permeability)]

    def _is_open(self, axis: int, end: int) -> Values:
        """For each face of a side, whether its cell lets flow through."""
        return self.faces.outer_cells(self._permeability(axis), axis, end) > 0

    def _cells(self, values: Flat) -> Values:
        return as_grid(values, self.faces.nodes, margin=1)

    def _sides(self, kind: str) -> Iterator[tuple[int, int, Side]]:
        """The axis, the end and the condition of each side of this kind."""
        for axis, ends in enumerate(self.faces.sides):
            yield from ((axis, end, side) for end, side in enumerate(ends) if side.kind == kind)
