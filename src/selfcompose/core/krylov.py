"""The Krylov step of the solvers that work in torch.

A solver proposes a correction by any means, and `improve` makes the best use of it. So a poor
correction, as from a network far outside its training, costs time but never accuracy.

All tensors hold a batch of independent linear systems, one along each index of the first axis.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.estimates import Sizes as Sizes
from selfcompose.core.estimates import remaining as remaining


class Direction(NamedTuple):
    """A past search direction, against which later ones are made orthogonal."""

    step: Tensor
    image: Tensor
    """The operator applied to `step`."""
    weight: Tensor
    """The squared length of `image`."""


class Iterate(NamedTuple):
    """An approximate solution, and what the next step needs to improve it."""

    solution: Tensor
    residual: Tensor
    history: tuple[Direction, ...] = ()
    length: Tensor | None = None
    """The multiple of the newest direction that was last added to the solution."""


def start(load: Tensor) -> Iterate:
    """The iterate zero, whose residual is the right-hand side `load`."""
    return Iterate(load.new_zeros(()).expand_as(load), load)


def improve(iterate: Iterate, step: Tensor, image: Tensor, *, memory: int) -> Iterate:
    """Add the combination of a correction and the last directions that leaves the least residual.

    This is the generalised conjugate residual method (Eisenstat, Elman and Schultz, 1983).

    Args:
        iterate: The solution so far.
        step: The proposed correction.
        image: The operator applied to `step`.
        memory: How many directions to keep.
    """
    for old in iterate.history:
        overlap = dot(old.image, image) / old.weight
        step, image = step.addcmul(old.step, -overlap), image.addcmul(old.image, -overlap)
    weight = dot(image, image).real
    # A system that is already solved has no direction left, and stays as it is.
    weight = weight.where(weight > 0, torch.inf)
    length = dot(image, iterate.residual) / weight
    return Iterate(
        iterate.solution.addcmul(step, length),
        iterate.residual.addcmul(image, -length),
        (*iterate.history, Direction(step, image, weight))[-memory:],
        length,
    )


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Each system's inner product, with `left` conjugated, shaped to broadcast against them."""
    return _products(left, right).view(-1, *[1] * (left.ndim - 1))


def norm(rows: Tensor) -> Tensor:
    """Each system's Euclidean norm."""
    return _products(rows, rows).real.sqrt().view(-1)


def sizes(rows: Tensor) -> Sizes:
    """The norms in NumPy, whose arithmetic on a few numbers is faster, for a stopping rule."""
    return np.sqrt(_products(rows, rows).numpy(force=True).real.reshape(-1))


def _products(left: Tensor, right: Tensor) -> Tensor:
    """One BLAS call for each system, which needs no temporary as large as the fields."""
    if left.shape[0] == 1:
        return torch.vdot(left.flatten(), right.flatten())
    return torch.stack(list(map(torch.vdot, left.flatten(1), right.flatten(1), strict=True)))
