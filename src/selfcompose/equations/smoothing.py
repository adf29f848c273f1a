"""The classical smoother that the learned ones start from, and the matrix as it sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from selfcompose.equations.footprint import Footprint
from selfcompose.equations.stencil import Stencil


class Jacobi(NamedTuple):
    """The l1-Jacobi smoother (Baker, Falgout, Kolev and Yang, 2011), by blocks for a system.

    It divides each row by the sum of its magnitudes, and so needs no damping factor.
    """

    smoother: Stencil
    scaled: Stencil
    """The smoother times the matrix. It has no units, and does not depend on the rows' scales."""


def jacobi(matrix: Stencil) -> Jacobi:
    weights, footprint = matrix.weights, matrix.footprint
    inverse = _inverse(weights[:, footprint.centre])[:, None]
    sizes = _block_product(inverse, weights).abs().sum(dim=(1, 3))[:, None]
    inverse = inverse / sizes.where(sizes > 0, 1).unsqueeze(3)
    pointwise = Footprint(footprint.grid, footprint.periodic, ((0,) * len(footprint.grid),))
    return Jacobi(
        Stencil(inverse, pointwise), matrix.with_weights(_block_product(inverse, weights))
    )


@dataclass(frozen=True)
class Smoother:
    """Several sweeps from zero. With no gates, they are plain Jacobi sweeps.

    With gates, each change is `length * kernel(residual) + momentum * last change`. That is the
    form of Chebyshev's iteration (Golub and Varga, 1961), which reaches in n sweeps what Jacobi's
    does in about n², but here the lengths and momenta vary from point to point, and need no
    eigenvalues.
    """

    scaling: Stencil
    scaled: Stencil
    sweeps: int
    kernel: Stencil | None = None
    steps: Sequence[Tensor] | None = None
    """The length of the first sweep, its momentum, the length of the second, and so on."""

    def __call__(self, residual: Tensor) -> Tensor:
        residual = self.scaling(residual)
        total = change = self._change(0, residual, None)
        for sweep in range(1, self.sweeps):
            residual = residual - self.scaled(change)
            change = self._change(sweep, residual, change)
            total = total + change
        return total

    def _change(self, sweep: int, residual: Tensor, last: Tensor | None) -> Tensor:
        if self.kernel is None or self.steps is None:
            return residual
        change = self.steps[2 * sweep] * self.kernel(residual)
        return change if last is None else change.addcmul_(self.steps[2 * sweep + 1], last)


def own_channel(weights: Tensor) -> Tensor:
    """The weights that join a channel to itself, shaped (sample, offset, channel, *grid)."""
    if weights.shape[2] == 1:
        return weights.squeeze(2)
    return weights.diagonal(dim1=2, dim2=3).movedim(-1, 2)


def _block_product(left: Tensor, right: Tensor) -> Tensor:
    """The matrix product over the two axes of channels."""
    pairs = zip(left.split(1, dim=3), right.split(1, dim=2), strict=True)
    total = torch.mul(*next(pairs))
    for column, row in pairs:
        total.addcmul_(column, row)
    return total


def _inverse(blocks: Tensor) -> Tensor:
    """Of blocks shaped (sample, channel, channel, *grid). A singular one counts as the identity."""
    channels = blocks.shape[1]
    if channels == 1:
        return 1 / blocks.where(blocks != 0, 1)
    identity = torch.eye(channels).to(blocks).view(channels, channels, *[1] * (blocks.ndim - 3))
    if channels == 2:
        # Cramer's rule is tens of times as fast as a call of LAPACK for each point.
        a, b, c, d = blocks.flatten(1, 2).split(1, dim=1)
        determinant = (a * d - b * c).unsqueeze(1)
        adjugate, is_regular = torch.cat([d, -b, -c, a], dim=1).view_as(blocks), determinant != 0
        return adjugate.where(is_regular, identity) / determinant.where(is_regular, 1)
    is_regular = torch.linalg.lu_factor_ex(blocks.detach().movedim((1, 2), (-2, -1))).info == 0
    blocks = blocks.where(is_regular[:, None, None], identity)
    return torch.linalg.inv_ex(blocks.movedim((1, 2), (-2, -1))).inverse.movedim((-2, -1), (1, 2))
