"""One step of the flexible conjugate gradient method (Notay, 2000), in compiled loops.

The method allows the preconditioner to change from step to step, as the algebraic cycle does. Each
loop makes several updates and sums at once, since the time goes into reading the vectors.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from selfcompose.core.compiled import kernel
from selfcompose.darcy.layout import Flat, at
from selfcompose.darcy.stencil import Cycle, Stencil
from selfcompose.darcy.tasks import in_shares


class Iterate(NamedTuple):
    """An approximate solution, and what the next step needs to improve it."""

    vectors: Flat
    """The solution, the residual, the last direction, its image, and the cycle's correction."""
    residual_norm: float
    solution_norm: float = 0.0
    direction_norm: float = 0.0
    energy: float = 0.0
    """The direction's inner product with its image."""
    change: float = 0.0
    """The norm of what the last step added to the solution."""

    @property
    def solution(self) -> Flat:
        return self.vectors[0]

    @property
    def residual(self) -> Flat:
        return self.vectors[1]

    @property
    def direction(self) -> Flat:
        return self.vectors[2]


def start(load: Flat) -> Iterate:
    """The iterate zero, whose residual is the right-hand side `load`."""
    vectors = np.zeros((5, len(load)))
    vectors[1] = load
    return Iterate(vectors, norm(load))


def improve(iterate: Iterate, stencil: Stencil, cycle: Cycle) -> Iterate:
    """Add the combination of the cycle's correction and the last direction that errs least.

    The result takes over the vectors of `iterate`.
    """
    solution, residual, direction, image, correction = iterate.vectors
    size = len(solution)
    cycle(residual, iterate.residual_norm, correction)
    overlap = _dot(correction, image) / iterate.energy if iterate.energy > 0 else 0.0
    turned = in_shares(_turn, size, correction, overlap, residual, direction)
    work, squares = map(sum, zip(*turned, strict=True))
    energy = stencil.apply(direction, image)
    # A system that is already solved has no direction left, and stays as it is.
    length = work / energy if energy > 0 else 0.0
    moved = in_shares(_move, size, length, direction, image, solution, residual)
    residual_norm, solution_norm = (sqrt(sum(parts)) for parts in zip(*moved, strict=True))
    change = abs(length) * sqrt(squares)
    return Iterate(iterate.vectors, residual_norm, solution_norm, sqrt(squares), energy, change)


def norm(vector: Flat) -> float:
    return sqrt(_dot(vector, vector))


def _dot(left: Flat, right: Flat) -> float:
    """BLAS would start threads of its own, which go on spinning beside ours."""
    return sum(in_shares(_products, len(left), left, right))


@kernel
def _products(first: int, stop: int, left: Flat, right: Flat) -> float:
    total = 0.0
    for p in range(at(first), at(stop)):
        total += left[p] * right[p]
    return total


@kernel
def _turn(
    first: int, stop: int, correction: Flat, overlap: float, residual: Flat, direction: Flat
) -> tuple[float, float]:
    """Find the new direction. Returns its inner products with the residual and with itself."""
    work = squares = 0.0
    for p in range(at(first), at(stop)):
        direction[p] = value = correction[p] - overlap * direction[p]
        work, squares = work + value * residual[p], squares + value * value
    return work, squares


@kernel
def _move(
    first: int, stop: int, length: float, direction: Flat, image: Flat, u: Flat, residual: Flat
) -> tuple[float, float]:
    """Step along the direction. Returns the squared norms of the residual and the solution."""
    residual_squares = squares = 0.0
    for p in range(at(first), at(stop)):
        u[p] = value = u[p] + length * direction[p]
        residual[p] = left = residual[p] - length * image[p]
        residual_squares, squares = residual_squares + left * left, squares + value * value
    return residual_squares, squares
