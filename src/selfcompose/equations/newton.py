"""A user's equation as an `Iteration`: each step is one learned cycle and one Krylov step.

The steps solve the linearised equation by the generalised conjugate residual method. After each,
the true residual is evaluated. Once it differs from the linearised one by more than that has left,
further steps would gain nothing, and the equation is linearised again. This is Newton-Krylov (Knoll
and Keyes, 2004), with the forcing term that Eisenstat and Walker (1996) estimate measured instead.
A linear equation is so never linearised twice.

The cycle is set up again only when the Jacobian has drifted. If it stalls, the classical cycle
takes its place, and if that stalls too, the solve ends in an error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from selfcompose.core import krylov
from selfcompose.core.errors import ConvergenceError, keyword
from selfcompose.operators.layers.adaconv import Linear

# These are rules of thumb, tried on the training samples of the gallery.
_MEMORY = 20
"""The directions that the Krylov method keeps."""
_LAST_MEMORY, _MOST_REMEMBERED = 200, 2**26
"""As a last resort it keeps so many, or as many as hold so many unknowns, which is 1 GiB."""
_LOOSEST_FORCING = 0.5
"""A Newton step leaves at most this share of the linearised residual, so that it leads downhill."""
_DRIFT = 0.5
"""The cycle is set up again when its matrix is this wrong, on the correction that it just gave."""
_STALL = (30, 0.5)
"""The cycle has stalled if so many steps leave more than this share of the linearised residual."""
_NEWTON_STALL = (10, 0.95)
"""Newton's method has stalled if so many of its steps leave more than this share."""
_ROUNDING, _CHECK_EVERY = 1e-8, 10
"""If the two residuals agree this well, the true one is evaluated only once in so many steps."""
_HALVINGS, _SUFFICIENT_DECREASE = 40, 1e-4
"""Of the line search. The second is the usual constant of Armijo's rule (Kelley, 2003)."""
_DIFFERENCE_STEP = 1e-6
"""Relative to u, for products with the Jacobian. On fine grids, 1e-8 drowns in rounding."""


class SetUp(NamedTuple):
    """A Jacobian, and a cycle that nearly inverts it."""

    matrix: Linear
    cycle: Linear


class Problem(NamedTuple):
    """The context of `NewtonKrylov`: a batch of equations."""

    residual: Callable[[Tensor], Tensor]
    set_up: Callable[[Tensor, bool], SetUp]
    """At a point, with the learned cycle or the classical one."""
    reference: krylov.Sizes
    """The norms to which residuals are relative."""
    tolerance: float


class Point(NamedTuple):
    """An approximate solution, with its true residual."""

    u: Tensor
    residual: Tensor
    norms: krylov.Sizes

    def where(self, chosen: krylov.Sizes, other: Point) -> Point:
        if chosen.all() or not chosen.any():
            return self if chosen.all() else other
        rows = _by_sample(chosen, self.u).bool()
        return Point(
            self.u.where(rows, other.u),
            self.residual.where(rows, other.residual),
            np.where(chosen, self.norms, other.norms),
        )


class State(NamedTuple):
    base: Point
    """Where the equation is linearised."""
    best: Point
    linear: krylov.Iterate
    """Of the linearised equation. Its solution is to be subtracted from the base."""
    set_up: SetUp | None = None
    is_exact: bool = False
    """Whether the set-up was made at the base."""
    learned: bool = True
    trial: Point | None = None
    """The base less the linear solution, once that is good enough for a Newton step."""
    is_waiting: krylov.Sizes | np.bool = np.False_
    """Which samples are ready for that step. They all take it together."""
    looks_linear: bool = False
    """Whether the true residual last agreed with the linearised one, and so is seldom needed."""
    linear_norms: tuple[krylov.Sizes, ...] = ()
    """After each step since the last linearisation or change of cycle."""
    base_norms: tuple[krylov.Sizes, ...] = ()
    """Before each Newton step."""


class NewtonKrylov:
    """A `loop.ConvergentIteration` from a first guess. It has no state of its own."""

    def start(self, problem: Problem, guess: Point) -> State:
        return State(guess, guess, krylov.start(guess.residual))

    def step(self, problem: Problem, state: State) -> State:
        is_unsolved = _is_unsolved(problem, state.best)
        if state.trial is not None:
            state = _newton_step(problem, state, state.trial)
        elif _has_stalled(state.linear_norms, _STALL, is_unsolved & ~state.is_waiting):
            state = _after_stall(problem, state)
        base, set_up = state.base, state.set_up
        if set_up is None:
            set_up = problem.set_up(base.u, state.learned)
            state = state._replace(set_up=set_up, is_exact=True)
        # A cycle that overflows then merely stalls.
        correction = set_up.cycle(state.linear.residual).nan_to_num_(0, 0, 0)
        image = set_up.matrix(correction) if state.is_exact or not state.linear_norms else None
        if not state.is_exact:
            believed, image = image, _directional_derivative(problem, base, correction)
            if believed is not None and _has_drifted(believed, image):
                state = state._replace(set_up=None)
        assert image is not None
        longest = 0 if state.learned else min(_LAST_MEMORY, _MOST_REMEMBERED // image.numel())
        linear = krylov.improve(state.linear, correction, image, memory=max(_MEMORY, longest))

        left = krylov.sizes(linear.residual)
        state = state._replace(linear=linear, linear_norms=(*state.linear_norms, left))
        may_be_done = (left <= problem.tolerance * problem.reference)[is_unsolved].all()
        if state.looks_linear and len(state.linear_norms) % _CHECK_EVERY and not may_be_done:
            return state
        return _checked(problem, state)

    def read(self, problem: Problem, state: State) -> Tensor:
        return state.best.u

    def error(self, problem: Problem, state: State) -> krylov.Sizes:
        return state.best.norms / problem.reference


def evaluated(function: Callable[[Tensor], Tensor], u: Tensor) -> Point:
    residual = function(u)
    return Point(u, residual, krylov.sizes(residual))


def _checked(problem: Problem, state: State) -> State:
    """Evaluate the true residual, and decide whether it is time for a Newton step."""
    base, linear, left = state.base, state.linear, state.linear_norms[-1]
    trial = evaluated(problem.residual, base.u - linear.solution)
    best = trial.where(trial.norms < state.best.norms, state.best)
    mismatch = krylov.sizes(trial.residual - linear.residual)
    is_ready = ~(mismatch < left) & (left <= _LOOSEST_FORCING * base.norms)
    return state._replace(
        best=best,
        trial=trial if is_ready[_is_unsolved(problem, best)].all() else None,
        is_waiting=is_ready,
        looks_linear=bool((mismatch <= _ROUNDING * (base.norms - left)).all()),
    )


def _newton_step(problem: Problem, state: State, trial: Point) -> State:
    """Move the base towards `trial`, as far as lowers the residual."""
    base, is_unsolved = state.base, _is_unsolved(problem, state.best)
    lengths = np.ones_like(base.norms)
    for _ in range(_HALVINGS):
        is_lower = trial.norms <= (1 - _SUFFICIENT_DECREASE * lengths) * base.norms
        if is_lower[is_unsolved].all():
            break
        lengths = np.where(is_lower, lengths, lengths / 2)
        trial = evaluated(
            problem.residual, base.u - _by_sample(lengths, base.u) * state.linear.solution
        )
    else:
        raise _failure(problem, state, "no part of Newton's step lowers the residual")
    best = trial.where(trial.norms < state.best.norms, state.best)
    base_norms = (*state.base_norms, base.norms)
    if _has_stalled(base_norms, _NEWTON_STALL, is_unsolved):
        raise _failure(problem, state, "Newton's method stalled")
    linear = krylov.start(best.residual)
    return State(best, best, linear, state.set_up, learned=state.learned, base_norms=base_norms)


def _after_stall(problem: Problem, state: State) -> State:
    """Start again from the best point so far, with a fresh cycle or else the classical one."""
    if state.is_exact and not state.learned:
        raise _failure(problem, state, "the linearised equation could not be solved")
    best, learned = state.best, state.learned and not state.is_exact
    linear = krylov.start(best.residual)
    return State(best, best, linear, learned=learned, base_norms=state.base_norms)


def _directional_derivative(problem: Problem, base: Point, direction: Tensor) -> Tensor:
    """The Jacobian at the base times `direction`, by one finite difference."""
    ratio = krylov.dot(base.u, base.u) / krylov.dot(direction, direction)
    step = _DIFFERENCE_STEP * ratio.sqrt().where(ratio.isfinite() & (ratio > 0), 1)
    return (problem.residual(base.u.addcmul(step, direction)) - base.residual).div_(step)


def _has_drifted(believed: Tensor, true: Tensor) -> bool:
    least = np.minimum(krylov.sizes(believed), krylov.sizes(true))
    return not (krylov.sizes(believed - true) <= _DRIFT * least).all()


def _has_stalled(
    norms: tuple[krylov.Sizes, ...], rule: tuple[int, float], among: krylov.Sizes
) -> bool:
    steps, share = rule
    return len(norms) > steps and not (norms[-1] <= share * norms[-1 - steps])[among].all()


def _is_unsolved(problem: Problem, point: Point) -> krylov.Sizes:
    return point.norms > problem.tolerance * problem.reference


def _by_sample(values: krylov.Sizes, like: Tensor) -> Tensor:
    return like.new_tensor(values).view(-1, *[1] * (like.ndim - 1))


def _failure(problem: Problem, state: State, cause: str) -> ConvergenceError:
    reached = (state.best.norms / problem.reference).max()
    return ConvergenceError(
        f"the solve stopped at a relative residual of {reached:.3g}, above its tolerance of "
        f"{problem.tolerance:.3g}: {cause}. The equation may have no solution, or need a "
        f"{keyword('guess')} nearer to it; a very small residual may be the limit of rounding"
    )
