"""The conductances of a grid's edges, from the coefficient at their ends, and the way back."""

from collections.abc import Sequence

import numpy as np

from selfcompose.core.compiled import exact_kernel
from selfcompose.darcy.layout import Flat, Shape, at, free_nodes, strides_of
from selfcompose.darcy.stencil import Stencil
from selfcompose.darcy.tasks import in_shares


def fill_means(
    edges: Flat,
    coefficients: Sequence[Flat],
    nodes: Shape,
    spacing: Sequence[float],
    harmonic: bool,
) -> None:
    """Give each edge along an axis the mean of its two ends, over the square of the spacing.

    Args:
        edges: Shaped (family, node). Those that touch no unknown are left zero.
        coefficients: One for each axis, in the layout of `layout.py`.
        nodes: The grid's shape.
        spacing: Along each axis.
        harmonic: Whether the mean is harmonic, and not arithmetic. An end may then be infinite.
    """
    free = free_nodes(nodes)
    for axis, stride in enumerate(strides_of(nodes)):
        given = coefficients[axis], free, stride, spacing[axis] ** -2.0, harmonic
        in_shares(_means, len(free) - stride, *given, edges[axis])


@exact_kernel
def _means(
    first: int,
    stop: int,
    a: Flat,
    free: Flat,
    stride: int,
    factor: float,
    harmonic: bool,
    out: Flat,
) -> None:
    for p in range(first, stop):
        here, ahead = at(p), at(p + stride)
        mean = 2 / (1 / a[here] + 1 / a[ahead]) if harmonic else (a[here] + a[ahead]) / 2
        out[here] = factor * mean if free[here] | free[ahead] else 0.0


def differences(stencil: Stencil, u: Flat) -> Flat:
    """For each edge, its first node's value less its second's. Shaped (family, node)."""
    return np.array([u - np.roll(u, -offset) for offset in stencil.offsets])


def sums_at_ends(values: Flat, offset: int) -> Flat:
    """For each node, the sum of a family's values on the edges ahead of it and behind it."""
    return values + np.roll(values, offset)


def harmonic_gradient(products: Flat, offset: int, coefficient: Flat, spacing: float) -> Flat:
    """The gradient in the coefficient, through one family of harmonic means.

    Args:
        products: For each edge, the gradient in its conductance times the conductance squared.
        offset: The distance between an edge's two nodes.
        coefficient: The gradient is zero where this is.
        spacing: Along the family's axis.
    """
    inverse = np.divide(1, coefficient, out=np.zeros_like(coefficient), where=coefficient > 0)
    return sums_at_ends(products, offset) * inverse * inverse * (spacing**2 / 2)
