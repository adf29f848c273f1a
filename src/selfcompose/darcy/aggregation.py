"""An algebraic multigrid cycle, for thin channels and barriers that coarser grids cannot hold.

Nodes are merged only along edges that are strong for them, so a coarse node follows a channel
wherever it winds. It costs more than the grid's own cycle, but not more as the contrast grows.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

from selfcompose.core import krylov
from selfcompose.core.compiled import kernel
from selfcompose.darcy.multigrid import Flat, at

_DIRECT_NODES = 3000
_LEAST_STRENGTH = 0.1
_LEAST_SHRINKING = 0.6


class Aggregation:
    def __init__(self, edges: Any, ground: Flat) -> None:
        """`edges` is the symmetric matrix of conductances; `ground` joins nodes to the wall."""
        self.edges, self.diagonal = edges, edges @ np.ones(len(ground)) + ground
        self.inverse = 1 / self.diagonal
        self.groups, weights = np.arange(len(ground)), self.diagonal
        for _ in range(2):
            pairs = _pair(edges.indptr, edges.indices, edges.data, weights)
            merge = sparse.csr_array((np.ones(len(pairs)), pairs, np.arange(len(pairs) + 1)))
            edges = (merge.T @ edges @ merge).tocsr()
            edges = edges - sparse.diags_array(edges.diagonal())
            self.groups, weights, ground = pairs[self.groups], weights @ merge, ground @ merge
        self.below = None
        if len(self.groups) > _DIRECT_NODES and len(ground) < _LEAST_SHRINKING * len(self.groups):
            self.below = Aggregation(edges, ground)
        else:
            self.factors = splu((sparse.diags_array(self.diagonal) - self.edges).tocsc())

    @classmethod
    def of_grid(cls, conductances: Flat, offsets: Flat, free: Flat) -> Aggregation:
        """On the free nodes of the multigrid's flat layout."""
        upper = sparse.diags_array(
            [c[:-s] for c, s in zip(conductances, offsets, strict=True)], offsets=offsets
        )
        rows = (upper + upper.T).tocsr()[free]
        return cls(rows[:, free], rows @ ~free)

    def cycle(self, load: Flat) -> Flat:
        if self.below is None:
            return self.factors.solve(load)
        matrix = (self.edges.indptr, self.edges.indices, self.edges.data, self.inverse)
        u = np.zeros_like(load)
        _sweep(*matrix, load, u, 0, len(u), 1)
        u += self.below._two_steps(np.bincount(self.groups, load - self._apply(u)))[self.groups]
        _sweep(*matrix, load, u, len(u) - 1, -1, -1)
        return u

    def _apply(self, u: Flat) -> Flat:
        return self.diagonal * u - self.edges @ u

    def _two_steps(self, load: Flat) -> Flat:
        """Constant groups are too stiff; Krylov steps on each level make up for it."""
        if self.below is None:
            return self.cycle(load)
        iterate = krylov.start(torch.from_numpy(load[None]))
        for _ in range(2):
            step = self.cycle(iterate.residual[0].numpy())
            pair = (torch.from_numpy(vector[None]) for vector in (step, self._apply(step)))
            iterate = krylov.improve(iterate, *pair, memory=1, positive_definite=True)
        return iterate.solution[0].numpy()


@kernel
def _pair(starts: Any, ends: Any, values: Any, weights: Any) -> Any:
    """Each node's group: with its strongest free neighbour, else with one that it clings to."""
    groups, count = np.full(len(weights), -1), 0
    for i in range(len(weights)):
        if groups[i] >= 0:
            continue
        partner, host, best, tightest = -1, -1, _LEAST_STRENGTH, 2 * _LEAST_STRENGTH
        for edge in range(starts[i], starts[i + 1]):
            j, own = ends[edge], values[edge] / weights[i]
            if groups[j] < 0 and own + values[edge] / weights[j] > best:
                partner, best = j, 1.01 * (own + values[edge] / weights[j])
            if groups[j] >= 0 and own > tightest:
                host, tightest = j, own
        if partner < 0 and host >= 0:
            groups[i] = groups[host]
        else:
            groups[i] = groups[i if partner < 0 else partner] = count
            count += 1
    return groups


@kernel
def _sweep(
    starts: Any,
    ends: Any,
    values: Any,
    inverse: Any,
    load: Any,
    u: Any,
    first: int,
    stop: int,
    step: int,
) -> None:
    for node in range(first, stop, step):
        i = at(node)
        total = load[i]
        for edge in range(at(starts[i]), at(starts[at(node + 1)])):
            total += values[edge] * u[at(ends[edge])]
        u[i] = total * inverse[i]
