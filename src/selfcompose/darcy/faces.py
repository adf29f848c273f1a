"""A grid of cells as a grid of nodes and edges, which is what the solver takes.

Each cell is a node. One more layer of fixed nodes surrounds them, and stands for the sides. Each
face is then an edge, and a sealed face is one that conducts nothing. The faces of a periodic axis
join its first cells to its last, and form a family of edges with a long step.
"""

from typing import Any

import numpy as np

from selfcompose.darcy.boundary import Sides
from selfcompose.darcy.conductances import fill_means
from selfcompose.darcy.layout import Flat, Shape, as_grid, edge_families
from selfcompose.io.arrays import Values


class Faces:
    """Where the faces of a grid are stored.

    Attributes:
        nodes: The shape of the grid of nodes.
        families: Those of `layout.py`, and then one for each periodic axis.
        axes: The axis of each family.
    """

    def __init__(self, cells: Shape, spacing: tuple[float, ...], sides: Sides) -> None:
        self.cells, self.spacing, self.sides = cells, spacing, sides
        self.nodes = tuple(count + 2 for count in cells)
        periodic = [axis for axis, (low, _) in enumerate(sides) if low.kind == "periodic"]
        self.axes = [*range(len(cells)), *periodic]
        self.families = edge_families(len(cells), diagonals=False)
        self.families += [tuple(i * (cells[a] - 1) for i in self.families[a]) for a in periodic]

    def along(self, values: Flat, axis: int, nodes: int | slice) -> Values:
        """A view of some nodes along one axis, and of the cells alone along the others."""
        index: list[Any] = [slice(1, -1)] * len(self.nodes)
        index[axis] = nodes
        return as_grid(values, self.nodes)[*index]

    def outer_cells(self, values: Flat, axis: int, end: int) -> Values:
        """A view of the cells that touch an axis's first side (0) or its last (1)."""
        return self.along(values, axis, -2 if end else 1)

    def outer_faces(self, edges: Flat, axis: int, end: int) -> Values:
        """A view of the edges through a side."""
        return self.along(edges[axis], axis, -2 if end else 0)

    def seam(self, edges: Flat, axis: int) -> Values:
        """A view of the edges from a periodic axis's first cells back to its last."""
        return self.outer_cells(edges[self.axes.index(axis, len(self.cells))], axis, 0)

    def conductances(self, permeabilities: list[Flat]) -> Flat:
        """Of each edge, from a permeability for each axis. This overwrites their outer nodes."""
        for axis, (k, ends) in enumerate(zip(permeabilities, self.sides, strict=True)):
            # A pressure holds on the face itself, so what lies beyond it has no resistance.
            for node, side in zip((0, -1), ends, strict=True):
                self.along(k, axis, node)[...] = np.inf if side.kind == "pressure" else 0
        edges = np.zeros((len(self.families), len(permeabilities[0])))
        fill_means(edges, permeabilities, self.nodes, self.spacing, harmonic=True)
        for axis in self.axes[len(self.cells) :]:
            first, last = (self.outer_cells(permeabilities[axis], axis, end) for end in (0, 1))
            with np.errstate(divide="ignore"):
                self.seam(edges, axis)[...] = 2 / (1 / first + 1 / last) / self.spacing[axis] ** 2
        return edges

    def from_edges(self, flows: Flat, axis: int) -> Values:
        """A copy of the flows along an axis, on all its faces. They are one more than its cells."""
        faces = self.along(flows[axis], axis, slice(-1)).copy()
        if self.sides[axis][0].kind == "periodic":
            np.moveaxis(faces, axis, 0)[[0, -1]] = -self.seam(flows, axis)
        return faces

    def to_edges(self, faces: Values, axis: int, out: Flat) -> None:
        """The transpose of `from_edges`."""
        self.along(out[axis], axis, slice(-1))[...] = faces
        if self.sides[axis][0].kind == "periodic":
            self.seam(out, axis)[...] = -faces.take([0, -1], axis).sum(axis)
