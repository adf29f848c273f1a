"""Darcy flow as a composition: a multigrid cycle on the true residual, and a Krylov step."""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from selfcompose.core import krylov
from selfcompose.core.composition import Prepared, SelfComposing
from selfcompose.physics.darcy.stencil import Stencil, neighbour, plain_conductances

MAX_DEPTH = 500
_PATIENCE, _SLOW_RATIO, _MOST_PATIENCE = 12, 0.4, 30
"""After so many compositions that shrank the changes by less than this, the cycle is changed."""
_SAFETY, _LEAST_RATIO = 2.0, 0.1
_ROUNDING = 1e-16
_STALLED_WINDOW = 5
_RESIDUAL_SLACK = 300.0
"""An error that the cycle cannot see still shows in the residual, so that must be small too."""


class State(NamedTuple):
    load: Tensor
    iterate: krylov.Iterate
    residuals: tuple[krylov.Sizes, ...]
    changes: tuple[krylov.Sizes, ...] = ()
    """The norm of what each composition added."""
    stalled: bool = False


class Cycle(nn.Module):
    def forward(self, state: State, stencil: Stencil) -> State:
        stalled = state.stalled or _stalls(state.changes)
        if stalled:
            step = stencil.precondition_robustly(state.iterate.residual)
        else:
            step = stencil.precondition(state.iterate.residual, state.residuals[-1])
        iterate = krylov.improve(
            state.iterate, step, stencil.apply(step), memory=1, positive_definite=True
        )
        assert iterate.length is not None
        change = abs(iterate.length.numpy().ravel()) * krylov.sizes(iterate.history[-1].step)
        residuals = (state.residuals[0], krylov.sizes(iterate.residual))
        return State(state.load, iterate, residuals, (*state.changes, change), stalled)


def _stalls(changes: tuple[krylov.Sizes, ...]) -> bool:
    depth = len(changes)
    slow = depth >= _PATIENCE and (changes[-1] > _SLOW_RATIO**depth * changes[0]).any()
    return bool(slow) or depth >= _MOST_PATIENCE


class DarcySolver(SelfComposing):
    """Fields are shaped (sample, 1, *nodes), the boundary's nodes included."""

    def __init__(self) -> None:
        super().__init__(nn.Identity(), Cycle(), nn.Identity())

    def bind(self, conductances: Tensor) -> Prepared:
        return Prepared(self, conductances, Stencil(conductances), conductances.dtype)

    def start(self, medium: Prepared, source: Any) -> State:
        load = medium.context.flatten(source)[:, 0] * torch.from_numpy(medium.context.free)
        return State(source, krylov.start(load), (krylov.sizes(load),))

    def compose(self, state: State, context: Stencil, index: int) -> State:
        return self.backbone(state, context)

    def read(self, medium: Prepared, state: State, tolerance: float | None = None) -> Tensor:
        return _Solution.apply(
            medium.context.conductances, state.load, medium.context, state, tolerance
        )

    def error(self, medium: Prepared, state: State) -> float:
        first, last = state.residuals
        window = _STALLED_WINDOW if state.stalled else 3
        to_come = _SAFETY * krylov.remaining(state.changes, _LEAST_RATIO, window)
        with np.errstate(all="ignore"):
            seen = to_come / krylov.sizes(state.iterate.solution)
            errors = np.maximum(seen, last / first / _RESIDUAL_SLACK)
        return float(np.where(last <= _ROUNDING * first, 0, errors).max())


def solve_plainly(
    coefficient: Tensor, source: Tensor, tolerance: float, harmonic: bool = False
) -> tuple[Tensor, State]:
    """On the unit square or cube, in double precision."""
    solver = DarcySolver()
    medium = solver.bind(plain_conductances(coefficient.double(), harmonic))
    state, _ = medium.converge(source, tolerance, MAX_DEPTH)
    return solver.read(medium, state, tolerance), state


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
        medium = Prepared(DarcySolver(), stencil.conductances, stencil, gradient.dtype)
        if ctx.tolerance is None:
            state = next(islice(medium.states(gradient), ctx.depth - 1, None))
        else:
            state, _ = medium.converge(gradient, ctx.tolerance, MAX_DEPTH)
        adjoint = stencil.unflatten(state.iterate.solution).to(gradient)
        edges = [
            (adjoint - neighbour(adjoint, step)) * (neighbour(solution, step) - solution)
            for step in stencil.families
        ]
        summed = torch.cat(edges, dim=1).unflatten(0, (len(stencil.flat), -1)).sum(dim=1)
        return summed, adjoint, None, None, None
