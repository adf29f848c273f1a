"""The one Krylov step, for batches of linear systems with one system per row."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_LEAST_RATIO = 0.1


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
    if len(left) == 1:
        products = torch.vdot(left.flatten(), right.flatten())
    else:
        products = torch.stack(list(map(torch.vdot, left.flatten(1), right.flatten(1))))
    return products.view(-1, *[1] * (left.ndim - 1))


def norm(rows: Tensor) -> Tensor:
    return dot(rows, rows).real.sqrt().flatten()


def remaining(changes: Sequence[Tensor], window: int = 3) -> Tensor:
    """The sum of the changes still to come, if they shrink no faster than they have so far."""
    if len(changes) < 2:
        return torch.full_like(changes[-1], torch.inf)
    recent = torch.stack(tuple(changes[-window:]))
    overall = (changes[-1] / changes[0]) ** (1 / (len(changes) - 1))
    ratio = torch.cat([recent[1:] / recent[:-1], overall[None]]).nan_to_num(0.0).amax(dim=0)
    ratio = ratio.clamp(_LEAST_RATIO, 1)
    return changes[-1] * ratio / (1 - ratio)
