"""Darcy flow as a composition: a multigrid cycle on the true residual, and a Krylov step."""

from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from selfcompose.core import krylov, loop
from selfcompose.darcy.stencil import Stencil, neighbour, plain_conductances

MAX_DEPTH = 500
_PATIENCE, _SLOW_RATIO, _MOST_PATIENCE = 12, 0.4, 30
"""After so many compositions that shrank the changes by less than this, the cycle is changed."""
_LEAST_PATIENCE = 4
"""So many will do if they have hardly shrunk at all."""
_SAFETY, _LEAST_RATIO = 2.0, 0.1
_ROUNDING = 1e-16
_STALLED_WINDOW = 5
_RESIDUAL_SLACK = 300.0
"""An error that the cycle cannot see still shows in the residual, so that must be small too."""
_BARRIER_CONTRAST, _BARRIER_RESIDUAL = 30, 3e-4
"""A pocket behind a barrier can hold any error, until the residual shows that its source drains."""


class State(NamedTuple):
    load: Tensor
    iterate: krylov.Iterate
    residuals: tuple[krylov.Sizes, ...]
    changes: tuple[krylov.Sizes, ...] = ()
    """The norm of what each composition added."""
    stalled_at: int = 0
    """The depth after which the robust cycle took over, if it has."""


def _stalls(changes: tuple[krylov.Sizes, ...]) -> bool:
    depth = len(changes)
    if not _LEAST_PATIENCE <= depth < _MOST_PATIENCE:
        return depth >= _MOST_PATIENCE
    allowed = _SLOW_RATIO ** (depth if depth >= _PATIENCE else 1)
    return bool((changes[-1] > allowed * changes[0]).any())


class DarcySolver:
    """Fields are shaped (sample, 1, *nodes), the boundary's nodes included."""

    def start(self, stencil: Stencil, source: Tensor) -> State:
        load = stencil.flatten(source)[:, 0] * torch.from_numpy(stencil.free)
        return State(source, krylov.start(load), (krylov.sizes(load),))

    def step(self, stencil: Stencil, state: State) -> State:
        stalled_at = state.stalled_at or len(state.changes) * _stalls(state.changes)
        if stalled_at:
            step = stencil.precondition_robustly(state.iterate.residual)
        else:
            step = stencil.precondition(state.iterate.residual, state.residuals[-1])
        iterate = krylov.improve(
            state.iterate, step, stencil.apply(step), memory=1, positive_definite=True
        )
        assert iterate.length is not None
        change = abs(iterate.length.numpy().ravel()) * krylov.sizes(iterate.history[-1].step)
        residuals = (state.residuals[0], krylov.sizes(iterate.residual))
        return State(state.load, iterate, residuals, (*state.changes, change), stalled_at)

    def read(self, stencil: Stencil, state: State, tolerance: float | None = None) -> Tensor:
        return _Solution.apply(stencil.conductances, state.load, stencil, state, tolerance)

    def error(self, stencil: Stencil, state: State) -> krylov.Sizes:
        first, last = state.residuals
        if stencil.contrast > _BARRIER_CONTRAST and (last > _BARRIER_RESIDUAL * first).any():
            return np.full_like(first, inf)
        window = _STALLED_WINDOW if state.stalled_at else 3
        to_come = _SAFETY * krylov.remaining(
            state.changes[state.stalled_at :], _LEAST_RATIO, window
        )
        with np.errstate(all="ignore"):
            seen = to_come / krylov.sizes(state.iterate.solution)
            errors = np.maximum(seen, last / first / _RESIDUAL_SLACK)
        return np.where(last <= _ROUNDING * first, 0, errors)


_PLAIN = DarcySolver()


def solve_plainly(
    coefficient: Tensor, source: Tensor, tolerance: float, harmonic: bool = False
) -> tuple[Tensor, State]:
    """On the unit square or cube, in double precision."""
    stencil = Stencil(plain_conductances(coefficient.double(), harmonic))
    state, _ = loop.converge(_PLAIN, stencil, source, tolerance, MAX_DEPTH)
    return _PLAIN.read(stencil, state, tolerance), state


class _Solution(torch.autograd.Function):
    """Gradients come from one more solve, as good as the first, since the operator is symmetric."""

    @staticmethod
    def forward(
        ctx: Any,
        conductances: Tensor,
        load: Tensor,
        stencil: Stencil,
        state: State,
        tolerance: float | None,
    ) -> Tensor:
        solution = stencil.unflatten(state.iterate.solution).to(conductances, copy=True)
        ctx.stencil, ctx.depth, ctx.tolerance = stencil, len(state.changes), tolerance
        ctx.save_for_backward(solution)
        return solution

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        stencil, (solution,) = ctx.stencil, ctx.saved_tensors
        if ctx.tolerance is None:
            state = loop.state_at(_PLAIN, stencil, gradient, ctx.depth)
        else:
            state, _ = loop.converge(_PLAIN, stencil, gradient, ctx.tolerance, MAX_DEPTH)
        adjoint = stencil.unflatten(state.iterate.solution).to(gradient)
        edges = [
            (adjoint - neighbour(adjoint, step)) * (neighbour(solution, step) - solution)
            for step in stencil.families
        ]
        summed = torch.cat(edges, dim=1).unflatten(0, (len(stencil.flat), -1)).sum(dim=1)
        return summed, adjoint, None, None, None
