"""Darcy flow as an `Iteration`: each step is one multigrid cycle and one Krylov step.

This is the flexible conjugate gradient method (Notay, 2000), with multigrid as its preconditioner.
It starts with the fast geometric cycle, and changes to the algebraic one if that stalls.

The error is estimated from the changes that the steps make: if they shrink like a geometric
series, the sum of those still to come is the error. That fails in a pocket, a region that barriers
nearly cut off. The geometric cycle may not see the barriers, and then corrects the pocket's level
by as little as its error over the contrast. Neither the changes nor the residual show that error,
and a small pocket hardly counts in a norm. So where there may be pockets, the changes are measured
node by node, and those of the geometric cycle are multiplied by the contrast.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from selfcompose.core import krylov
from selfcompose.core.compiled import kernel
from selfcompose.darcy.layout import Flat
from selfcompose.darcy.stencil import Stencil

# These four decide when the geometric cycle has stalled. They were set by trial, so that only the
# channels among the coefficients of benchmarks/darcy_solve.py change cycle, and do so early.
_SLOW_RATIO = 0.4
"""A ratio of one change to the one before, at which the algebraic cycle would be the faster."""
_FIRST_CHECK = 4
"""From this depth on, it has stalled if all steps together gained less than one slow step."""
_SECOND_CHECK = 12
"""From this depth on, it has stalled if the average step was slow."""
_LAST_GEOMETRIC_DEPTH = 30
"""At this depth it has stalled in any case."""

_ALGEBRAIC_CONTRAST = 1e10
"""With pockets and a greater contrast, the algebraic cycle is used from the start. The geometric
one gains under a digit a step, so it could hardly prove a tolerance before its last depth."""

# The rest shape the estimate of the error. They were set by trial against direct solutions, of
# random media like those of benchmarks/darcy_pockets.py.
_SAFETY_FACTOR = 2.0
"""Multiplies the sum of the changes still to come."""
_LEAST_RATIO = 0.1
"""Each change to come is taken to be at least this share of the one before."""
_GEOMETRIC_WINDOW = 3
"""The number of recent changes whose worst ratio is taken to go on."""
_ALGEBRAIC_WINDOW = 5
"""The same for the algebraic cycle, which converges less evenly."""
_RESIDUAL_OVER_ERROR = 300.0
"""The relative error is taken to be at least the relative residual divided by this."""
_MILD_CONTRAST = 30.0
"""Above this contrast, even a smooth coefficient may hold a region that drains slowly."""
_DRAINED_RESIDUAL = 3e-4
"""The relative residual that shows such regions to have drained, however loose the tolerance."""
_FLOOR = 1e-3
"""The share of the solution for |f| below which a value counts as zero. See `_floors`."""


class Problem(NamedTuple):
    """What a solve starts from."""

    source: Tensor
    """Shaped (sample, 1, *nodes). Its values on the boundary are not used."""
    earlier: State | None = None
    """A solve of the same source to go on from, with its residual computed afresh."""


class State(NamedTuple):
    iterate: krylov.Iterate
    source_norms: krylov.Sizes
    residual_norms: krylov.Sizes
    floors: Tensor | None
    """Where there may be pockets, the least size against which each node's error is measured."""
    algebraic_from: int | None
    """The depth after which the algebraic cycle took over, if it has."""
    changes: tuple[krylov.Sizes, ...] = ()
    """The norm of what each step added to the solution."""

    @property
    def depth(self) -> int:
        return len(self.changes)

    @property
    def relative_residuals(self) -> krylov.Sizes:
        return self.residual_norms / np.where(self.source_norms > 0, self.source_norms, 1)


class DarcySolver:
    """A `loop.ConvergentIteration` whose context is a `Stencil`. It has no state of its own.

    Args:
        checked: Whether `error` will be asked for. A model of fixed depth skips what it needs.
    """

    def __init__(self, checked: bool = True) -> None:
        self.checked = checked

    def start(self, stencil: Stencil, problem: Problem) -> State:
        load, earlier = stencil.to_rows(problem.source), problem.earlier
        if earlier is not None:
            solution = earlier.iterate.solution
            residual = load - stencil.apply(solution)
            return earlier._replace(
                iterate=krylov.Iterate(solution, residual),
                residual_norms=krylov.sizes(residual),
                algebraic_from=None if earlier.algebraic_from is None else 0,
                changes=(),
            )
        norms = krylov.sizes(load)
        if not (self.checked and stencil.contrast.may_have_pockets):
            return State(krylov.start(load), norms, norms, floors=None, algebraic_from=None)
        is_algebraic = stencil.contrast.ratio > _ALGEBRAIC_CONTRAST
        floors = _floors(stencil, load, norms, is_algebraic)
        return State(krylov.start(load), norms, norms, floors, 0 if is_algebraic else None)

    def step(self, stencil: Stencil, state: State) -> State:
        if state.algebraic_from is None and _has_stalled(state):
            state = state._replace(algebraic_from=state.depth)
        if state.algebraic_from is None:
            correction = stencil.geometric_cycle(state.iterate.residual, state.residual_norms)
        else:
            correction = stencil.algebraic_cycle(state.iterate.residual)
        iterate = krylov.improve(
            state.iterate, correction, stencil.apply(correction), memory=1, positive_definite=True
        )
        assert iterate.length is not None
        change = abs(iterate.length.numpy().ravel()) * krylov.sizes(iterate.history[-1].step)
        return state._replace(
            iterate=iterate,
            residual_norms=krylov.sizes(iterate.residual),
            changes=(*state.changes, change),
        )

    def read(self, stencil: Stencil, state: State) -> Tensor:
        """Shaped (sample, 1, *nodes). `adjoint.with_gradients` makes it differentiable."""
        return stencil.to_fields(state.iterate.solution)

    def error(self, stencil: Stencil, state: State) -> krylov.Sizes:
        residuals, contrast = state.relative_residuals, stencil.contrast.ratio
        if contrast > _MILD_CONTRAST and (residuals > _DRAINED_RESIDUAL).any():
            return np.full_like(residuals, np.inf)
        is_geometric = state.algebraic_from is None
        window = _GEOMETRIC_WINDOW if is_geometric else _ALGEBRAIC_WINDOW
        to_come = krylov.remaining(state.changes[state.algebraic_from :], _LEAST_RATIO, window)
        with np.errstate(all="ignore"):
            errors = _SAFETY_FACTOR * to_come / krylov.sizes(state.iterate.solution)
            if state.floors is not None:
                # The changes to come are taken to be spread over the nodes as the last one was.
                direction = state.iterate.history[-1].step
                spread = nodewise_sizes(direction, state) / krylov.sizes(direction)
                hidden = contrast if is_geometric else 1
                errors = np.fmax(errors, _SAFETY_FACTOR * to_come * spread * hidden)
        errors = np.maximum(errors, residuals / _RESIDUAL_OVER_ERROR)
        return np.where(residuals == 0, 0, errors)


def nodewise_sizes(changes: Tensor, state: State) -> krylov.Sizes:
    """For each sample, the greatest change of any node, relative to the solution at that node."""
    assert state.floors is not None
    rows = zip(changes.numpy(), state.iterate.solution.numpy(), state.floors.numpy(), strict=True)
    return np.array([_greatest_ratio(*row) for row in rows])


@kernel
def _greatest_ratio(change: Flat, solution: Flat, floor: Flat) -> float:
    greatest = 0.0
    for p in range(len(change)):
        size = max(abs(solution[p]), floor[p])
        if abs(change[p]) > greatest * size:
            greatest = abs(change[p]) / size
    return greatest


def _floors(stencil: Stencil, load: Tensor, norms: krylov.Sizes, is_algebraic: bool) -> Tensor:
    """The size at each node below which a relative error has no meaning.

    Where sources of both signs cancel, the solution is near zero, and its error is measured
    against the solution for |f|, of which one cycle gives the size. Far from every source that too
    is near zero, so nothing is measured against less than the greatest value over the contrast.
    """
    if is_algebraic:
        sizes = stencil.algebraic_cycle(load.abs()).abs_()
    else:
        sizes = stencil.geometric_cycle(load.abs(), norms).abs_()
    return _FLOOR * sizes.maximum(sizes.amax(dim=1, keepdim=True) / stencil.contrast.ratio)


def _has_stalled(state: State) -> bool:
    """Whether the geometric cycle converges too slowly for any of the samples."""
    changes, depth = state.changes, state.depth
    if depth < _FIRST_CHECK:
        return False
    if depth >= _LAST_GEOMETRIC_DEPTH:
        return True
    if depth >= _SECOND_CHECK:
        allowed = _SLOW_RATIO**depth
    elif state.floors is not None:
        # With pockets, a slow start is seldom made up for, so only the first steps are forgiven.
        allowed = _SLOW_RATIO ** (1 + depth - _FIRST_CHECK)
    else:
        allowed = _SLOW_RATIO
    return bool((changes[-1] > allowed * changes[0]).any())
