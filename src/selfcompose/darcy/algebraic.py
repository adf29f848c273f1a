"""An algebraic multigrid cycle. It costs several geometric ones, but copes with any medium.

A correction that is constant on each group of `aggregation.py` is too small, and the more so the
more levels it passes. So each coarse level takes two steps of conjugate gradients, which rescale
it. This is the K-cycle of Notay and Vassilevski (2008). It smooths by Gauss-Seidel, forward before
the correction and backward after it. `hierarchy.py` describes the storage.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from selfcompose.core.compiled import exact_kernel, kernel
from selfcompose.darcy.aggregation import network_of_grid
from selfcompose.darcy.hierarchy import Hierarchy, hierarchy_of
from selfcompose.darcy.layout import Flat, at
from selfcompose.darcy.tasks import Plan, Stage, next_task

_TASK_NODES = 2**11
"""In one task of `tasks.py`. They take some microseconds."""

_WORK_RATIO = 0.9
"""A level takes two steps only if all visits to it then cost less than the finest level times this
ratio to the power of its number. So a cycle's cost stays in proportion to the finest level's."""

_LEAST_NOVELTY = 1e-12
"""The share of the second step's energy that must be new. Any less is taken for rounding."""

_READ, _FORWARD, _RESIDUAL, _RESTRICT, _SOLVE, _CORRECT, _BACKWARD, _WRITE = range(8)
"""The kinds of stage in a V-cycle."""
_FIRST_SUMS, _FIRST_LENGTH, _FIRST_STEP, _SECOND_SUMS, _SECOND_LENGTH, _SECOND_STEP = range(8, 14)
"""Those of the two steps of conjugate gradients."""


class AlgebraicMultigrid:
    """The cycle for one operator. It does not change once it is built.

    Args:
        edges: The conductances, shaped (family, node) in the layout of `layout.py`.
        offsets: For each family, the distance between an edge's two nodes.
        free: Whether each node is an unknown. Each must have some path to a fixed node.
    """

    def __init__(self, edges: Flat, offsets: Flat, free: Flat) -> None:
        self.unknowns = np.flatnonzero(free).astype(np.uint32)
        self.hierarchy, orderings = hierarchy_of(network_of_grid(edges, offsets, self.unknowns))
        self.places, bounds = orderings[0].places, self.hierarchy.bounds
        colours = [
            (order.colours + bounds[level]).tolist() for level, order in enumerate(orderings)
        ]
        costs = (np.diff(bounds) + 2 * np.diff(self.hierarchy.starts[0, bounds])).tolist()
        stages = [
            Stage(_READ, 0, 0, len(self.unknowns)),
            *_k_cycle(colours, costs, level=0, visits=1),
            Stage(_WRITE, 0, 0, len(self.unknowns)),
        ]
        self.plan = Plan.of(stages, _TASK_NODES)

    def workspace(self) -> Flat:
        """Room for five vectors on all levels. Each solve needs its own."""
        return np.zeros((5, self.hierarchy.bounds[-1] + 1))

    def cycle(self, load: Flat, norm: float, out: Flat, workspace: Flat) -> None:
        """Like `Multigrid.cycle`. It leaves the fixed nodes of `out` as they are."""
        sums, lengths = (
            np.empty((len(self.plan.tasks), 3)),
            np.empty((len(self.hierarchy.bounds), 3)),
        )
        grid = self.unknowns, self.places
        self.plan.run(_work, self.hierarchy, grid, load, out, workspace, sums, lengths)


def _k_cycle(
    colours: list[list[int]], costs: list[int], level: int, visits: int
) -> Iterator[Stage]:
    """The stages that solve a level's equations approximately.

    Args:
        colours: For each level, where each colour begins and where the last one ends.
        costs: Of a sweep on each level.
        level: The one to solve.
        visits: How often that is asked for in a whole cycle.
    """
    first, stop = colours[level][0], colours[level][-1]

    def stage(kind: int) -> Stage:
        is_serial = kind in (_RESTRICT, _SOLVE, _FIRST_LENGTH, _SECOND_LENGTH)
        return Stage(kind, level, first, stop, is_serial)

    if level == len(colours) - 1:
        yield stage(_SOLVE)
        return
    steps = 2 if 2 * visits * costs[level] < _WORK_RATIO**level * costs[0] else 1
    parts = list(pairwise(colours[level])) if stop - first > _TASK_NODES else [(first, stop)]
    v_cycle = [
        *(Stage(_FORWARD, level, *part) for part in parts),
        *map(stage, (_RESIDUAL, _RESTRICT)),
        *_k_cycle(colours, costs, level + 1, visits * steps),
        stage(_CORRECT),
        *(Stage(_BACKWARD, level, *part) for part in reversed(parts)),
    ]
    yield from v_cycle
    if steps == 2:
        yield from map(stage, (_FIRST_SUMS, _FIRST_LENGTH, _FIRST_STEP))
        yield from v_cycle
        yield from map(stage, (_SECOND_SUMS, _SECOND_LENGTH, _SECOND_STEP))


@exact_kernel
def _work(
    tasks: Flat,
    counters: Flat,
    hierarchy: Hierarchy,
    grid: tuple[Flat, Flat],
    given: Flat,
    out: Flat,
    workspace: Flat,
    sums: Flat,
    lengths: Flat,
) -> None:
    """`sums` holds each task's part of some inner products, and `lengths` each level's steps."""
    bounds, starts, neighbours, conductances, ground, inverse_diagonal, groups, factors = hierarchy
    earlier, later = (starts[0], neighbours, conductances), (starts[1], neighbours, conductances)
    load, u, residual = workspace[0], workspace[1], workspace[2]
    direction, image = workspace[3], workspace[4]
    unknowns, places = grid
    task = next_task(tasks, counters, np.int64(-1))
    while task >= 0:
        kind, level = tasks[task, 1], tasks[task, 2]
        first, stop = at(tasks[task, 3]), at(tasks[task, 4])
        if kind == _READ:
            for i in range(first, stop):
                load[places[i]] = given[unknowns[i]]
        elif kind == _FORWARD:
            # The later nodes are still zero.
            for i in range(first, stop):
                u[i] = (load[i] + _inflow(earlier, i, u)) * inverse_diagonal[i]
        elif kind == _RESIDUAL:
            # A node's equation held once it was relaxed. What upsets it is the later nodes' inflow.
            for i in range(first, stop):
                residual[i] = _inflow(later, i, u)
        elif kind == _RESTRICT:
            for i in range(stop, at(bounds[level + 2])):
                load[i] = 0
            for i in range(first, stop):
                load[groups[i]] += residual[i]
        elif kind == _SOLVE:
            _substitute(factors, load[first:stop], u[first:stop])
        elif kind == _CORRECT:
            for i in range(first, stop):
                u[i] += u[groups[i]]
        elif kind == _BACKWARD:
            for n in range(stop - first):
                back = stop - n - at(1)
                inflow = _inflow(earlier, back, u) + _inflow(later, back, u)
                u[back] = (load[back] + inflow) * inverse_diagonal[back]
        elif kind == _WRITE:
            for i in range(first, stop):
                out[unknowns[i]] = u[places[i]]
        elif kind == _FIRST_SUMS:
            energy = work = 0.0
            for i in range(first, stop):
                image[i] = ground[i] * u[i] + _outflow(earlier, i, u) + _outflow(later, i, u)
                energy, work = energy + u[i] * image[i], work + u[i] * load[i]
            sums[task, 0], sums[task, 1], sums[task, 2] = energy, work, 0
        elif kind == _FIRST_STEP:
            length = lengths[level, 0]
            for i in range(first, stop):
                direction[i], load[i] = u[i], load[i] - length * image[i]
        elif kind == _SECOND_SUMS:
            energy = work = overlap = 0.0
            for i in range(first, stop):
                energy += ground[i] * u[i] * u[i] + _energy(earlier, i, u)
                work, overlap = work + u[i] * load[i], overlap + u[i] * image[i]
            sums[task, 0], sums[task, 1], sums[task, 2] = energy, work, overlap
        elif kind == _SECOND_STEP:
            length, second_length = lengths[level, 0], lengths[level, 1]
            for i in range(first, stop):
                u[i] = length * direction[i] + second_length * u[i]
        else:
            _choose_lengths(tasks, task, sums, lengths[level])
        task = next_task(tasks, counters, task)


@exact_kernel
def _choose_lengths(tasks: Flat, task: int, sums: Flat, lengths: Flat) -> None:
    """The multiples of the first and second direction that minimise the error's energy.

    `lengths` holds those two, and then the first direction's energy.
    """
    energy = work = overlap = 0.0
    part = task - 1
    while tasks[part, 1] == tasks[task - 1, 1]:
        energy, work, overlap = (
            energy + sums[part, 0],
            work + sums[part, 1],
            overlap + sums[part, 2],
        )
        part -= 1
    if tasks[task, 1] == _FIRST_LENGTH:
        lengths[2] = energy if energy > 0 else np.inf
        lengths[0] = work / lengths[2]
    else:
        share = overlap / lengths[2]
        new_energy = energy - share * overlap
        lengths[1] = work / new_energy if new_energy > _LEAST_NOVELTY * energy else 0
        lengths[0] -= share * lengths[1]


type _Edges = tuple[Flat, Flat, Flat]
"""Where each node's edges in one direction begin, and all the neighbours and conductances."""


@exact_kernel
def _inflow(edges: _Edges, i: Any, u: Flat) -> float:
    """What would flow into node `i` if it were at zero."""
    starts, neighbours, conductances = edges
    total = 0.0
    for edge in range(at(starts[i]), at(starts[i + at(1)])):
        total += conductances[edge] * u[neighbours[edge]]
    return total


@exact_kernel
def _outflow(edges: _Edges, i: Any, u: Flat) -> float:
    """What flows out of node `i`. Taking differences first keeps a pocket's leak exact."""
    starts, neighbours, conductances = edges
    total = 0.0
    for edge in range(at(starts[i]), at(starts[i + at(1)])):
        total += conductances[edge] * (u[i] - u[neighbours[edge]])
    return total


@exact_kernel
def _energy(edges: _Edges, i: Any, u: Flat) -> float:
    starts, neighbours, conductances = edges
    total = 0.0
    for edge in range(at(starts[i]), at(starts[i + at(1)])):
        difference = u[i] - u[neighbours[edge]]
        total += conductances[edge] * difference * difference
    return total


@kernel
def _substitute(factors: Flat, load: Flat, u: Flat) -> None:
    """Solve the coarsest level, forward and then backward."""
    for i in range(len(u)):
        total = load[i]
        for j in range(i):
            total += factors[i, j] * u[j]
        u[i] = total
    for i in range(len(u) - 1, -1, -1):
        total = u[i] * factors[i, i]
        for j in range(at(i + 1), at(len(u))):
            total += factors[i, j] * u[j]
        u[i] = total
