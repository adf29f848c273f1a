"""An algebraic multigrid cycle, for thin channels and barriers that coarser grids cannot hold.

The method is double pairwise aggregation with a K-cycle (Notay, 2010), and pairs are judged by
the quality measure of Napov and Notay (2012). Nodes merge only along edges that are strong for
them, so a coarse node follows a channel wherever it winds, and never spans a barrier. The cycle
costs several geometric ones, but its convergence does not depend on the contrast.

Each level is a network of conductances, and not a matrix. A matrix's diagonal is the sum of a
node's conductances, and in that sum the small leak out of a sealed pocket is lost to rounding.
benchmarks/darcy_aggregation.py compares this cycle with those of pyamg.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

from selfcompose.core import krylov
from selfcompose.core.compiled import kernel
from selfcompose.core.errors import ConvergenceError
from selfcompose.darcy.layout import Flat, at

_DIRECT_NODES = 3000
"""A level of at most this size is factorised. It was set by trial, for the least time on the
channels of benchmarks/darcy_solve.py."""

_LEAST_STRENGTH = 0.1
"""Two nodes pair only if their edge's shares of their diagonals add up to more than this. It is
the inverse of Napov and Notay's bound on a pair's quality, for which 10 is a usual choice."""

_HOST_STRENGTH = 0.2
"""A node without a partner joins a neighbour's group, if their edge is over this share of its own
diagonal. It was set by trial on the same channels, and is just under a uniform 2D grid's 1/4."""

_TIE_MARGIN = 1.01
"""A later neighbour must be stronger by this factor to be preferred. Rounding then cannot break
ties, so the pairs in a uniform region line up and the coarse levels stay sparse."""

_MOST_KEPT = 0.6
"""A large level is factorised if aggregation would keep over this share of its nodes. A K-cycle
visits each level twice as often as the one above, so near a half the cost stops falling."""

_FACTOR_ERROR = 1e-3
"""The error that a factorisation may make on a known solution. Any value far below the error of a
cycle, which is some tenths, serves as well."""

type _Edges = tuple[Flat, Flat, Flat]
"""A CSR matrix for the compiled loops: where each row starts, the neighbours, and the values."""


class Aggregation:
    """One level of the cycle, and those below it. It does not change once it is built.

    Args:
        edges: The conductances between the nodes, as a symmetric sparse matrix with no diagonal
            and with sorted indices.
        ground: Each node's conductance to the boundary.
    """

    def __init__(self, edges: sparse.csr_array, ground: Flat) -> None:
        self.edges, self.ground = edges, ground
        self.diagonal = edges @ np.ones(len(ground)) + ground
        self.inverse_diagonal = 1 / self.diagonal
        is_small = len(ground) <= _DIRECT_NODES
        self.solve_exactly = self._factorise() if is_small else None
        if self.solve_exactly:
            return
        self.groups, coarse_edges, coarse_ground = _aggregate(edges, ground, self.diagonal)
        if not is_small and len(coarse_ground) > _MOST_KEPT * len(ground):
            self.solve_exactly = self._factorise()
            if self.solve_exactly:
                return
        if len(coarse_ground) == len(ground):
            raise ConvergenceError("the coefficient's contrast is too high for double precision")
        self.coarser = Aggregation(coarse_edges, coarse_ground)

    @classmethod
    def of_grid(cls, conductances: Flat, offsets: Flat, free: Flat) -> Aggregation:
        """The cycle for the free nodes of a grid, given as `Stencil` holds it."""
        bands = [family[:-offset] for family, offset in zip(conductances, offsets, strict=True)]
        upper = sparse.diags_array(bands, offsets=offsets)
        rows = (upper + upper.T).tocsr()[free]
        return cls(rows[:, free].sorted_indices(), rows @ ~free)

    def cycle(self, load: Flat) -> Flat:
        """An approximate solution."""
        if self.solve_exactly:
            return self.solve_exactly(load)
        level = _arrays(self.edges), self.inverse_diagonal, self.groups
        coarse_load = np.zeros_like(self.coarser.ground)
        u = _smooth_and_restrict(*level, load, coarse_load)
        _correct_and_smooth(*level, load, self.coarser._two_krylov_steps(coarse_load), u)
        return u

    def _apply(self, u: Flat) -> Flat:
        return _outflow(_arrays(self.edges), self.ground, u)

    def _two_krylov_steps(self, load: Flat) -> Flat:
        """A correction that is constant on each group is too small. These steps rescale it."""
        if self.solve_exactly:
            return self.solve_exactly(load)
        iterate = krylov.start(torch.from_numpy(load[None]))
        for _ in range(2):
            step = self.cycle(iterate.residual[0].numpy())
            pair = (torch.from_numpy(vector[None]) for vector in (step, self._apply(step)))
            iterate = krylov.improve(iterate, *pair, memory=1, positive_definite=True)
        return iterate.solution[0].numpy()

    def _factorise(self) -> Callable[[Flat], Flat] | None:
        """A direct solver, or None if rounding has lost the leak of some pocket.

        More aggregation cures that, since it turns the pocket into a single node.
        """
        matrix = (sparse.diags_array(self.diagonal) - self.edges).tocsc()
        try:
            factors = splu(
                matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
            )
        except RuntimeError:  # The rounded matrix is singular.
            return None
        # With the boundary held at 1, the exact solution is 1 everywhere.
        error = abs(factors.solve(self.ground) - 1).max()
        return factors.solve if error < _FACTOR_ERROR else None


def _aggregate(edges: Any, ground: Flat, diagonal: Flat) -> tuple[Flat, Any, Flat]:
    """Pair the nodes, and then the pairs. Returns each node's group, and the groups' network."""
    groups = np.arange(len(ground), dtype=np.int32)
    for _ in range(2):
        pairs = _pair(_arrays(edges), diagonal)
        starts = np.arange(len(pairs) + 1, dtype=np.int32)
        merge = sparse.csr_array((np.ones(len(pairs)), pairs, starts))
        # Renaming the columns is the product with `merge` on the right, at a fraction of its cost.
        renamed = sparse.csr_array((edges.data, pairs[edges.indices], edges.indptr), merge.shape)
        edges = merge.T.tocsr() @ renamed
        edges.sort_indices()
        edges = edges - sparse.diags_array(edges.diagonal(), format="csr")
        # A pair is judged by the sum of its nodes' diagonals, since the smoother works on those.
        groups, diagonal, ground = pairs[groups], diagonal @ merge, ground @ merge
    return groups, edges, ground


def _arrays(edges: sparse.csr_array) -> _Edges:
    return edges.indptr, edges.indices, edges.data


@kernel
def _pair(edges: _Edges, diagonal: Flat) -> Flat:
    """Number the groups. Each node pairs with its strongest neighbour that is still single."""
    starts, neighbours, conductances = edges
    groups, count = np.full(len(diagonal), -1, np.int32), 0
    for i in range(len(diagonal)):
        if groups[i] >= 0:
            continue
        partner, partner_strength = -1, _LEAST_STRENGTH
        host, host_strength = -1, _HOST_STRENGTH
        for edge in range(starts[i], starts[i + 1]):
            j = neighbours[edge]
            own_share = conductances[edge] / diagonal[i]
            strength = own_share + conductances[edge] / diagonal[j]
            if groups[j] < 0 and strength > partner_strength:
                partner, partner_strength = j, _TIE_MARGIN * strength
            if groups[j] >= 0 and own_share > host_strength:
                host, host_strength = j, own_share
        if partner < 0 and host >= 0:
            groups[i] = groups[host]
            continue
        groups[i] = count
        if partner >= 0:
            groups[partner] = count
        count += 1
    return groups


@kernel
def _outflow(edges: _Edges, ground: Flat, u: Flat) -> Flat:
    """The net flow out of each node. Taking differences first keeps a pocket's leak exact."""
    starts, neighbours, conductances = edges
    out = np.empty_like(u)
    for node in range(len(u)):
        total = ground[node] * u[node]
        for edge in range(at(starts[node]), at(starts[at(node + 1)])):
            total += conductances[edge] * (u[node] - u[at(neighbours[edge])])
        out[node] = total
    return out


@kernel
def _smooth_and_restrict(
    edges: _Edges, inverse_diagonal: Flat, groups: Flat, load: Flat, coarse_load: Flat
) -> Flat:
    """A forward Gauss-Seidel sweep from zero. Each group's residual is added to `coarse_load`.

    A node's equation holds once it is relaxed, so its residual is just what flows in from the
    nodes that are relaxed after it. Both parts thus need only the edges to earlier nodes.
    """
    starts, neighbours, conductances = edges
    u = np.empty_like(load)
    for node in range(len(u)):
        first = stop = starts[node]
        total = load[node]
        while stop < starts[at(node + 1)] and neighbours[at(stop)] < node:
            total += conductances[at(stop)] * u[at(neighbours[at(stop)])]
            stop += 1
        u[node] = value = total * inverse_diagonal[node]
        for edge in range(at(first), at(stop)):
            coarse_load[at(groups[at(neighbours[edge])])] += conductances[edge] * value
    return u


@kernel
def _correct_and_smooth(
    edges: _Edges, inverse_diagonal: Flat, groups: Flat, load: Flat, correction: Flat, u: Flat
) -> None:
    """Add each group's correction to `u`, and sweep backward, which makes the cycle symmetric."""
    starts, neighbours, conductances = edges
    for node in range(len(u)):
        u[node] += correction[at(groups[node])]
    for node in range(len(u) - 1, -1, -1):
        total = load[at(node)]
        for edge in range(at(starts[at(node)]), at(starts[at(node + 1)])):
            total += conductances[edge] * u[at(neighbours[edge])]
        u[at(node)] = total * inverse_diagonal[at(node)]
