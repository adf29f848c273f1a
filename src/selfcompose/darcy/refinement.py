"""Solve a stencil's equations to a tolerance, in spite of rounding.

The iteration updates its residual, and the rounding of those updates acts as a source. A pocket
magnifies that by the contrast. So at high contrast the result is checked, and corrected, by
iterative refinement (Wilkinson, 1963). The flows of each correction are added to those before, and
are never found again from the sum of the pressures. They thus balance even in a region that
conducts so well that its differences of pressure are lost to rounding.
"""

from typing import NamedTuple

import numpy as np

from selfcompose.core import loop
from selfcompose.core.errors import ConvergenceError
from selfcompose.darcy import conjugate
from selfcompose.darcy.iteration import (
    FLOOR,
    DarcySolver,
    Earlier,
    Problem,
    State,
    flow_scale,
    greatest,
    nodewise_size,
)
from selfcompose.darcy.layout import Flat
from selfcompose.darcy.stencil import Stencil

MAX_DEPTH = 500
"""A solve fails after so many steps. The hardest media that converge at all need far fewer."""

_ALGEBRAIC_CONTRAST = 1e10
"""With pockets and a greater contrast, the algebraic cycle is used from the start. The geometric
one gains under a digit a step, so it could hardly prove a tolerance before its last depth."""

_PHASE_CONTRAST, _PHASE_JUMP = 2e4, 0.1
"""So it is above this contrast, if a single jump makes up this share of it. The geometric cycle
seldom keeps such phases apart. Both were set by trial, on channels and islands."""

_DRIFT = 1e-13
"""Times the contrast, a bound on the error that rounding hides from the iteration. It is the
precision with a margin of some hundreds, and was checked with benchmarks/darcy_pockets.py."""

_MOST_REFINEMENTS = 6
"""Each refinement gains several digits if it gains any, so more would not help."""

_LEAST_NODEWISE_ERROR = 1e-11
"""What rounding alone changes a node by, relative to a floor of a thousandth of its size."""

_SOLVER = DarcySolver()


class Solution(NamedTuple):
    pressure: Flat
    depth: int
    """The number of steps in all."""
    residual: float
    """The greatest imbalance of a node over the greatest flow, if flows were asked for. If not,
    the residual's norm over the source's."""


def may_drift(stencil: Stencil, tolerance: float) -> bool:
    """Whether rounding could move a pocket by as much as the tolerance."""
    contrast = stencil.contrast
    return stencil.may_have_pockets and _DRIFT * contrast.greatest >= tolerance * contrast.least


def converge(
    stencil: Stencil, source: Flat, tolerance: float, flows: Flat | None = None, drop: float = 0.0
) -> Solution:
    """Find the pressure whose flows balance `source`.

    Args:
        stencil: The operator.
        source: Of moderate size, and zero at all fixed nodes but the pins.
        tolerance: On the relative error.
        flows: If given, the flows with zero pressure at all unknowns, which the boundary drives.
            The solution's flows are added to them, and must then balance at each node.
        drop: The size of the pressures that drive `flows`.
    """
    load = source if flows is None else stencil.imbalance(source, flows)
    load[stencil.pins] = 0
    algebraic = _suits_algebraic_cycle(stencil)
    # Balancing the flows takes about as many steps as meeting the tolerance at each node.
    is_nodewise = stencil.may_have_pockets or flows is not None
    floors = _floors(stencil, source, drop, algebraic) if is_nodewise else None
    problem = Problem(load, algebraic, floors, flows, tolerance=tolerance)
    state, depth = _iterate(stencil, problem)
    pressure = state.iterate.solution
    moved = last = np.inf if may_drift(stencil, tolerance) else 0.0
    if flows is None and not moved:
        return Solution(pressure, depth, state.relative_residual)

    all_flows = np.zeros_like(stencil.edges) if flows is None else flows
    earlier = Earlier(pressure, state.iterate.solution_norm, state.load_norm)
    for refinements in range(_MOST_REFINEMENTS + 1):
        greatest_flow = stencil.add_flows(state.iterate.solution, all_flows)
        load = stencil.imbalance(source, all_flows)
        unbalanced = greatest(load) / flow_scale(stencil, greatest_flow, pressure)
        is_balanced = flows is None or unbalanced <= tolerance
        if is_balanced and moved <= max(tolerance, _LEAST_NODEWISE_ERROR):
            return Solution(
                pressure, depth, state.relative_residual if flows is None else unbalanced
            )
        if refinements == _MOST_REFINEMENTS:
            break
        load[stencil.pins] = 0
        algebraic = state.algebraic_from is not None
        state, steps = _iterate(
            stencil, problem._replace(load=load, algebraic=algebraic, earlier=earlier)
        )
        depth += steps
        pressure += state.iterate.solution
        if floors is not None:
            before, last = last, nodewise_size(stencil, state.iterate.solution, pressure, floors)
            # Where rounding is as large as a pocket's leak, one small correction may be luck.
            moved = max(before, last) if _is_beyond_precision(stencil) else last
    left = (
        f"an error of {moved:.2g} behind a barrier"
        if is_balanced
        else f"an imbalance of {unbalanced:.2g}"
    )
    raise ConvergenceError(
        f"the solve did not reach its tolerance of {tolerance:.3g}: at a contrast of "
        f"{stencil.contrast.ratio:.2g}, rounding leaves {left}"
    )


def _suits_algebraic_cycle(stencil: Stencil) -> bool:
    _, _, ratio, jump = stencil.contrast
    has_phases = ratio > _PHASE_CONTRAST and jump > _PHASE_JUMP * ratio
    return not stencil.is_regular or has_phases or ratio > _ALGEBRAIC_CONTRAST


def _is_beyond_precision(stencil: Stencil) -> bool:
    return bool(stencil.contrast.ratio * np.finfo(float).eps >= 1)


def _iterate(stencil: Stencil, problem: Problem) -> loop.Converged[State]:
    try:
        return loop.converge(_SOLVER, stencil, problem, problem.tolerance, MAX_DEPTH)
    except ConvergenceError as error:
        if not _is_beyond_precision(stencil):
            raise
        contrast = stencil.contrast.ratio
        raise ConvergenceError(
            f"{error}. The likely cause is the coefficient's contrast of {contrast:.2g}, which "
            "is beyond double precision; raise its least values"
        ) from None


def _floors(stencil: Stencil, source: Flat, drop: float, algebraic: bool) -> Flat:
    """The size at each node below which a relative error has no meaning.

    Where sources of both signs cancel, the solution is near zero, and its error is measured
    against the solution for |f|, of which one cycle gives the size. Far from every source that too
    is near zero, so nothing is measured against less than the greatest value over the contrast.
    The pressures of the boundary add their own size everywhere.
    """
    load, sizes = abs(source), np.zeros_like(source)
    load[stencil.pins] = 0
    if norm := conjugate.norm(load):
        stencil.cycle(algebraic)(load, norm, sizes)
        np.abs(sizes, out=sizes)
    np.maximum(sizes, max(sizes.max() / stencil.contrast.ratio, drop), out=sizes)
    sizes *= FLOOR
    return sizes
