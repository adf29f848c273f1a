"""Darcy flow as an `Iteration`: each step is one multigrid cycle and one of conjugate gradients.

It starts with the fast geometric cycle, and changes to the algebraic one if that stalls.

The error is estimated from the changes that the steps make: if they shrink like a geometric
series, the sum of those still to come is the error. That fails in a pocket, a region that barriers
nearly cut off. The geometric cycle may not see the barriers, and then corrects the pocket's level
by as little as its error over the contrast. Neither the changes nor the residual show that error,
and a small pocket hardly counts in a norm. So where there may be pockets, the changes are measured
node by node, and those of the geometric cycle are multiplied by the contrast.
"""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from selfcompose.core.compiled import kernel
from selfcompose.core.estimates import remaining
from selfcompose.darcy import conjugate
from selfcompose.darcy.layout import Flat, at
from selfcompose.darcy.stencil import Cycle, Stencil
from selfcompose.darcy.tasks import in_shares

# These five decide when the geometric cycle has stalled. They were set by trial, so that of the
# media in benchmarks/darcy_media.py only those with channels change cycle, and do so early.
_SLOW_RATIO = 0.4
"""A ratio of one change to the one before, at which the algebraic cycle would be the faster."""
_PLATEAU = 0.33
"""With pockets, it has stalled as soon as two steps in a row leave this share of the change."""
_FIRST_CHECK = 4
"""From this depth on, it has stalled if all steps together gained less than one slow step."""
_SECOND_CHECK = 12
"""From this depth on, it has stalled if the average step was slow."""
_LAST_GEOMETRIC_DEPTH = 30
"""At this depth it has stalled in any case."""

# The rest shape the estimate of the error. They were set by trial against direct solutions, of
# random media like those of benchmarks/darcy_pockets.py.
_SAFETY_FACTOR = 2.0
"""Multiplies the sum of the changes still to come."""
_GEOMETRIC_SERIES = (0.1, 3)
"""Each change to come is taken to be at least this share of the one before, and to shrink no faster
than the worst of so many recent ones."""
_ALGEBRAIC_SERIES = (0.4, 5)
"""The same for the algebraic cycle, which converges more slowly and less evenly."""
_RESIDUAL_OVER_ERROR = 300.0
"""The relative error is taken to be at least the relative residual divided by this."""
_MILD_CONTRAST = 30.0
"""Above this contrast, even a smooth coefficient may hold a region that drains slowly."""
_DRAINED_RESIDUAL = 3e-4
"""The relative residual that shows such regions to have drained, however loose the tolerance."""

FLOOR = 1e-3
"""The share of a typical value below which a node's own value no longer tightens its tolerance."""

_LEAST_FLOW = 1e-6
"""Where nothing flows, the balance is measured against this share of what the weakest edge would
carry under the greatest pressure."""


class Earlier(NamedTuple):
    solution: Flat
    solution_norm: float
    load_norm: float


class Problem(NamedTuple):
    """What a solve starts from. A model of fixed depth needs only the load."""

    load: Flat
    """The right-hand side, which is zero at the fixed nodes."""
    algebraic: bool = False
    """Whether to use the algebraic cycle from the start."""
    floors: Flat | None = None
    """If the tolerance is to hold at each node, the least size against which it is measured."""
    flows: Flat | None = None
    """Flows to which the solution's will be added, if the sums must balance at each node."""
    earlier: Earlier | None = None
    """If the solution is a correction, what it corrects. Errors are then relative to that."""
    tolerance: float = inf
    """The dearer parts of the estimate are skipped while the rest of it exceeds this."""


class State(NamedTuple):
    problem: Problem
    load_norm: float
    iterate: conjugate.Iterate
    cycle: Cycle
    algebraic_from: int | None
    """The depth after which the algebraic cycle took over, if it has."""
    changes: tuple[float, ...] = ()
    """The norm of what each step added to the solution."""

    @property
    def depth(self) -> int:
        return len(self.changes)

    @property
    def relative_residual(self) -> float:
        return self.iterate.residual_norm / (self.load_norm or 1)

    def copy(self) -> State:
        """A state that later steps from this one leave as it is."""
        return self._replace(iterate=self.iterate._replace(vectors=self.iterate.vectors.copy()))


class DarcySolver:
    """A `loop.ConvergentIteration` whose context is a `Stencil`, for one source at a time.

    A step works in the vectors of the state that it is given; see `State.copy`.
    """

    def start(self, stencil: Stencil, problem: Problem) -> State:
        iterate = conjugate.start(problem.load)
        load_norm = problem.earlier.load_norm if problem.earlier else iterate.residual_norm
        cycle = stencil.cycle(problem.algebraic)
        return State(problem, load_norm, iterate, cycle, 0 if problem.algebraic else None)

    def step(self, stencil: Stencil, state: State) -> State:
        if state.algebraic_from is None and _has_stalled(stencil, state):
            state = state._replace(algebraic_from=state.depth, cycle=stencil.cycle(algebraic=True))
        iterate = conjugate.improve(state.iterate, stencil, state.cycle)
        return state._replace(iterate=iterate, changes=(*state.changes, iterate.change))

    def read(self, stencil: Stencil, state: State) -> Flat:
        return state.iterate.solution

    def error(self, stencil: Stencil, state: State) -> NDArray[np.float64]:
        error = 0.0
        if state.iterate.residual_norm != 0:
            for measure in (_residual_error, _solution_error, _balance_error):
                error = np.maximum(error, measure(stencil, state))
                if error > state.problem.tolerance:
                    break
        return np.array([error])


def _residual_error(stencil: Stencil, state: State) -> float:
    """A check on the changes, which may miss a region that drains slowly."""
    if state.algebraic_from is not None and state.problem.floors is not None:
        # This cycle leaves no region behind, and the changes are measured in each.
        return 0.0
    if stencil.contrast.ratio > _MILD_CONTRAST and state.relative_residual > _DRAINED_RESIDUAL:
        return inf
    return state.relative_residual / _RESIDUAL_OVER_ERROR


def _solution_error(stencil: Stencil, state: State) -> float:
    """From the changes that are still to come."""
    problem, iterate, is_geometric = state.problem, state.iterate, state.algebraic_from is None
    least, window = _GEOMETRIC_SERIES if is_geometric else _ALGEBRAIC_SERIES
    whole = problem.earlier or iterate
    if not whole.solution_norm:
        return inf
    if (error := least * iterate.change / whole.solution_norm) > problem.tolerance:
        return error
    changes = np.array(state.changes[state.algebraic_from :])[:, None]
    to_come = _SAFETY_FACTOR * float(remaining(list(changes), least, window)[0])
    error = to_come / whole.solution_norm
    if len(stencil.pins) and 0 < error <= problem.tolerance:
        # The pressure at a pin is no natural zero, so it is the spread about the mean that counts.
        count = np.count_nonzero(stencil.free) + len(stencil.pins)
        error = to_come / sqrt(whole.solution_norm**2 - whole.solution.sum() ** 2 / count)
    if problem.floors is None or not 0 < error <= problem.tolerance:
        return error
    hidden = stencil.contrast.ratio if is_geometric and stencil.may_have_pockets else 1
    # The changes to come are taken to be spread over the nodes as the last one was.
    spread = nodewise_size(stencil, iterate.direction, whole.solution, problem.floors)
    return max(error, to_come * hidden * spread / iterate.direction_norm)


def _balance_error(stencil: Stencil, state: State) -> float:
    """The greatest residual of any node, relative to the greatest flow."""
    flows, (solution, residual) = state.problem.flows, state.iterate.vectors[:2]
    if flows is None:
        return 0.0
    # A pin takes up the sum of its cluster's residuals.
    worst = max(greatest(residual), abs(residual.sum()) if len(stencil.pins) else 0)
    greatest_flow = stencil.add_flows(solution, flows, keep=False)
    whole = state.problem.earlier or state.iterate
    return worst / flow_scale(stencil, greatest_flow, whole.solution)


def flow_scale(stencil: Stencil, greatest_flow: float, solution: Flat) -> float:
    """What the imbalance of a node is measured against."""
    least = _LEAST_FLOW * stencil.contrast.least * greatest(solution)
    return max(greatest_flow, least) or 1.0


def greatest(values: Flat) -> float:
    """The greatest modulus."""
    return float(max(values.max(), -values.min()))


def nodewise_size(stencil: Stencil, change: Flat, solution: Flat, floors: Flat) -> float:
    """The greatest change of any node, relative to the solution at that node or to its floor."""
    # Floors come from a flow that drains into the pins. Those may lie behind a barrier, and the
    # floors would then be far above any value of the solution.
    cap = FLOOR * greatest(solution) if len(stencil.pins) else 1e300
    return max(in_shares(_greatest_ratio, len(change), change, solution, floors, cap))


@kernel
def _greatest_ratio(
    first: int, stop: int, change: Flat, solution: Flat, floors: Flat, cap: float
) -> float:
    found = 0.0
    for p in range(at(first), at(stop)):
        size = max(abs(solution[p]), min(floors[p], cap), 1e-300)
        found = max(found, abs(change[p]) / size)
    return found


def _has_stalled(stencil: Stencil, state: State) -> bool:
    """Whether the geometric cycle converges too slowly."""
    changes, depth = state.changes, state.depth
    has_pockets = state.problem.floors is not None and stencil.may_have_pockets
    if depth < _FIRST_CHECK:
        return False
    if has_pockets and changes[-1] > _PLATEAU * changes[-3]:
        return True
    if depth >= _LAST_GEOMETRIC_DEPTH:
        return True
    if depth >= _SECOND_CHECK:
        allowed = _SLOW_RATIO**depth
    elif has_pockets:
        # With pockets, a slow start is seldom made up for, so only the first steps are forgiven.
        allowed = _SLOW_RATIO ** (1 + depth - _FIRST_CHECK)
    else:
        allowed = _SLOW_RATIO
    return changes[-1] > allowed * changes[0]
