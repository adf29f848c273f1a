"""Coarse levels that follow thin channels and barriers, which coarser grids cannot hold.

The method is double pairwise aggregation (Notay, 2010), and pairs are judged by the quality measure
of Napov and Notay (2012). Nodes merge only along edges that are strong for them, so a coarse node
follows a channel wherever it winds, and never spans a barrier.

Each level is a network of conductances, and not a matrix. A matrix's diagonal is the sum of a
node's conductances, and in that sum the small leak out of a sealed pocket is lost to rounding.
"""

from typing import NamedTuple

import numpy as np

from selfcompose.core.compiled import exact_kernel
from selfcompose.darcy.layout import Flat, at
from selfcompose.darcy.tasks import in_shares

# The next two were set by trial, on channels and reservoirs like those of
# benchmarks/darcy_media.py. The time changes little around them.
_LEAST_STRENGTHS = (0.2, 0.15)
"""Two nodes pair only if their edge's shares of their diagonals add up to this, in the first pass
and in the second. It is the inverse of Napov and Notay's bound on a pair's quality."""
_HOST_SHARE = 0.3
"""A node without a partner joins a neighbour's group if their edge is this share of its own
diagonal."""

_NEARLY_STRONGEST = 0.9
"""In the first pass, an edge is also good enough if it is this share of the node's strongest. So
every node merges with another, however many neighbours it has."""

_GROUNDED_SHARE = 0.5
"""A node with over this share of its diagonal to the ground is left out of the coarser level. The
smoother alone at least halves its error."""

_TIE_MARGIN = 1.01
"""A later neighbour must be stronger by this factor to be preferred. Rounding then cannot break
ties, so the pairs in a uniform region line up and the coarse levels stay sparse."""

_SINGLE, _LEFT_OUT = -1, -2
"""Marks in the place of a group's number."""


class Network(NamedTuple):
    """Nodes joined by conductances. Each edge is listed twice, once for each of its ends."""

    starts: Flat
    stops: Flat
    """The range of each node's edges in the next two arrays, which may have gaps."""
    neighbours: Flat
    conductances: Flat
    ground: Flat
    """Each node's conductance to the fixed nodes."""
    diagonal: Flat
    """The sum of all its conductances."""

    @classmethod
    def empty(cls, nodes: int, edges: int) -> Network:
        starts, stops, neighbours = (np.empty(size, np.uint32) for size in (nodes, nodes, edges))
        return cls(starts, stops, neighbours, np.empty(edges), np.empty(nodes), np.empty(nodes))

    @property
    def size(self) -> int:
        return len(self.ground)


def network_of_grid(edges: Flat, offsets: Flat, unknowns: Flat) -> Network:
    """The network of a grid's `unknowns`, which are indices in the layout of `layout.py`."""
    count = len(unknowns)
    numbers = np.full(edges.shape[1], count, np.uint32)
    numbers[unknowns] = np.arange(count, dtype=np.uint32)
    network = Network.empty(count, 2 * len(offsets) * count)
    in_shares(_list_edges, count, edges, offsets, unknowns, numbers, network)
    return network


def aggregate(network: Network) -> tuple[Flat, Network]:
    """Pair the nodes, and then the pairs.

    Returns:
        Each node's group, and the network of the groups. A node that was left out has the number
        after the last group's.
    """
    pairs, halved = _halve(network, is_first=True)
    groups, coarse = _halve(halved, is_first=False)
    return np.append(groups, np.int32(coarse.size)).take(pairs), coarse


def _halve(network: Network, is_first: bool) -> tuple[Flat, Network]:
    groups, next_member = (np.empty(network.size, np.int32) for _ in range(2))
    count = _pair(network, 1 / network.diagonal, is_first, groups)
    first_member, room = np.full(count + 1, -1, np.int32), np.zeros(count + 2, np.uint32)
    _list_members(network, groups, first_member, next_member, room)
    coarse = Network.empty(count, room[count])
    in_shares(_merge, count, network, groups, first_member, next_member, room, is_first, coarse)
    return groups, coarse


@exact_kernel
def _list_edges(
    first: int, stop: int, edges: Flat, offsets: Flat, unknowns: Flat, numbers: Flat, out: Network
) -> None:
    starts, stops, neighbours, conductances, ground, diagonal = out
    listed = at(2 * len(offsets) * first)
    for node in range(at(first), at(stop)):
        p, leak, total = np.int64(unknowns[node]), 0.0, 0.0
        starts[node] = listed
        # Neighbours along the last axis come first, and win ties, since they are near in memory.
        for family in range(len(offsets) - 1, -1, -1):
            offset = offsets[family]
            for other, edge in ((p - offset, p - offset), (p + offset, p)):
                conductance = edges[family, at(edge)] if offset and edge >= 0 else 0.0
                if conductance > 0:
                    total += conductance
                    if numbers[at(other)] == len(unknowns):
                        leak += conductance
                    else:
                        neighbours[listed], conductances[listed] = numbers[at(other)], conductance
                        listed += at(1)
        stops[node], ground[node], diagonal[node] = listed, leak, total


@exact_kernel
def _pair(network: Network, inverse_diagonal: Flat, is_first: bool, groups: Flat) -> int:
    """Number the groups. Each node pairs with its strongest neighbour that is still single."""
    starts, stops, neighbours, conductances, ground, _ = network
    count = 0
    for i in range(len(groups)):
        is_grounded = is_first and ground[i] * inverse_diagonal[i] > _GROUNDED_SHARE
        groups[i] = _LEFT_OUT if is_grounded else _SINGLE
    for i in range(len(groups)):
        if groups[i] != _SINGLE:
            continue
        partner, partner_strength = np.int64(0), 0.0
        host, host_share, greatest_share = _SINGLE, 0.0, 0.0
        for edge in range(at(starts[i]), at(stops[i])):
            j = neighbours[edge]
            share = conductances[edge] * inverse_diagonal[i]
            greatest_share = max(greatest_share, share)
            if groups[j] == _SINGLE:
                strength = share + conductances[edge] * inverse_diagonal[j]
                if strength > _TIE_MARGIN * partner_strength:
                    partner, partner_strength = np.int64(j), strength
            elif share > host_share:
                host, host_share = groups[j], share
        enough = _NEARLY_STRONGEST * greatest_share if is_first else 1.0
        if partner_strength > min(_LEAST_STRENGTHS[0 if is_first else 1], enough):
            groups[i] = groups[at(partner)] = count
            count += 1
        elif host >= 0 and host_share > min(_HOST_SHARE, enough):
            groups[i] = host
        else:
            groups[i] = count
            count += 1
    return count


@exact_kernel
def _list_members(
    network: Network, groups: Flat, first_member: Flat, next_member: Flat, room: Flat
) -> None:
    """Link each group's nodes, and find a place for its edges that is sure to be large enough."""
    starts, stops, count = network.starts, network.stops, len(first_member) - 1
    for i in range(len(groups) - 1, -1, -1):
        groups[at(i)] = group = count if groups[at(i)] == _LEFT_OUT else groups[at(i)]
        next_member[at(i)], first_member[at(group)] = first_member[at(group)], i
        room[at(group + 1)] += stops[at(i)] - starts[at(i)]
    # `_merge` needs two spare places.
    for group in range(count):
        room[group + 1] += room[group] + 2


@exact_kernel
def _merge(
    first: int,
    stop: int,
    network: Network,
    groups: Flat,
    first_member: Flat,
    next_member: Flat,
    room: Flat,
    is_first: bool,
    out: Network,
) -> None:
    """List the edges of some groups. Those between the same two groups add up."""
    starts, stops, neighbours, conductances, ground, diagonal = network
    coarse_neighbours, coarse_conductances, count = (
        out.neighbours,
        out.conductances,
        len(out.ground),
    )
    coarse_starts, coarse_stops = out.starts, out.stops
    coarse_ground, coarse_diagonal = out.ground, out.diagonal
    # Edges within a group go to a spare place. That spares the loop a branch, which the processor
    # could not predict.
    spare = np.int64(room[first])
    listed, place_of = spare + 1, np.zeros(count, np.uint32)
    for group in range(first, stop):
        begin, leak, members_diagonal, i = listed, 0.0, 0.0, first_member[at(group)]
        while i >= 0:
            leak += ground[at(i)]
            members_diagonal += diagonal[at(i)]
            for edge in range(at(starts[at(i)]), at(stops[at(i)])):
                other = groups[neighbours[edge]]
                if other == count:
                    leak += conductances[edge]
                    continue
                place = np.int64(place_of[at(other)])
                is_new = (place < begin) & (other != group)
                coarse_neighbours[at(listed)], coarse_conductances[at(listed)] = other, 0
                place = listed if is_new else place
                place_of[at(other)] = place = spare if other == group else place
                coarse_conductances[at(place)] += conductances[edge]
                listed += is_new
            i = next_member[at(i)]
        coarse_starts[at(group)], coarse_stops[at(group)] = begin, listed
        coarse_ground[at(group)] = total = leak
        # A pair is judged by the sum of its nodes' diagonals, since the smoother works on those.
        for edge in range(at(begin), at(begin if is_first else listed)):
            total += coarse_conductances[edge]
        coarse_diagonal[at(group)] = members_diagonal if is_first else total
