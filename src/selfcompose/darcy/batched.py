"""The Darcy solver as a layer of a network: a batch of conductances in torch, at a fixed depth."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.threads import in_parallel
from selfcompose.darcy.autograd import with_gradients
from selfcompose.darcy.conductances import differences
from selfcompose.darcy.iteration import DarcySolver, Problem, State
from selfcompose.darcy.layout import Flat, Shape, as_flat, as_grid, interior
from selfcompose.darcy.stencil import Stencil
from selfcompose.io.arrays import Values

_SOLVER = DarcySolver()


class Stencils(NamedTuple):
    conductances: Tensor
    """Shaped (operator, family, *nodes). Gradients flow to them."""
    each: list[Stencil]

    @classmethod
    def set_up(cls, conductances: Tensor, families: list[Shape]) -> Stencils:
        nodes = tuple(conductances.shape[2:])
        edges = as_flat(conductances.detach().double().numpy(force=True), nodes)
        each = in_parallel(lambda one: Stencil(one, nodes, families, adapts=False), list(edges))
        return cls(conductances, each)

    def paired[Item](self, items: Sequence[Item]) -> list[tuple[Stencil, Item]]:
        """Each operator may have several sources, which then lie next to each other."""
        return [(self.each[n * len(self.each) // len(items)], item) for n, item in enumerate(items)]


class States(NamedTuple):
    sources: Tensor
    """Shaped (sample, 1, *nodes). Gradients flow to them."""
    each: list[State]


class BatchedSolver:
    """A `loop.Iteration` that runs `DarcySolver` on each sample."""

    def start(self, stencils: Stencils, sources: Tensor) -> States:
        problems = _problems(sources.detach().double().numpy(force=True))
        each = in_parallel(lambda pair: _SOLVER.start(*pair), stencils.paired(problems))
        return States(sources, each)

    def step(self, stencils: Stencils, states: States) -> States:
        # A caller may read several depths, so the earlier states must stay as they are.
        pairs = stencils.paired(states.each)
        each = in_parallel(lambda pair: _SOLVER.step(pair[0], pair[1].copy()), pairs)
        return States(states.sources, each)

    def read(self, stencils: Stencils, states: States) -> Tensor:
        """Shaped like the sources. Its gradients come from an adjoint solve of the same depth."""
        nodes, depth = stencils.each[0].nodes, states.each[0].depth
        solutions = [state.iterate.solution for state in states.each]

        def adjoint_of(pair: tuple[Stencil, tuple[Problem, Flat]]) -> tuple[Flat, Flat]:
            stencil, (problem, u) = pair
            v = _SOLVER.read(stencil, loop.state_at(_SOLVER, stencil, problem, depth))
            return -differences(stencil, u) * differences(stencil, v), v

        def backward(gradients: Mapping[str, Values]) -> tuple[Values, Values]:
            given = list(zip(_problems(gradients["u"]), solutions, strict=True))
            by_edge, adjoints = zip(*in_parallel(adjoint_of, stencils.paired(given)), strict=True)
            # An operator that served several sources gets the sum of their gradients.
            by_operator = np.reshape(by_edge, (len(stencils.each), -1, *by_edge[0].shape)).sum(1)
            return as_grid(by_operator, nodes), as_grid(np.array(adjoints), nodes)

        results = {"u": as_grid(np.array(solutions)[:, None], nodes)}
        inputs = stencils.conductances, states.sources
        return with_gradients(results, inputs, backward, inputs[0].device)["u"].to(inputs[0].dtype)


def _problems(sources: Values) -> list[Problem]:
    nodes = sources.shape[2:]
    return list(map(Problem, as_flat(interior(sources[:, 0], len(nodes)), nodes, margin=1)))
