"""Interpolation from every second point, with weights that follow the matrix.

The classical weights are those of black-box multigrid (Dendy, 1982): a point between two coarse
ones leans towards the side to which it is more strongly coupled. A network then reweights them
(Greenfeld, Galun, Kimmel, Yavneh and Basri, 2019).

The restriction is always the interpolation's transpose. A coarse matrix then dissipates if the fine
one does, whatever the network gives. With a restriction learned on its own, the coarse matrices of
convection on grids larger than those of training had solutions that grew by 1e12 along the flow.
"""

from functools import reduce

import torch
from torch import Tensor

from selfcompose.equations.footprint import Footprint, box
from selfcompose.equations.smoothing import own_channel
from selfcompose.equations.stencil import Stencil

_LEAST_COUPLING = 1e-3
"""As a share of a row's other couplings. An axis with no coupling is then interpolated linearly."""
_TINY = 1e-12
"""Keeps the weights of an uncoupled point at zero, in place of 0 / 0. Rows have a size of one."""


def interpolation(scaled: Stencil) -> Stencil:
    """For a matrix with rows of size one. The result's `spread` interpolates; a call restricts."""
    fine = scaled.footprint
    footprint = Footprint(fine.grid, fine.periodic, box((1,) * len(fine.grid)), stride=2)
    row_sums = own_channel(scaled.weights).sum(dim=1)
    sides = [tuple(map(footprint.padded, pair)) for pair in _leanings(scaled, row_sums)]
    ones = row_sums.new_ones(*row_sums.shape[:2], *footprint.rows)
    columns = []
    for offset in footprint.offsets:
        # A point above its parent takes the weight of its lower side.
        factors = [footprint.window(sides[a][k < 0], offset) for a, k in enumerate(offset) if k]
        columns.append(reduce(torch.mul, factors) if factors else ones)
    return Stencil(torch.stack(columns, dim=1).unsqueeze(3), footprint)


def reweighted(classical: Stencil, gates: Tensor, scaled: Stencil) -> Stencil:
    """An interpolation with a network's changes.

    The `gates` are shaped (sample, 2, offset, channel, *coarse grid). The first moves weight
    between a point's parents. The second changes their sum, but only as far as the point's row of
    `scaled` does not sum to zero. So where constants solve the equation, they are still
    interpolated exactly. Any error in that would add up over the many levels of a large grid.
    """
    footprint, row_sums = classical.footprint, own_channel(scaled.weights).sum(dim=1)
    ones = torch.ones_like(classical.weights[:, 0, :, 0])
    shares, sums = gates.unsqueeze(4).unbind(1)
    moved = classical.with_weights(classical.weights * shares.exp())
    kept = classical.spread(ones) / (moved.spread(ones) + _TINY)
    kept, freedom = footprint.neighbours(torch.stack([kept, row_sums.abs()])).unsqueeze(4)
    return moved.with_weights(moved.weights * kept * (sums * freedom).exp())


def _leanings(scaled: Stencil, row_sums: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each axis, every point's weights for the coarse points below and above it."""
    couplings, fine = scaled.weights, scaled.footprint
    dims, signs = len(fine.grid), couplings.new_tensor(fine.offsets).sign().T
    selected = torch.cat([signs < 0, signs > 0]).to(couplings)
    collapsed = (selected @ couplings.flatten(2)).abs().unflatten(2, couplings.shape[2:])
    collapsed = collapsed.sum(dim=3) if scaled.channels > 1 else collapsed.squeeze(3)
    collapsed = (collapsed + _LEAST_COUPLING * collapsed.sum(dim=1, keepdim=True)).unbind(1)
    leanings = []
    for axis, (size, periodic) in enumerate(zip(fine.grid, fine.periodic, strict=True)):
        index = torch.arange(size, device=couplings.device).view(-1, *[1] * (dims - 1 - axis))
        is_between = index % 2 == 1
        below = collapsed[axis] * is_between
        above = collapsed[dims + axis] * (is_between & (periodic | (index < size - 1)))
        # Beside a wall that holds the solution at zero, one coupling is missing from the row, and
        # shows as its sum. That share of the weight goes to the wall.
        both = below + above + _TINY
        total = both + row_sums.clamp(min=0) * (below - above).abs() / both
        leanings.append((below / total, above / total))
    return leanings
