"""The one Krylov step, for batches of linear systems with one system per row."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Sizes = NDArray[Any]
"""One number for each row."""


class Direction(NamedTuple):
    step: Tensor
    image: Tensor
    """The operator applied to `step`."""
    weight: Tensor


class Iterate(NamedTuple):
    solution: Tensor
    residual: Tensor
    history: tuple[Direction, ...] = ()
    length: Tensor | None = None
    """The multiple of the newest direction that was last added to the solution."""


def start(load: Tensor) -> Iterate:
    return Iterate(load.new_zeros(()).expand_as(load), load)


def improve(
    iterate: Iterate, step: Tensor, image: Tensor, *, memory: int, positive_definite: bool = False
) -> Iterate:
    """Take the best combination of a correction and the last `memory` directions.

    Best means the least residual (GCR), or for a positive definite operator the least error in
    its own norm (flexible conjugate gradients). Neither can grow, whatever the correction.
    """
    for old in iterate.history:
        share = dot(old.step if positive_definite else old.image, image) / old.weight
        step, image = step.addcmul(old.step, -share), image.addcmul(old.image, -share)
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
    """Each row's inner product, shaped to multiply the rows."""
    return _products(left, right).view(-1, *[1] * (left.ndim - 1))


def norm(rows: Tensor) -> Tensor:
    return _products(rows, rows).real.sqrt().view(-1)


def sizes(rows: Tensor) -> Sizes:
    """The norms, for decisions. NumPy does arithmetic on a few numbers in a third of the time."""
    return np.sqrt(_products(rows, rows).numpy(force=True).real.reshape(-1))


def _products(left: Tensor, right: Tensor) -> Tensor:
    if left.shape[0] == 1:
        return torch.vdot(left.flatten(), right.flatten())
    return torch.stack(list(map(torch.vdot, left.flatten(1), right.flatten(1), strict=True)))


def remaining(changes: Sequence[Sizes], least: float, window: int = 3) -> Sizes:
    """The sum of the changes still to come, if they shrink no faster than they have so far.

    Each is taken to be at least the share `least` of the one before.
    """
    if len(changes) < 2:
        return np.full_like(changes[-1], np.inf)
    recent = np.array(changes[-window:])
    with np.errstate(all="ignore"):
        overall = (changes[-1] / changes[0]) ** (1 / (len(changes) - 1))
        ratio = np.fmax(np.fmax.reduce(recent[1:] / recent[:-1], initial=least), overall)
        return changes[-1] * ratio / np.maximum(1 - ratio, 0)
