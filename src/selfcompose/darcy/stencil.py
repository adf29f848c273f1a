"""The context of a Darcy solve: a discrete operator, and the multigrid cycles that invert it."""

from collections.abc import Callable
from threading import Lock

import numpy as np

from selfcompose.darcy import flows
from selfcompose.darcy.algebraic import AlgebraicMultigrid
from selfcompose.darcy.contrast import contrast_of
from selfcompose.darcy.layout import Flat, Shape, free_nodes, strides_of
from selfcompose.darcy.multigrid import Multigrid
from selfcompose.darcy.tasks import in_shares

type Cycle = Callable[[Flat, float, Flat], None]
"""Given a right-hand side and its norm, writes an approximate solution to its last argument. That
must be zero at the fixed nodes already."""

_NO_PINS = np.empty(0, int)


class Stencil:
    """A conservative operator on a grid, whose fixed nodes are held at zero.

    The operator gives the net flow out of each node, the sum of `c * (u - u_neighbour)` over its
    edges. Vectors are in double precision, and in the layout of `layout.py`. Solving never changes
    the operator, so it serves any number of sources and threads.

    Args:
        edges: The conductances, shaped (family, node).
        nodes: The grid's shape. The nodes of its boundary are fixed.
        families: Each family's step. Those along the axes come first.
        active: The nodes that have an equation, if the grid has holes or periodic sides. Only the
            algebraic cycle can follow those. By default it is all but the boundary.
        pins: Active nodes to fix, one in each cluster that has no edge to the boundary.
        adapts: See `Multigrid`.
    """

    def __init__(
        self,
        edges: Flat,
        nodes: Shape,
        families: list[Shape],
        active: Flat | None = None,
        pins: Flat = _NO_PINS,
        adapts: bool = True,
    ) -> None:
        self.edges, self.nodes, self.families, self.pins = edges, nodes, families, pins
        self.offsets = np.array(families) @ strides_of(nodes)
        self.is_regular = active is None
        self.free = free_nodes(nodes) if active is None else active
        self._axis_edges = _along_axes(nodes, families, edges) if self.is_regular else edges
        offsets = self.offsets[: len(self._axis_edges)]
        self.contrast = contrast_of(self._axis_edges, offsets, self.free)
        self._adapts = adapts
        if len(pins):
            self.free = self.free.copy()
            self.free[pins] = False
        self._multigrids: dict[bool, Multigrid | AlgebraicMultigrid] = {}
        self._lock = Lock()

    @property
    def may_have_pockets(self) -> bool:
        """Between holes, a narrow throat can cut a region off as a barrier does."""
        return self.contrast.may_have_pockets or not self.is_regular

    def apply(self, u: Flat, out: Flat) -> float:
        """Write the image of `u` to `out`, and return their inner product."""
        return sum(in_shares(flows.outflow, len(u), self.edges, self.offsets, self.free, u, out))

    def add_flows(self, u: Flat, earlier: Flat, keep: bool = True) -> float:
        """The greatest of the flows of `u` plus `earlier`. With `keep`, the sums replace those."""
        return max(in_shares(flows.add_flows, len(u), self.edges, self.offsets, u, earlier, keep))

    def imbalance(self, source: Flat, edge_flows: Flat) -> Flat:
        """The source less the net outflow, at the free nodes and the pins."""
        out = np.empty_like(source)
        in_shares(flows.imbalance, len(source), self.offsets, source, edge_flows, out)
        at_pins = out[self.pins]
        out *= self.free
        out[self.pins] = at_pins
        return out

    def cycle(self, algebraic: bool) -> Cycle:
        """A cycle with its own workspace, for one solve. Its levels are built on first use."""
        with self._lock:
            if algebraic not in self._multigrids:
                self._multigrids[algebraic] = (
                    AlgebraicMultigrid(self.edges, self.offsets, self.free)
                    if algebraic
                    else Multigrid(self._axis_edges, self.nodes, self.contrast, self._adapts)
                )
        multigrid = self._multigrids[algebraic]
        workspace = multigrid.workspace()

        def cycle(load: Flat, norm: float, out: Flat) -> None:
            multigrid.cycle(load, norm, out, workspace)

        def pinned_cycle(load: Flat, norm: float, out: Flat) -> None:
            # Coarse grids cannot hold a pin. But a pin is the same as a sink that takes up the
            # whole load, with the solution then shifted to be zero there.
            load[self.pins] = -load.sum()
            cycle(load, norm, out)
            load[self.pins] = 0
            np.subtract(out, out[self.pins], out=out, where=free_nodes(self.nodes))

        return pinned_cycle if len(self.pins) and not algebraic else cycle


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
