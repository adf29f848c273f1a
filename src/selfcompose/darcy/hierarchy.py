"""The levels of the algebraic cycle, stored in the order in which the smoother visits their nodes.

That order goes colour by colour, where no two neighbours have the same colour. The nodes of a
colour do not wait for one another, so they can be relaxed side by side. Nearby nodes are also
sorted by their numbers of edges, so that the processor can predict where each loop over edges ends.
"""

from typing import Any, NamedTuple

import numpy as np

from selfcompose.core.compiled import exact_kernel, kernel
from selfcompose.core.errors import ConvergenceError
from selfcompose.core.threads import in_parallel
from selfcompose.darcy.aggregation import Network, aggregate
from selfcompose.darcy.layout import Flat, at
from selfcompose.darcy.tasks import in_shares

_DIRECT_NODES = 150
"""A level of at most this size is solved by elimination, which then takes some microseconds."""

_SORTED_NODES = 4096
"""Nodes are sorted in blocks of this size, so that neighbours stay near each other in memory."""

_SORTED_DEGREES = 16
"""Nodes with this many edges in one direction are rare, and are not sorted further."""

_MOST_COLOURS = 63
"""The bits of a whole number. Greedy colouring of these networks takes a dozen."""


class Hierarchy(NamedTuple):
    """All levels lie one after another. One more node, which is always zero, follows the last."""

    bounds: Flat
    """Where each level begins, and where the last one ends."""
    starts: Flat
    """Where each node's edges to earlier nodes begin, and those to later ones: (2, node + 1)."""
    neighbours: Flat
    conductances: Flat
    ground: Flat
    inverse_diagonal: Flat
    groups: Flat
    """For each node, its node on the next coarser level."""
    factors: Flat
    """The coarsest level, as `_eliminate` leaves it."""


class Ordering(NamedTuple):
    """Of one level."""

    places: Flat
    """Where each node of the network goes."""
    degrees: Flat
    """At each place, the number of edges to earlier nodes and to later ones: (2, place)."""
    colours: Flat
    """Where each colour begins, and where the last one ends."""


def hierarchy_of(finest: Network) -> tuple[Hierarchy, list[Ordering]]:
    """Aggregate until few nodes are left, and store all levels."""
    # The finest level is most of the ordering, and does not have to wait for the aggregation.
    jobs: list[Any] = [_coarser_levels, _order]
    (networks, groups), finest_order = in_parallel(lambda job: job(finest), jobs)
    orderings = [finest_order, *in_parallel(_order, networks[1:])]
    bounds = np.cumsum([0, *(network.size for network in networks)])
    size = bounds[-1]
    starts = np.zeros((2, size + 1), np.uint32)
    np.concatenate([ordering.degrees for ordering in orderings], axis=1, out=starts[:, 1:])
    np.cumsum(starts.ravel(), out=starts.ravel())
    hierarchy = Hierarchy(
        bounds,
        starts,
        neighbours=np.empty(starts[1, -1], np.uint32),
        conductances=np.empty(starts[1, -1]),
        ground=np.empty(size),
        inverse_diagonal=np.empty(size),
        groups=np.empty(size, np.uint32),
        factors=np.zeros((networks[-1].size,) * 2),
    )
    places = [order.places + np.uint32(bounds[level]) for level, order in enumerate(orderings)]
    for level, network in enumerate(networks):
        in_shares(_store, network.size, network, places[level], hierarchy)
        if level:
            coarse_places = np.append(places[level], np.uint32(size))
            hierarchy.groups[places[level - 1]] = coarse_places.take(groups[level - 1])
    _eliminate(hierarchy)
    return hierarchy, orderings


def _coarser_levels(finest: Network) -> tuple[list[Network], list[Flat]]:
    """The networks of all levels, and for all but the last the groups of its nodes."""
    networks, groups = [finest], []
    while networks[-1].size > _DIRECT_NODES:
        grouped, coarse = aggregate(networks[-1])
        if coarse.size == networks[-1].size:
            raise ConvergenceError("the conductances are beyond the range of double precision")
        groups.append(grouped)
        networks.append(coarse)
    return networks, groups


def _order(network: Network) -> Ordering:
    colours, earlier = np.empty(network.size, np.uint8), np.zeros(network.size, np.uint32)
    counts = _colour(network, colours, earlier)
    bounds = np.cumsum([0, *np.trim_zeros(counts, "b")])
    places, degrees = np.empty(network.size, np.uint32), np.empty((2, network.size), np.uint32)
    later = network.stops - network.starts - earlier
    _sort(colours, earlier, later, bounds.copy(), places, degrees)
    return Ordering(places, degrees, bounds)


@exact_kernel
def _colour(network: Network, colours: Flat, earlier: Flat) -> Flat:
    """Give each node the first colour that no neighbour has, and count those of lower colours."""
    starts, stops, neighbours = network.starts, network.stops, network.neighbours
    counts = np.zeros(_MOST_COLOURS, np.int64)
    for i in range(len(colours)):
        colours[i] = _MOST_COLOURS
    for i in range(len(colours)):
        used, colour = np.int64(0), 0
        for edge in range(at(starts[i]), at(stops[i])):
            used |= 1 << np.int64(colours[neighbours[edge]])
        while colour < _MOST_COLOURS - 1 and used >> colour & 1:
            colour += 1
        colours[i] = colour
        counts[colour] += 1
    for i in range(len(colours)):
        count = 0
        for edge in range(at(starts[i]), at(stops[i])):
            count += colours[neighbours[edge]] < colours[i]
        earlier[i] = count
    return counts


@exact_kernel
def _sort(
    colours: Flat, earlier: Flat, later: Flat, next_place: Flat, places: Flat, degrees: Flat
) -> None:
    """A counting sort of each block by the numbers of edges, and then one of all by colour."""
    keys, in_order = np.empty(_SORTED_NODES, np.int64), np.empty(_SORTED_NODES, np.int64)
    most = _SORTED_DEGREES - 1
    for first in range(0, len(colours), _SORTED_NODES):
        count = min(_SORTED_NODES, len(colours) - first)
        ranks = np.zeros(_SORTED_DEGREES**2 + 1, np.int64)
        for n in range(count):
            i = at(first + n)
            keys[n] = min(earlier[i], most) * _SORTED_DEGREES + min(later[i], most)
            ranks[at(keys[n] + 1)] += 1
        for key in range(1, len(ranks)):
            ranks[key] += ranks[key - 1]
        for n in range(count):
            in_order[at(ranks[at(keys[n])])] = first + n
            ranks[at(keys[n])] += 1
        for n in range(count):
            i = at(in_order[n])
            places[i] = place = at(next_place[colours[i]])
            degrees[0, place], degrees[1, place] = earlier[i], later[i]
            next_place[colours[i]] += 1


@exact_kernel
def _store(first: int, stop: int, network: Network, places: Flat, out: Hierarchy) -> None:
    starts, stops, neighbours, conductances, ground, diagonal = network
    _, new_starts, new_neighbours, new_conductances, new_ground, inverse_diagonal, _, _ = out
    for i in range(at(first), at(stop)):
        place = places[i]
        new_ground[place], inverse_diagonal[place] = ground[i], 1 / diagonal[i]
        earlier, later = np.int64(new_starts[0, place]), np.int64(new_starts[1, place])
        for edge in range(at(starts[i]), at(stops[i])):
            other = places[neighbours[edge]]
            is_earlier = other < place
            new = at(earlier if is_earlier else later)
            new_neighbours[new], new_conductances[new] = other, conductances[edge]
            earlier, later = earlier + is_earlier, later + 1 - is_earlier


@kernel
def _eliminate(hierarchy: Hierarchy) -> None:
    """Factorise the coarsest level, to the precision of its conductances at any contrast.

    Each pivot is summed from the conductances that are left, and is never found by subtraction
    (Grassmann, Taksar and Heyman, 1985). The diagonal is left with the inverses of the pivots, and
    the rest with the share of each later node in an eliminated one.
    """
    factors, first, starts = hierarchy.factors, hierarchy.bounds[-2], hierarchy.starts
    ground = hierarchy.ground[first:].copy()
    for i in range(len(factors)):
        for edge in range(at(starts[1, first + i]), at(starts[1, first + i + 1])):
            factors[i, hierarchy.neighbours[edge] - first] += hierarchy.conductances[edge]
    for i in range(len(factors)):
        pivot = ground[i]
        for j in range(i + 1, len(factors)):
            pivot += factors[i, j]
        for j in range(i + 1, len(factors)):
            share = factors[i, j] / pivot
            if share:
                ground[j] += share * ground[i]
                for k in range(at(j + 1), at(len(factors))):
                    factors[j, k] += share * factors[i, k]
            factors[i, j] = factors[j, i] = share
        factors[i, i] = 1 / pivot
