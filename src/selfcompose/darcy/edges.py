"""The edges of a grid, in torch: which nodes they join, and their conductances.

Parallel edges form a family, which is named by the step from an edge's first node to its second.
A family's values are stored as a field, each at its edge's first node.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor

from selfcompose.darcy.layout import Shape


def edge_families(dims: int, diagonals: bool) -> list[Shape]:
    """The steps along the axes, and then if asked those along the diagonals of each plane."""
    steps = list(np.eye(dims, dtype=int))
    if diagonals:
        steps += [a + sign * b for a, b in combinations(steps, 2) for sign in (1, -1)]
    return [tuple(step.tolist()) for step in steps]


def neighbour(fields: Tensor, step: Sequence[int]) -> Tensor:
    """Each node's value one step on. It wraps around, but only from one fixed node to another."""
    axes = [axis - len(step) for axis, offset in enumerate(step) if offset]
    return fields.roll([-step[axis] for axis in axes], axes)


def plain_conductances(coefficient: Tensor, harmonic: bool) -> Tensor:
    """Finite differences on the unit square or cube: the mean of an edge's ends, over spacing².

    Args:
        coefficient: At the nodes, shaped (map, 1, *nodes).
        harmonic: Whether the mean is harmonic, and not arithmetic.

    Returns:
        The conductances, shaped (map, axis, *nodes).
    """
    nodes, families = coefficient.shape[2:], []
    for step, count in zip(edge_families(len(nodes), diagonals=False), nodes, strict=True):
        other = neighbour(coefficient, step)
        twice_mean = 4 / (1 / coefficient + 1 / other) if harmonic else coefficient + other
        families.append(twice_mean * ((count - 1) ** 2 / 2))
    return torch.cat(families, dim=1)
