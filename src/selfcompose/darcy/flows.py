"""Flows along the edges of a grid, and their balance at its nodes.

An edge carries its conductance times the difference of its two nodes. That difference is always
taken first: the small leak out of a pocket then survives beside the pocket's large conductances.
Edges and flows are shaped (family, node), as in `layout.py`.
"""

import numpy as np

from selfcompose.core.compiled import exact_kernel, kernel
from selfcompose.darcy.layout import Flat, at

_BLOCK = 1024
"""Nodes that are treated at a time. Their 8 kB of results stay in the first-level cache."""


@kernel
def outflow(
    first: int, stop: int, edges: Flat, offsets: Flat, free: Flat, u: Flat, out: Flat
) -> float:
    """Write the net flow out of each free node to `out`, and return its inner product with `u`."""
    product = 0.0
    for start in range(first, stop, _BLOCK):
        end = min(start + _BLOCK, stop)
        for p in range(at(start), at(end)):
            out[p] = 0
        for family in range(len(offsets)):
            offset = offsets[family]
            for p in range(start, min(end, len(u) - offset)):
                out[at(p)] += edges[family, at(p)] * (u[at(p)] - u[at(p + offset)])
            for p in range(max(start, offset), end):
                out[at(p)] += edges[family, at(p - offset)] * (u[at(p)] - u[at(p - offset)])
        for p in range(at(start), at(end)):
            out[p] *= free[p]
            product += out[p] * u[p]
    return product


@kernel
def add_flows(
    first: int, stop: int, edges: Flat, offsets: Flat, u: Flat, flows: Flat, keep: bool
) -> float:
    """The greatest modulus of `flows` plus the flows of `u`. With `keep`, the sums replace them."""
    greatest = 0.0
    for family in range(len(offsets)):
        offset = offsets[family]
        for p in range(first, min(stop, len(u) - offset)):
            flow = flows[family, at(p)] + edges[family, at(p)] * (u[at(p)] - u[at(p + offset)])
            greatest = max(greatest, abs(flow))
            if keep:
                flows[family, at(p)] = flow
    return greatest


@kernel
def dissipation(first: int, stop: int, edges: Flat, flows: Flat) -> float:
    """The rate at which the flows lose energy: each one's square, over its conductance."""
    total = 0.0
    for family in range(len(edges)):
        for p in range(at(first), at(stop)):
            total += flows[family, p] ** 2 / max(edges[family, p], 1e-300)
    return total


@exact_kernel
def imbalance(first: int, stop: int, offsets: Flat, source: Flat, flows: Flat, out: Flat) -> None:
    """Write each node's source less its net outflow to `out`.

    Rounding in this sum would act as a source, which a pocket magnifies by the contrast. So the
    rounding errors are kept, and added at the end (Ogita, Rump and Oishi, 2005).
    """
    for start in range(first, stop, _BLOCK):
        end, errors = min(start + _BLOCK, stop), np.zeros(_BLOCK)
        for p in range(at(start), at(end)):
            out[p] = source[p]
        for family in range(len(offsets)):
            for offset, sign in ((0, -1.0), (offsets[family], 1.0)):
                for p in range(max(start, offset), end):
                    out[at(p)], error = exact_sum(out[at(p)], sign * flows[family, at(p - offset)])
                    errors[at(p - start)] += error
        for p in range(start, end):
            out[at(p)] += errors[at(p - start)]


@exact_kernel
def exact_sum(first: float, second: float) -> tuple[float, float]:
    """The rounded sum, and what the rounding left out."""
    total = first + second
    taken = total - first
    return total, (first - (total - taken)) + (second - taken)
