"""Bring a Jacobian into the form that multigrid expects, however its equation was written.

Users state boundary conditions as rows of their own, with any scale and sign, and mix unknowns of
any units. None of that changes the solution, so none of it should change the cycle.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from selfcompose.equations.smoothing import own_channel
from selfcompose.equations.stencil import Stencil

_BALANCING_SWEEPS = 12
"""Each takes about the square root of the imbalance, so these undo any ratio of units."""
_NEGLIGIBLE = 1e-6
"""A weight that may be rounding alone, beside weights of about one."""


class Balanced(NamedTuple):
    """A matrix A as `matrix` = `rows` A `columns`, with the fixed unknowns cut loose."""

    matrix: Stencil
    rows: Tensor
    columns: Tensor
    fixed: Tensor | None
    """The inverse of A's diagonal in the rows that hold nothing else, and zero in the others."""


def balanced(jacobian: Stencil, dtype: torch.dtype) -> Balanced:
    """The result's `matrix` has weights of at most one, in `dtype`."""
    footprint, weights = jacobian.footprint, jacobian.weights
    grid_axes = tuple(range(2, 2 + len(footprint.grid)))
    diagonal = own_channel(weights)[:, footprint.centre]
    magnitudes = weights.abs().sum(dim=1)
    columns = _units(magnitudes).view(*diagonal.shape[:2], *[1] * len(grid_axes))
    is_fixed = (magnitudes.sum(dim=2) == diagonal.abs()) & (diagonal != 0)
    rows = _boundary_scales(jacobian) * ~is_fixed
    sizes = ((magnitudes * columns[:, None]).sum(dim=2) * rows.abs()).amax(grid_axes, keepdim=True)
    signs = torch.where((rows * diagonal).sum(grid_axes, keepdim=True) < 0, -1, 1)
    rows = rows * signs / sizes.where(sizes > 0, 1)
    weights = (weights * (rows[:, :, None] * columns[:, None])[:, None]).to(dtype)
    if not is_fixed.any():
        return Balanced(jacobian.with_weights(weights), rows, columns, None)
    weights *= ~footprint.neighbours(is_fixed).unsqueeze(2)
    own_channel(weights)[:, footprint.centre] += is_fixed
    return Balanced(
        jacobian.with_weights(weights), rows, columns, (1 / diagonal).where(is_fixed, 0)
    )


def upwinded(matrix: Stencil) -> Stencil:
    """With the least diffusion that makes convection monotone (Kuzmin and Turek, 2002).

    Central differences of a strong flow join two points with opposite signs, and coarse levels made
    from those are unstable. A matrix with no such pair is returned as it is.
    """
    own = own_channel(matrix.weights)
    opposite = matrix.with_weights(own.unsqueeze(3)).transposed().weights.flatten(2, 3)
    if (own * opposite).amin() > -(_NEGLIGIBLE**2):
        return matrix
    diffusion = torch.minimum(own.abs(), opposite.abs()).where(own * opposite < 0, 0)
    weights = matrix.weights.clone()
    own_channel(weights).sub_(diffusion)[:, matrix.footprint.centre] += diffusion.sum(dim=1)
    return matrix.with_weights(weights)


def _units(magnitudes: Tensor) -> Tensor:
    """A scale for each channel, under which they couple about equally both ways (Osborne, 1960)."""
    coupling = magnitudes.flatten(3).mean(dim=3)
    own = coupling.diagonal(dim1=1, dim2=2)
    coupling, scales = (coupling / own[:, :, None]).nan_to_num(1, 1), torch.ones_like(own)
    for _ in range(_BALANCING_SWEEPS if own.shape[1] > 1 else 0):
        now = coupling * scales[:, None] / scales[:, :, None]
        # All channels move at once, so each goes half of the way.
        scales = scales * (now.sum(dim=2) / now.sum(dim=1)) ** 0.25
    return scales


def _boundary_scales(jacobian: Stencil) -> Tensor:
    """Factors for the rows on each side that only read inwards, such as (u[0] - u[1]) / h.

    Each is scaled to couple to its inner neighbour as that does to it. A restriction then adds it
    to the rows inside in the proportion that cancels the flux between them.
    """
    footprint, own = jacobian.footprint, own_channel(jacobian.weights)
    scales, dims = torch.ones_like(own[:, 0]), len(footprint.grid)
    for axis in range(dims):
        along_side = [
            k
            for k, offset in enumerate(footprint.offsets)
            if any(offset[:axis] + offset[axis + 1 :])
        ]
        up, down = (tuple(step * (a == axis) for a in range(dims)) for step in (1, -1))
        if footprint.periodic[axis] or not {up, down} <= set(footprint.offsets):
            continue
        for side, inner, inwards, outwards in ((0, 1, up, down), (-1, -2, down, up)):
            outer_rows, inner_rows = own.select(3 + axis, side), own.select(3 + axis, inner)
            ratio = (
                inner_rows[:, footprint.offsets.index(outwards)]
                / outer_rows[:, footprint.offsets.index(inwards)]
            )
            applies = ~outer_rows[:, along_side].any(dim=1) & ratio.isfinite() & (ratio != 0)
            factors = scales.select(2 + axis, side)
            factors.copy_(ratio.where(applies, factors))
    return scales
