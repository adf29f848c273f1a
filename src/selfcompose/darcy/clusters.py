"""Clusters: the sets of cells that flow can pass between.

A cluster that touches no side with a pressure *floats*. Its pressure is fixed only up to a
constant, and it has a steady flow only if its sources add up to zero.
"""

import numpy as np

from selfcompose.core.compiled import exact_kernel, kernel
from selfcompose.core.errors import InputError, keyword
from selfcompose.darcy.flows import exact_sum
from selfcompose.darcy.layout import Flat, Shape, at, stored_shape

_BALANCE = 0.1
"""The share of the tolerance by which a floating cluster's sources may miss zero, relative to the
sum of their moduli. At the default tolerance that forgives the rounding of single precision."""


class Clusters:
    """The clusters of a grid, in the layout of `layout.py`.

    Attributes:
        labels: Each node's cluster. The nodes that are not active get one more, the last.
        levels: Of the pressures on the sides that each cluster touches, the one nearest to zero.
            It is NaN for a cluster that floats, and for the last.
    """

    def __init__(self, edges: Flat, offsets: Flat, active: Flat, is_one: bool) -> None:
        if is_one:
            self.labels, count = (~active).view(np.uint8), 1
        else:
            self.labels = np.empty(len(active), np.int32)
            count = _label(edges, offsets, active, self.labels)
        self.levels = np.full(count + 1, np.nan)

    def hold(self, labels: Flat, pressure: float) -> None:
        """Note that these clusters touch a side at this pressure."""
        levels = self.levels[labels]
        self.levels[labels] = np.where(abs(levels) < abs(pressure), levels, pressure)

    @property
    def floating(self) -> Flat:
        """For each label, whether it is that of a floating cluster."""
        return np.append(np.isnan(self.levels[:-1]), False)

    def sums(self, values: Flat) -> Flat:
        """Over each cluster."""
        return _sums(self.labels, values, len(self.levels))

    def pins(self, source: Flat) -> Flat:
        """In each floating cluster, the node of the strongest source.

        What rounding leaves of the sources' sum drains there, and so need not pass a barrier.
        """
        if not self.floating.any():
            return np.empty(0, int)
        return _strongest(self.labels, source, len(self.levels))[self.floating]

    def balanced(self, source: Flat, sizes: Flat, tolerance: float, nodes: Shape) -> Flat:
        """The source without the rounding in the sums of floating clusters. More is refused.

        `sizes` holds the sum of the moduli of what went into each node's source.
        """
        net, gross = self.sums(source) * self.floating, self.sums(sizes)
        shares = np.divide(net, gross, out=np.zeros_like(net), where=gross > 0)
        if abs(shares[worst := abs(shares).argmax()]) > _BALANCE * tolerance:
            node = np.unravel_index(
                abs(source * (self.labels == worst)).argmax(), stored_shape(nodes)
            )
            where = f" in the cluster of cell {tuple(int(i) - 1 for i in node)}" * (len(net) > 2)
            inflow, outflow = (1 + shares[worst]) / 2, (1 - shares[worst]) / 2
            more, less = ("in", "out") if inflow > outflow else ("out", "in")
            excess = abs(shares[worst]) / max(inflow, outflow)
            raise InputError(
                f"the sources and side fluxes do not balance{where}: {100 * excess:.3g} % of what "
                f"flows {more} does not flow {less}, and no side with a pressure can make up for "
                f"it, so there is no steady flow; make them sum to zero, or hold a side that the "
                f"flow can reach at a pressure, as in {keyword('boundary', 'x+=0')}"
            )
        return source - sizes * shares.take(self.labels)

    def centred(self, values: Flat) -> Flat:
        """Less their mean, in each floating cluster."""
        if not self.floating.any():
            return values
        sizes = np.maximum(self.sums(np.ones_like(values)), 1)
        return values - (self.sums(values) * self.floating / sizes).take(self.labels)


@kernel
def _label(edges: Flat, offsets: Flat, active: Flat, labels: Flat) -> int:
    """Union-find. `labels` first holds each node's parent, which is an earlier node or itself."""
    for p in range(len(labels)):
        labels[p] = p
        for family, offset in enumerate(offsets):
            if (
                active[p]
                and p >= offset
                and active[at(p - offset)]
                and edges[family, at(p - offset)]
            ):
                one, other = _root(labels, p), _root(labels, p - offset)
                labels[at(max(one, other))] = min(one, other)
    count = 0
    for p in range(len(labels)):
        if active[p]:
            is_root = labels[p] == p
            labels[p] = count if is_root else labels[at(labels[p])]
            count += is_root
    for p in range(len(labels)):
        labels[p] = labels[p] if active[p] else count
    return count


@kernel
def _root(parents: Flat, p: int) -> int:
    while parents[at(p)] != p:
        # Skipping a generation keeps the paths short.
        parents[at(p)] = parents[at(parents[at(p)])]
        p = parents[at(p)]
    return p


@exact_kernel
def _sums(labels: Flat, values: Flat, count: int) -> Flat:
    sums, errors = np.zeros(count), np.zeros(count)
    for p in range(len(labels)):
        label = at(labels[p])
        sums[label], error = exact_sum(sums[label], values[p])
        errors[label] += error
    return sums + errors


@kernel
def _strongest(labels: Flat, values: Flat, count: int) -> Flat:
    nodes, sizes = np.zeros(count, np.int64), np.full(count, -1.0)
    for p in range(len(labels)):
        if abs(values[p]) > sizes[at(labels[p])]:
            nodes[at(labels[p])], sizes[at(labels[p])] = p, abs(values[p])
    return nodes
