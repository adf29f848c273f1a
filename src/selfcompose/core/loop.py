"""The one loop. Every answer in selfcompose comes from one step, applied again and again.

The functions here own that loop, and know nothing of networks or equations. What they run is an
`Iteration`: a neural operator, the Darcy solver or the wave solver.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf, isnan
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from selfcompose.core.errors import ConvergenceError, InputError, keyword


class Iteration[Context, Source, State, Solution](Protocol):
    """A method that improves a state by repeating one step.

    The context holds all that depends on the medium alone. It is a plain value that no method
    changes, so one context serves any number of sources, steps and threads.
    """

    def start(self, context: Context, source: Source, /) -> State:
        """The state before the first step."""

    def step(self, context: Context, state: State, /) -> State:
        """The state after one more step, which the paper calls a composition."""

    def read(self, context: Context, state: State, /) -> Solution:
        """The solution that a state holds."""


class ConvergentIteration[Context, Source, State, Solution](
    Iteration[Context, Source, State, Solution], Protocol
):
    """An iteration that can estimate its own error, and so can work to a tolerance."""

    def error(self, context: Context, state: State, /) -> NDArray[np.floating]:
        """An estimate of each sample's relative error."""


class Converged[State](NamedTuple):
    state: State
    depth: int
    """The number of steps that were taken."""


def states[Context, Source, State, Solution](
    iteration: Iteration[Context, Source, State, Solution], context: Context, source: Source
) -> Iterator[State]:
    """Yield the state after each step, without end."""
    state = iteration.start(context, source)
    while True:
        state = iteration.step(context, state)
        yield state


def states_at[Context, Source, State, Solution](
    iteration: Iteration[Context, Source, State, Solution],
    context: Context,
    source: Source,
    depths: Sequence[int],
) -> Iterator[State]:
    """Yield the state at each of `depths`, which must rise."""
    if not depths or depths[0] < 1:
        raise InputError(f"{keyword('depth')} must be at least 1")
    numbered = enumerate(islice(states(iteration, context, source), depths[-1]), start=1)
    return (state for depth, state in numbered if depth in depths)


def state_at[Context, Source, State, Solution](
    iteration: Iteration[Context, Source, State, Solution],
    context: Context,
    source: Source,
    depth: int,
) -> State:
    """The state after `depth` steps."""
    return next(states_at(iteration, context, source, [depth]))


def converge[Context, Source, State, Solution](
    iteration: ConvergentIteration[Context, Source, State, Solution],
    context: Context,
    source: Source,
    tolerance: float,
    max_depth: int,
) -> Converged[State]:
    """Step until every sample's estimated error is within `tolerance`.

    Raises:
        ConvergenceError: If `max_depth` steps do not get there.
    """
    error = inf
    for depth, state in enumerate(islice(states(iteration, context, source), max_depth), start=1):
        error = float(iteration.error(context, state).max())
        if error <= tolerance:
            return Converged(state, depth)
        if isnan(error):
            break
    raise ConvergenceError(
        f"the solve did not reach its tolerance of {tolerance:.3g} within {max_depth} "
        f"compositions; its estimated error is {error:.3g}"
    )
