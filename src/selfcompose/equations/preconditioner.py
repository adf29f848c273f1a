"""The cycle as an approximate inverse of a Jacobian, in the user's units and double precision."""

from functools import partial

import torch
from torch import Tensor

from selfcompose.core.krylov import dot
from selfcompose.equations.balancing import balanced
from selfcompose.equations.cycle import LearnedCycle
from selfcompose.equations.stencil import Stencil
from selfcompose.operators.layers.adaconv import Linear

_LONGEST_IN_SINGLE = 1500
"""A grid with a longer axis is cycled in double precision. A Laplacian's least eigenvalue there is
1e-6 of its greatest, which is only ten times the rounding of single precision."""
_COARSEST_SHARE, _COARSEST_LIMITS = 1 / 48, (300, 1024)
"""The unknowns that are solved directly. Their dense LU then costs at most about one cycle."""


def preconditioner(network: LearnedCycle, jacobian: Stencil, learned: bool) -> Linear:
    """Set up the cycle. One that is not `learned` is a last resort, and so is always in double."""
    form = balanced(jacobian, cycle_precision(jacobian) if learned else torch.float64)
    least, most = _COARSEST_LIMITS
    coarsest = min(max(least, int(_COARSEST_SHARE * jacobian.unknowns)), most)
    level, dtype = network.prepare(form.matrix, coarsest, learned), form.matrix.weights.dtype

    def cycle(residual: Tensor) -> Tensor:
        load = form.rows * residual
        # Single precision has too narrow a range for some units.
        size = dot(load.detach(), load.detach()).sqrt()
        size = size.where(size > 0, 1)
        return level.cycle(None, (load / size).to(dtype)) * (size * form.columns)

    def with_fixed(residual: Tensor) -> Tensor:
        assert form.fixed is not None
        known = form.fixed * residual
        return known + cycle(residual - jacobian(known))

    return cycle if form.fixed is None else with_fixed


def cycle_precision(jacobian: Stencil) -> torch.dtype:
    """A wider stencil may be of fourth order, which is too ill conditioned for single precision."""
    footprint = jacobian.footprint
    is_mild = max(footprint.grid) <= _LONGEST_IN_SINGLE and max(footprint.reach) <= 1
    return torch.float32 if is_mild else torch.float64


def transposed(linear: Linear, like: Tensor) -> Linear:
    """The transposed cycle suits the transposed matrix exactly as well, and needs no training."""
    with torch.enable_grad():
        start = torch.zeros_like(like, requires_grad=True)
        pull_back = partial(torch.autograd.grad, linear(start), start, retain_graph=True)

    def apply(residual: Tensor) -> Tensor:
        size = dot(residual, residual).sqrt()
        size = size.where(size > 0, 1)
        return pull_back(residual / size)[0] * size

    return apply
