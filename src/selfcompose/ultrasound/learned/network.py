"""The wave backbone: a learned correction to the true residual of the integral equation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor, nn

from selfcompose.core import krylov
from selfcompose.core.units import Units
from selfcompose.ultrasound.learned.sweeps import Sweeps
from selfcompose.ultrasound.waves import mixtures
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.scattering import Scatterer

_MEMORY = 4
_SAFETY, _LEAST_RATIO, _WINDOW = 2.0, 0.03, 4
_STRONG = 0.1
"""The second change, in a medium that scatters strongly."""
_WARY_DEPTH, _WARY_RATIO = 3, 0.5


class Context(NamedTuple):
    scatterer: Scatterer
    approximate: Callable[[Tensor], Tensor]
    """The field that sources make in the medium."""


class State(NamedTuple):
    """The contrast sources are `iterate.solution + correction`."""

    iterate: krylov.Iterate
    size: Tensor
    """The norm of each incident field."""
    correction: Tensor | None = None
    changes: tuple[krylov.Sizes, ...] = ()
    """How much each composition changed the field, relative to `size`."""


class WaveBlock(nn.Module):
    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        self.sweeps = Sweeps(dims, width)

    def prepare(self, scatterer: Scatterer, factorise: bool) -> Context:
        """Factorising costs more at the start, and less for each source."""
        operator = FactorisedGreen if factorise else self.sweeps
        return Context(scatterer, operator(scatterer.wavenumber, scatterer.potential))

    def forward(self, state: State, context: Context) -> State:
        iterate = state.iterate
        if state.correction is not None:
            image = context.scatterer.apply(state.correction)
            iterate = krylov.improve(iterate, state.correction, image, memory=_MEMORY)
        field = context.approximate(iterate.residual)
        correction = iterate.residual.addcmul(context.scatterer.potential, field)
        changes = (*state.changes, krylov.sizes(field) / state.size.numpy(force=True))
        return State(iterate, state.size, correction, changes)


class WaveNetwork(nn.Module):
    """From incident fields to contrast sources, both on the scatterer's box."""

    backbone: WaveBlock

    def __init__(self, dims: int = 2, width: int = 16) -> None:
        super().__init__()
        self.backbone, self.units = WaveBlock(dims, width), Units()
        self.dims, self.width = dims, width

    def bind(self, scatterer: Scatterer, factorise: bool) -> Context:
        return self.backbone.prepare(scatterer, factorise)

    def step(self, context: Context, state: State) -> State:
        return self.backbone(state, context)

    def start(self, context: Context, source: Tensor) -> State:
        size = krylov.norm(source)
        return State(krylov.start(context.scatterer.potential * source), size.where(size > 0, 1))

    def read(self, context: Context, state: State) -> Tensor:
        assert state.correction is not None
        return (
            state.correction + state.iterate.solution if state.iterate.history else state.correction
        )

    def error(self, context: Context, state: State) -> krylov.Sizes:
        if len(state.changes) > 1 or not isinstance(context.approximate, FactorisedGreen):
            least = _least_ratio(state.changes)
            return _SAFETY * krylov.remaining(state.changes, least, _WINDOW)
        assert state.correction is not None
        # One composition is linear in the source.
        load, contrast = (
            mixtures.mix(rows, state.size) for rows in (state.iterate.residual, state.correction)
        )
        return mixtures.SPREAD * error_of(context, load, contrast).numpy(force=True)


def _least_ratio(changes: Sequence[krylov.Sizes]) -> float:
    """A medium that scatters strongly may trap waves, and those fade slowly.

    The first changes do not show them at all, and the next only by shrinking less and less.
    """
    if len(changes) < 2 or changes[1].max() < _STRONG:
        return _LEAST_RATIO
    if len(changes) <= _WARY_DEPTH:
        return _WARY_RATIO
    early, middle, late = (max(float(change.max()), 1e-30) for change in changes[-3:])
    return min(max(_LEAST_RATIO, (late / middle) ** 2 / (middle / early)), _WARY_RATIO)


def error_of(context: Context, load: Tensor, contrast: Tensor) -> Tensor:
    """The norm of the field that an answer's true residual radiates, which is its error."""
    return krylov.norm(context.approximate(load - context.scatterer.apply(contrast)))


def mixed_residual(scatterer: Scatterer, incident: Tensor, contrast: Tensor) -> float:
    """An answer's true relative residual, as a root mean square over the sources."""
    sizes = krylov.norm(incident)
    incident, contrast = (mixtures.mix(rows, sizes, len(sizes)) for rows in (incident, contrast))
    load = scatterer.potential * incident
    residual = krylov.norm(load - scatterer.apply(contrast)).item()
    return residual and residual / krylov.norm(load).item()
