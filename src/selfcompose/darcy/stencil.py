"""The context of a Darcy solve: discrete operators, and the multigrid cycles that invert them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from selfcompose.core.compiled import kernel
from selfcompose.core.threads import in_parallel
from selfcompose.darcy.contrast import Contrast, contrast_of
from selfcompose.darcy.edges import edge_families
from selfcompose.darcy.layout import Flat, Shape, at, free_nodes, stored_shape, strides_of
from selfcompose.darcy.multigrid import Multigrid

if TYPE_CHECKING:
    from selfcompose.darcy.aggregation import Aggregation

_SINGLE_PRECISION_CONTRAST = 1e5
"""Below this ratio of conductances, the geometric cycle runs in single precision. Of that format's
seven digits, the weakest edge at a node then keeps two, which is enough for a preconditioner."""

_BLOCK = 1024
"""Nodes that `_outflow` treats at a time. Their 8 kB of results stay in the first-level cache."""


@dataclass(frozen=True, eq=False, repr=False)
class Stencil:
    """A batch of conservative operators on one grid, whose boundary nodes are fixed at zero.

    An operator gives the net flow out of each node, the sum of `c * (u - u_neighbour)` over its
    edges. Vectors are the rows of a matrix, on the CPU, in double precision and in the layout of
    `layout.py`. Each operator may have several rows, which then lie next to each other.

    Solving never changes a stencil, so one serves any number of sources and threads.
    """

    conductances: Tensor
    """As they were given, shaped (operator, family, *nodes). Gradients flow to them."""
    families: list[Shape]
    flat: Flat
    """The conductances again, shaped (operator, family, node)."""
    multigrids: tuple[Multigrid, ...]
    contrast: Contrast
    """The worst of all the operators."""

    @classmethod
    def set_up(cls, conductances: Tensor) -> Stencil:
        """Build the geometric cycles. `edges.py` describes the conductances."""
        nodes = tuple(conductances.shape[2:])
        families = edge_families(len(nodes), diagonals=conductances.shape[1] > len(nodes))
        flat = _flatten(conductances).numpy()
        built = in_parallel(partial(_multigrid, nodes, families), list(flat))
        multigrids, contrasts = zip(*built, strict=True)
        least, ratios, jumps = zip(*contrasts, strict=True)
        worst = Contrast(min(least), max(ratios), max(jumps))
        return cls(conductances, families, flat, multigrids, worst)

    @property
    def nodes(self) -> Shape:
        """The grid's shape."""
        return tuple(self.conductances.shape[2:])

    def to_rows(self, fields: Tensor) -> Tensor:
        """From fields shaped (sample, 1, *nodes) to vectors, which are zero at fixed nodes."""
        return _flatten(fields)[:, 0] * torch.from_numpy(free_nodes(self.nodes))

    def to_fields(self, rows: Tensor) -> Tensor:
        """A view of vectors as fields, shaped (sample, 1, *nodes)."""
        return rows.view(-1, 1, *stored_shape(self.nodes))[:, :, *map(slice, self.nodes)]

    def apply(self, rows: Tensor) -> Tensor:
        """Each vector's image under its operator."""
        offsets, free = self._offsets, free_nodes(self.nodes)

        def fill(operator: int, _: int, vector: Flat, out: Flat) -> None:
            _outflow(self.flat[operator], offsets, free, vector, out)

        return self._for_each_row(rows, fill)

    def geometric_cycle(self, rows: Tensor, norms: Flat) -> Tensor:
        """Approximate solutions by the fast cycle, for right-hand sides with these norms."""

        def fill(operator: int, row: int, vector: Flat, out: Flat) -> None:
            self.multigrids[operator].cycle(vector, norms[row], out)

        return self._for_each_row(rows, fill)

    def algebraic_cycle(self, rows: Tensor) -> Tensor:
        """Approximate solutions by the cycle that copes with any channel or barrier."""
        aggregations, free = self._aggregations, free_nodes(self.nodes)
        result, rows_each = torch.zeros_like(rows), len(rows) // len(self.flat)
        for row, (vector, out) in enumerate(zip(rows.numpy(), result.numpy(), strict=True)):
            out[free] = aggregations[row // rows_each].cycle(vector[free])
        return result

    def _for_each_row(self, rows: Tensor, fill: Callable[[int, int, Flat, Flat], None]) -> Tensor:
        """Call `fill(operator, row, vector, out)` for each row, sharing the rows among cores."""
        result, rows_each = torch.empty_like(rows), len(rows) // len(self.flat)
        vectors, outs = rows.numpy(), result.numpy()
        in_parallel(lambda n: fill(n // rows_each, n, vectors[n], outs[n]), range(len(rows)))
        return result

    @cached_property
    def _offsets(self) -> Flat:
        """For each family, the distance in a vector between an edge's two nodes."""
        return np.array(self.families) @ strides_of(self.nodes)

    @cached_property
    def _aggregations(self) -> list[Aggregation]:
        """Few media need these, so they are built on first use, from the conductances alone."""
        # Imported here because SciPy's sparse solvers are slow to load.
        from selfcompose.darcy.aggregation import Aggregation

        free = free_nodes(self.nodes)
        return [Aggregation.of_grid(edges, self._offsets, free) for edges in self.flat]


def _flatten(fields: Tensor) -> Tensor:
    """From (sample, channel, *nodes) to (sample, channel, node)."""
    nodes = tuple(fields.shape[2:])
    extra = np.subtract(stored_shape(nodes), nodes)
    padding = [side for count in extra[::-1].tolist() for side in (0, count)]
    return functional.pad(fields.detach().to("cpu", torch.float64), padding).flatten(2)


def _multigrid(nodes: Shape, families: list[Shape], edges: Flat) -> tuple[Multigrid, Contrast]:
    """The geometric cycle of one operator, and the contrast of its conductances."""
    edges = _along_axes(nodes, families, edges)
    contrast = contrast_of(edges, np.array(strides_of(nodes)), free_nodes(nodes))
    greatest = edges.max()
    is_mild = greatest < _SINGLE_PRECISION_CONTRAST * contrast.least
    return Multigrid(edges, nodes, greatest, np.float32 if is_mild else np.float64), contrast


def _along_axes(nodes: Shape, families: list[Shape], edges: Flat) -> Flat:
    """A similar operator without diagonal edges, which the geometric cycle does not take.

    A diagonal edge crosses a cell. Half of its conductance goes to each of the cell's four sides.
    """
    dims, strides = len(nodes), strides_of(nodes)
    if len(families) == dims:
        return edges
    lumped = edges[:dims].copy()
    for step, diagonals in zip(families[dims:], edges[dims:], strict=True):
        first, second = np.flatnonzero(step)
        # The step is +1 along the first axis, and +1 or -1 along the second.
        sideways = step[second] * strides[second]
        corner = min(sideways, 0)
        for axis, shifts in ((first, (0, sideways)), (second, (corner, corner + strides[first]))):
            lumped[axis] += sum(np.roll(diagonals, shift) for shift in shifts) / 2
    return lumped


@kernel
def _outflow(edges: Flat, offsets: Flat, free: Flat, u: Flat, out: Flat) -> None:
    """The net flow out of each node, family by family, in loops that can be vectorised."""
    reach = 0
    for offset in offsets:
        reach = max(reach, offset)
    for p in range(reach):
        out[p] = out[-1 - p] = 0
    for start in range(reach, len(u) - reach, _BLOCK):
        stop = min(start + _BLOCK, len(u) - reach)
        for family in range(len(offsets)):
            offset = offsets[family]
            for p in range(start, stop):
                here, behind, ahead = at(p), at(p - offset), at(p + offset)
                flow = edges[family, here] * (u[here] - u[ahead])
                flow += edges[family, behind] * (u[here] - u[behind])
                out[here] = free[here] * flow + (out[here] if family else 0)
