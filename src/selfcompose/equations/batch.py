"""Solve one batch of equations, and differentiate the solution.

If F(u, p) = 0 and g is a loss's gradient in u, then the adjoint v solves Jᵀ v = g, and the gradient
in p is that of -v · F (Giles and Pierce, 2000). Autograd finds the latter through the user's own
function, for every tensor that it reads. So one linear solve gives all, and no iterate is stored.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from selfcompose.core import krylov, loop
from selfcompose.core.errors import InputError, keyword
from selfcompose.equations.cycle import LearnedCycle
from selfcompose.equations.newton import NewtonKrylov, Point, Problem, SetUp, evaluated
from selfcompose.equations.preconditioner import preconditioner, transposed
from selfcompose.equations.system import Pattern, System, require_finite


class Outcome(NamedTuple):
    fields: Tensor
    depth: int
    residual: float
    fell_back: bool


@dataclass(frozen=True)
class Batch:
    """Equations, and all that is needed to solve them."""

    system: System
    pattern: Pattern
    network: LearnedCycle
    tolerance: float
    max_depth: int

    def solve(self, guess: Tensor) -> Outcome:
        with torch.no_grad():
            outcome = self._converged(*self.problem(guess))
        if (
            not torch.is_grad_enabled()
            or not (at_solution := self.system(outcome.fields)).requires_grad
        ):
            return outcome
        adjoint = partial(self._adjoint, outcome.fields)
        return outcome._replace(fields=outcome.fields + _Implicit.apply(at_solution, adjoint))

    def problem(self, guess: Tensor) -> tuple[Problem, Point]:
        """The context and the source of `NewtonKrylov`."""
        start = evaluated(self.system, guess)
        require_finite("the residual", start.residual, self.system.layout)
        reference = (
            krylov.sizes(self.system(torch.zeros_like(guess))) if guess.any() else start.norms
        )
        # Zero may itself be a solution, or lie outside the equation's domain.
        reference = np.where(np.isfinite(reference) & (reference > 0), reference, start.norms)
        return self._problem(self.system, self._set_up, reference), start

    def _set_up(self, fields: Tensor, learned: bool) -> SetUp:
        jacobian = self.system.jacobian(fields, self.pattern)
        if not jacobian.weights.any():
            raise InputError(
                "the residual's derivative is zero everywhere at the first guess, which gives "
                "Newton's method no direction. If the equation has a solution, start nearer to it "
                f"with {keyword('guess')}"
            )
        return SetUp(jacobian, preconditioner(self.network, jacobian, learned))

    def _adjoint(self, solution: Tensor, gradient: Tensor) -> Tensor:
        jacobian, norms = self.system.jacobian(solution, self.pattern), krylov.sizes(gradient)
        if not np.isfinite(norms).all():
            return torch.full_like(gradient, torch.nan)

        def set_up(_: Tensor, learned: bool) -> SetUp:
            cycle = preconditioner(self.network, jacobian, learned)
            return SetUp(jacobian.spread, transposed(cycle, solution))

        problem = self._problem(lambda v: jacobian.spread(v) - gradient, set_up, norms)
        return self._converged(problem, Point(torch.zeros_like(solution), -gradient, norms)).fields

    def _problem(
        self,
        residual: Callable[[Tensor], Tensor],
        set_up: Callable[[Tensor, bool], SetUp],
        reference: krylov.Sizes,
    ) -> Problem:
        return Problem(residual, set_up, np.where(reference > 0, reference, 1), self.tolerance)

    def _converged(self, problem: Problem, start: Point) -> Outcome:
        iteration = NewtonKrylov()
        state, depth = iteration.start(problem, start), 0
        if iteration.error(problem, state).max() > self.tolerance:
            state, depth = loop.converge(iteration, problem, start, self.tolerance, self.max_depth)
        residual = float(iteration.error(problem, state).max())
        return Outcome(iteration.read(problem, state), depth, residual, not state.learned)


class _Implicit(torch.autograd.Function):
    """Zero, but with the derivative of Newton's step from the solution."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, adjoint: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.adjoint = adjoint
        return torch.zeros_like(residual)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return -ctx.adjoint(gradient.contiguous()), None
