"""The one Krylov step, which the Darcy solver and the wave solver share.

A solver proposes a correction by any means, and `improve` makes the best use of it. So a poor
correction, as from a network far outside its training, costs time but never accuracy.

All tensors hold a batch of independent linear systems, one along each index of the first axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

type Sizes = NDArray[Any]
"""One number for each system."""


class Direction(NamedTuple):
    """A past search direction, against which later ones are made orthogonal."""

    step: Tensor
    image: Tensor
    """The operator applied to `step`."""
    weight: Tensor
    """The direction's squared length, in the norm that is being minimised."""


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


def improve(
    iterate: Iterate, step: Tensor, image: Tensor, *, memory: int, positive_definite: bool = False
) -> Iterate:
    """Add the best combination of a correction and the last `memory` directions.

    Args:
        iterate: The solution so far.
        step: The proposed correction.
        image: The operator applied to `step`.
        memory: How many directions to keep.
        positive_definite: If so, minimise the error in the operator's own norm, by flexible
            conjugate gradients (Notay, 2000). Otherwise minimise the residual, by the generalised
            conjugate residual method (Eisenstat, Elman and Schultz, 1983). Neither can grow.
    """
    for old in iterate.history:
        overlap = dot(old.step if positive_definite else old.image, image) / old.weight
        step, image = step.addcmul(old.step, -overlap), image.addcmul(old.image, -overlap)
    probe = step if positive_definite else image
    weight = dot(probe, image).real
    # A system that is already solved has no direction left, and stays as it is.
    weight = weight.where(weight > 0, torch.inf)
    length = dot(probe, iterate.residual) / weight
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


def remaining(changes: Sequence[Sizes], least: float, window: int = 3) -> Sizes:
    """Estimate an iteration's error as the sum of the changes that are still to come.

    Those are taken to be a geometric series. Its ratio is the worst among the last `window`
    changes, the mean ratio since the start, and `least`. The estimate is infinite until there are
    two changes, and when they do not shrink.
    """
    if len(changes) < 2:
        return np.full_like(changes[-1], np.inf)
    recent = np.array(changes[-window:])
    with np.errstate(all="ignore"):
        overall = (changes[-1] / changes[0]) ** (1 / (len(changes) - 1))
        ratio = np.fmax(np.fmax.reduce(recent[1:] / recent[:-1], initial=least), overall)
        return changes[-1] * ratio / np.maximum(1 - ratio, 0)
