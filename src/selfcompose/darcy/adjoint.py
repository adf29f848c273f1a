"""Gradients of a Darcy solve by the adjoint method (Giles and Pierce, 2000).

If A u = f, and g is a loss's gradient in u, then the adjoint v solves A v = g, since A is
symmetric. The gradient in f is v. The gradient in an edge's conductance is minus the product of the
differences of u and of v along it. So one more solve gives both, and no iterate need be stored.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from selfcompose.darcy.edges import neighbour
from selfcompose.darcy.stencil import Stencil

type Solve = Callable[[Tensor], Tensor]
"""From sources to solutions, both shaped (sample, 1, *nodes)."""


def with_gradients(solution: Tensor, stencil: Stencil, source: Tensor, solve: Solve) -> Tensor:
    """A copy of `solution` on the conductances' device, differentiable in them and in `source`.

    Args:
        solution: For `source`, shaped (sample, 1, *nodes).
        stencil: The operators.
        source: Shaped like the solution.
        solve: What the backward pass finds the adjoint with.
    """
    return _Solution.apply(stencil.conductances, source, solution, stencil, solve)


class _Solution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        conductances: Tensor,
        source: Tensor,
        solution: Tensor,
        stencil: Stencil,
        solve: Solve,
    ) -> Tensor:
        solution = solution.to(conductances, copy=True)
        ctx.stencil, ctx.solve = stencil, solve
        ctx.save_for_backward(solution)
        return solution

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        stencil, (solution,) = ctx.stencil, ctx.saved_tensors
        adjoint = ctx.solve(gradient).to(gradient)
        families = [
            (adjoint - neighbour(adjoint, step)) * (neighbour(solution, step) - solution)
            for step in stencil.families
        ]
        # An operator that served several sources gets the sum of their gradients.
        by_operator = torch.cat(families, dim=1).unflatten(0, (len(stencil.conductances), -1))
        return by_operator.sum(dim=1), adjoint, None, None, None
