"""The wave solver's composition: correct the true residual by an approximate Green's operator.

Suppose that the contrast sources w leave the residual r in (I - V G) w = V u₀. If F were the
medium's own Green's operator, which gives the field of any sources in the medium, then r + V F r
would be exactly what w lacks. Each composition adds that correction with an approximate F: the
learned sweeps or a factorised stencil. A Krylov step on the true equation then chooses how much of
it to keep, so the answer does not depend on F, but only the number of compositions.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from selfcompose.core import krylov, loop
from selfcompose.ultrasound.waves import mixtures
from selfcompose.ultrasound.waves.scattering import Scatterer

_MEMORY = 4
"""The directions that the Krylov step keeps. Tissue seldom needs more compositions than this."""

# The stopping rule's constants were set by trial on generated breasts, against the reference.
_SAFETY_FACTOR = 2.0
"""Multiplies the extrapolated error."""
_LEAST_RATIO = 0.03
"""No composition is trusted to shrink the error by more than this factor."""
_WINDOW = 4
"""The number of recent changes from which the rate of convergence is taken."""
_STRONG_SCATTERING = 0.1
"""If the second composition changes the field by more than this, the medium may trap waves."""
_TRAPPED_DEPTH = 3
"""Up to this depth, trapped waves do not yet show in the rate of convergence."""
_TRAPPED_RATIO = 0.5
"""The rate of convergence that is assumed for them until they do."""


class Context(NamedTuple):
    scatterer: Scatterer
    approximate: Callable[[Tensor], Tensor]
    """F, from sources to roughly the field that they make in the medium."""
    is_direct: bool = False
    """Whether F is so accurate that one composition may be enough."""


class State(NamedTuple):
    """The contrast sources are `iterate.solution + correction`.

    The newest correction is kept apart, because its Krylov step costs a convolution. That is left
    to the next composition, so the last one never pays for it.
    """

    iterate: krylov.Iterate
    size: Tensor
    """The norm of each incident field."""
    field: Tensor | None = None
    """F r, which is what the correction adds to the total field."""
    correction: Tensor | None = None
    changes: tuple[krylov.Sizes, ...] = ()
    """How much each composition changed the field, relative to `size`."""


class WaveIteration:
    """A `loop.ConvergentIteration` from incident fields to contrast sources, both on the box."""

    def start(self, context: Context, incident: Tensor) -> State:
        size = krylov.norm(incident)
        return State(krylov.start(context.scatterer.potential * incident), size.where(size > 0, 1))

    def step(self, context: Context, state: State) -> State:
        iterate = state.iterate
        if state.correction is not None:
            image = context.scatterer.apply(state.correction)
            iterate = krylov.improve(iterate, state.correction, image, memory=_MEMORY)
        field = context.approximate(iterate.residual)
        correction = iterate.residual.addcmul(context.scatterer.potential, field)
        changes = (*state.changes, krylov.sizes(field) / state.size.numpy(force=True))
        return State(iterate, state.size, field, correction, changes)

    def read(self, context: Context, state: State) -> Tensor:
        assert state.correction is not None
        if not state.iterate.history:
            return state.correction
        return state.correction + state.iterate.solution

    def error(self, context: Context, state: State) -> krylov.Sizes:
        """An estimate of the fields' relative error, which is not the same as the residual."""
        if len(state.changes) > 1 or not context.is_direct:
            least = _least_ratio(state.changes)
            return _SAFETY_FACTOR * krylov.remaining(state.changes, least, _WINDOW)
        # One change cannot be extrapolated, so the error is measured. The first composition is
        # linear in the source, so that can be done on a few mixtures of the sources.
        load = mixtures.mix(state.iterate.residual, state.size)
        contrast = mixtures.mix(self.read(context, state), state.size)
        return mixtures.SPREAD * field_error(context, load, contrast).numpy(force=True)


def compose_once(context: Context, incident: Tensor) -> tuple[Tensor, Tensor]:
    """The contrast sources after one composition, and the scattered fields on the box."""
    state = loop.state_at(WaveIteration(), context, incident, 1)
    assert state.correction is not None
    assert state.field is not None
    return state.correction, state.field


def field_error(context: Context, load: Tensor, contrast: Tensor) -> Tensor:
    """The norm of each field's error, which is the field that the true residual radiates.

    `load` is the equation's right-hand side, V u₀.
    """
    return krylov.norm(context.approximate(load - context.scatterer.apply(contrast)))


def mixed_residual(scatterer: Scatterer, incident: Tensor, contrast: Tensor) -> float:
    """The true relative residual, as a root mean square over the sources, for one convolution."""
    sizes = krylov.norm(incident)
    incident, contrast = (mixtures.mix(rows, sizes, len(sizes)) for rows in (incident, contrast))
    load = scatterer.potential * incident
    residual = krylov.norm(load - scatterer.apply(contrast)).item()
    # In plain water both the residual and the load are zero.
    return residual / krylov.norm(load).item() if residual else 0.0


def _least_ratio(changes: Sequence[krylov.Sizes]) -> float:
    """The least factor by which the next compositions are assumed to shrink the error.

    Fat can trap waves, and those converge slowly. The first changes do not show them at all, and
    the next only by shrinking less and less. So the trend of that rate is extrapolated too.
    """
    if len(changes) < 2 or changes[1].max() < _STRONG_SCATTERING:
        return _LEAST_RATIO
    if len(changes) <= _TRAPPED_DEPTH:
        return _TRAPPED_RATIO
    early, middle, late = (max(float(change.max()), 1e-30) for change in changes[-3:])
    earlier_ratio, last_ratio = middle / early, late / middle
    return float(np.clip(last_ratio**2 / earlier_ratio, _LEAST_RATIO, _TRAPPED_RATIO))
