"""The reference solver for the open domain. It learns nothing, and extrapolates nothing.

It minimises the true residual by the generalised conjugate residual method, with a long memory and
in double precision, and it stops on that residual.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from selfcompose.core import krylov
from selfcompose.core.errors import ConvergenceError
from selfcompose.ultrasound.waves.scattering import Scatterer

DEFAULT_TOLERANCE = 1e-7
"""On the field's error. It gives a residual of 1e-10."""
RESIDUAL_PER_ERROR = 1e-3
"""The residual to stop at, over the tolerance. Strong scattering makes the error much larger."""
MAX_DEPTH = 10_000
"""More steps than the rule on stalling allows at any tolerance, so that rule is what decides."""

_HISTORY_BYTES = 2**30
"""The memory for past directions. The more are kept, the fewer steps are needed."""
_LEAST_MEMORY = 8
"""The directions that are kept however large they are."""
_STALL_STEPS = 200
"""The solve is given up when so many steps fail to halve the residual."""


class Context(NamedTuple):
    scatterer: Scatterer
    approximate: Callable[[Tensor], Tensor] | None
    """An approximate Green's operator of the medium, as a preconditioner."""


class State(NamedTuple):
    iterate: krylov.Iterate
    size: krylov.Sizes
    """The norm of each right-hand side."""
    residuals: tuple[krylov.Sizes, ...] = ()
    """The relative residuals after the most recent steps."""


class ReferenceIteration:
    """A `loop.ConvergentIteration` from incident fields to contrast sources, both on the box."""

    def start(self, context: Context, incident: Tensor) -> State:
        load = context.scatterer.potential * incident
        size = krylov.sizes(load)
        return State(krylov.start(load), size + (size == 0))

    def step(self, context: Context, state: State) -> State:
        if len(state.residuals) == _STALL_STEPS:
            earlier, latest = state.residuals[0].max(), state.residuals[-1].max()
            if not latest < earlier / 2:
                raise ConvergenceError(
                    f"the solve stalled at a residual of {latest:.3g}; "
                    "the medium scatters too strongly for its size"
                )
        scatterer, step = context.scatterer, state.iterate.residual
        if context.approximate is not None:
            step = step.addcmul(scatterer.potential, context.approximate(step))
        memory = max(_LEAST_MEMORY, _HISTORY_BYTES // (2 * step.nbytes))
        iterate = krylov.improve(state.iterate, step, scatterer.apply(step), memory=memory)
        residuals = (*state.residuals, krylov.sizes(iterate.residual) / state.size)
        return State(iterate, state.size, residuals[-_STALL_STEPS:])

    def read(self, context: Context, state: State) -> Tensor:
        return state.iterate.solution

    def error(self, context: Context, state: State) -> krylov.Sizes:
        """A generous estimate of the fields' relative error."""
        return state.residuals[-1] / RESIDUAL_PER_ERROR
