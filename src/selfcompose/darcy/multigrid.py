"""A geometric multigrid V-cycle for conductances between neighbours along the axes.

It smooths by red-black Gauss-Seidel. `levels.py` describes the grids and their storage, and
`coarse_grids.py` their equations. In the compiled loops, `p` is a place on a level and `q` is a
place on the next coarser one.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from selfcompose.core.compiled import kernel
from selfcompose.darcy.coarse_grids import Operators, operators_of, sort_by_colour
from selfcompose.darcy.contrast import Contrast
from selfcompose.darcy.layout import Flat, Shape, at
from selfcompose.darcy.levels import (
    TASK_NODES,
    Halving,
    Levels,
    colour_range,
    inner_part,
    levels_of,
    order_of_halving,
    place_behind,
    strides_on,
)
from selfcompose.darcy.tasks import Plan, Stage, next_task

_SAMPLING_STRIDE = 17
"""One edge in so many enters an axis's mean conductance, which only has to rank the axes. Any small
prime would do, since it seldom divides a row's length."""

_SINGLE_PRECISION_CONTRAST = 1e5
"""Below this ratio of typical conductances, the cycle runs in single precision. Of that format's
seven digits, a weak edge beside a strong one then keeps two, which is enough here."""

_WEAK_QUANTILE = 0.1
"""Edges below this quantile are not typical. If rounding in those few does spoil the cycle, it
stalls, and the algebraic one takes over."""

_SINGLE_PRECISION_RANGE = 1e12
"""Beyond this ratio of any two conductances, double precision is used in any case."""

_READ, _START, _RELAX, _RESIDUAL, _RESTRICT, _CLEAR, _INTERPOLATE, _WRITE = range(8)
"""The kinds of stage."""


class Multigrid:
    """The cycle for one operator. It does not change once it is built.

    Args:
        conductances: Shaped (axis, node), in the layout of `layout.py`. Those between two unknowns
            must be positive.
        nodes: The grid's shape.
        contrast: That of the conductances.
        adapts: Whether to spend more on flat cells and on slanted channels, where there are any. A
            model of fixed depth does not, since it is trained for the iterates of one cycle.
    """

    def __init__(self, conductances: Flat, nodes: Shape, contrast: Contrast, adapts: bool) -> None:
        # Dividing by the greatest conductance keeps single precision in range.
        self.scale = contrast.greatest
        sample = conductances[:, ::_SAMPLING_STRIDE] / self.scale
        # The sample of a tiny grid may hold nothing but the padding's zeros.
        axes = order_of_halving(nodes, sample.mean(axis=1) + np.finfo(np.float32).tiny)
        # The sweeps on the finest grid serve until some axis is halved for the second time.
        fresh = next((n for n, axis in enumerate(axes) if axis in axes[:n]), len(nodes))
        halving = Halving(nodes, axes, unsmoothed=(fresh if adapts else len(nodes)) - 1)
        self.levels, self.plan = levels_of(halving), _plan(halving)
        slanted = adapts and contrast.may_have_pockets
        dtype = np.float32 if _suits_single_precision(sample, contrast) else np.float64
        self.operators = operators_of(conductances, self.scale, halving, slanted, dtype)

    def workspace(self) -> Flat:
        """Room for the loads, solutions and residuals of all levels. Each solve needs its own."""
        return np.zeros((3, len(self.levels.free)), self.operators.edges.dtype)

    def cycle(self, load: Flat, norm: float, out: Flat, workspace: Flat) -> None:
        """Write an approximate solution to `out`, by a symmetric and positive definite map.

        Args:
            load: The right-hand side, which is zero at fixed nodes.
            norm: Its size. Dividing by it keeps single precision in range.
            out: Shaped like `load`.
            workspace: What `workspace` returned.
        """
        factors = 1 / norm if norm else 0.0, norm / self.scale
        out[-1] = 0  # This fixed node may have no partner of the other colour.
        self.plan.run(_work, self.levels, self.operators, load, out, factors, workspace)


def _suits_single_precision(sample: Flat, contrast: Contrast) -> bool:
    """`sample` holds some conductances along each axis."""
    span = contrast.greatest / contrast.least
    if not _SINGLE_PRECISION_CONTRAST < span < _SINGLE_PRECISION_RANGE:
        return span <= _SINGLE_PRECISION_CONTRAST
    weak = [np.quantile(edges[edges > 0], _WEAK_QUANTILE) for edges in sample if edges.any()]
    return bool(sample.mean(axis=1).max() < _SINGLE_PRECISION_CONTRAST * min(weak, default=0))


@lru_cache(maxsize=16)
def _plan(halving: Halving) -> Plan:
    levels = levels_of(halving)
    pairs = int(levels.starts[1]) // 2
    stages = [Stage(_READ, 0, 0, pairs), *_v_cycle(levels, 0), Stage(_WRITE, 0, 0, pairs)]
    return Plan.of(stages, TASK_NODES)


def _v_cycle(levels: Levels, level: int) -> Iterator[Stage]:
    """The stages that solve a level's equations approximately, starting from zero."""
    whole = levels.starts[level : level + 2].tolist()
    if level == len(levels.halved_axes):
        # The coarsest level has a single unknown.
        yield Stage(_START, level, *whole)
        return
    even, odd = (Stage(_RELAX, level, *colour_range(levels, level, colour)) for colour in (0, 1))
    sweeps = [even, odd] * int(levels.sweeps[level])
    if sweeps:
        # The odd nodes are relaxed last, so only the even ones have a residual.
        yield from (even._replace(kind=_START), *sweeps[1:], even._replace(kind=_RESIDUAL))
    else:
        yield Stage(_CLEAR, level, *whole)
    yield Stage(_RESTRICT, level, *levels.starts[level + 1 : level + 3].tolist())
    yield from _v_cycle(levels, level + 1)
    # Coarse nodes of one colour share no dropped node, so threads do not write to the same place.
    for colour in (0, 1):
        yield Stage(_INTERPOLATE, level, *colour_range(levels, level + 1, colour))
    # Smoothing in the opposite order makes the cycle symmetric.
    yield from reversed(sweeps)


@kernel
def _work(
    tasks: Flat,
    counters: Flat,
    levels: Levels,
    operators: Operators,
    given: Flat,
    out: Flat,
    factors: tuple[float, float],
    workspace: Flat,
) -> None:
    load, u, residual = workspace[0], workspace[1], workspace[2]
    odd_start = levels.starts[1] // 2 + 1
    inverse_diagonal = operators.inverse_diagonal
    task = next_task(tasks, counters, np.int64(-1))
    while task >= 0:
        _, kind, level, first, stop = tasks[task]
        if kind == _READ:
            sort_by_colour(first, stop, given, factors[0], odd_start, load)
        elif kind == _START:
            for p in range(at(first), at(stop)):
                u[p] = inverse_diagonal[p] * load[p]
        elif kind == _RELAX:
            _relax(levels, operators, level, first, stop, load, u, u)
        elif kind == _RESIDUAL:
            # It follows from what one more half sweep would change.
            _relax(levels, operators, level, first, stop, load, u, residual)
            for p in range(at(first), at(stop)):
                # At a fixed node the change is zero too.
                inverse = inverse_diagonal[p]
                residual[p] = (residual[p] - u[p]) / (inverse + np.float32(inverse == 0))
        elif kind == _RESTRICT:
            fine = residual if levels.sweeps[level] else load
            _restrict(levels, operators.weights, level, first, stop, fine, load)
        elif kind == _CLEAR:
            for p in range(at(first), at(stop)):
                u[p] = 0
        elif kind == _INTERPOLATE:
            _interpolate(levels, operators.weights, level, first, stop, u)
        else:
            for pair in range(first, stop):
                out[at(2 * pair)] = factors[1] * u[at(pair)]
                out[at(2 * pair + 1)] = factors[1] * u[at(odd_start + pair)]
        task = next_task(tasks, counters, task)


@kernel
def _relax(
    levels: Levels,
    operators: Operators,
    level: int,
    first: int,
    last: int,
    load: Flat,
    u: Flat,
    out: Flat,
) -> None:
    """Solve the equations of some nodes of one colour, each for its own node."""
    edges, inverse_diagonal = operators.edges, operators.inverse_diagonal
    strides = strides_on(levels, level, operators.nodes)
    first, last, to_other_colour = inner_part(levels, level, first, last)
    for p in range(first, last):
        total = load[at(p)]
        for axis in range(len(strides)):
            behind = p + (to_other_colour - strides[axis]) // 2
            ahead = behind + strides[axis]
            total += edges[axis, at(p)] * u[at(ahead)] + edges[axis, at(behind)] * u[at(behind)]
        out[at(p)] = inverse_diagonal[at(p)] * total


@kernel
def _restrict(
    levels: Levels, weights: Flat, level: int, first: int, last: int, residual: Flat, load: Flat
) -> None:
    """Gather the residuals of `level` into the loads of some nodes of the next coarser one."""
    start, stop, places = levels.starts[level], levels.starts[level + 1], levels.fine_places
    stride = levels.strides[level, levels.halved_axes[level]]
    for q in range(at(first), at(last)):
        if weights[0, q]:  # It is zero at fixed nodes.
            behind = place_behind(np.int64(places[q]), stride, start, stop)
            dropped = weights[0, q] * residual[at(behind)]
            dropped += weights[1, q] * residual[at(behind + stride)]
            load[q] = residual[places[q]] + dropped


@kernel
def _interpolate(levels: Levels, weights: Flat, level: int, first: int, last: int, u: Flat) -> None:
    """The transpose of `_restrict`. It adds coarse corrections to the solution of `level`."""
    start, stop, places = levels.starts[level], levels.starts[level + 1], levels.fine_places
    stride = levels.strides[level, levels.halved_axes[level]]
    for q in range(at(first), at(last)):
        if weights[0, q]:
            behind, correction = place_behind(np.int64(places[q]), stride, start, stop), u[q]
            u[at(behind)] += weights[0, q] * correction
            u[places[q]] += correction
            u[at(behind + stride)] += weights[1, q] * correction
