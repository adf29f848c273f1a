"""The wave backbone: a learned correction to the true residual of the integral equation."""

from collections.abc import Callable
from math import pi
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from selfcompose.backbones.waves.sweeps import Sweeps
from selfcompose.core import krylov
from selfcompose.core.composition import Prepared, SelfComposing
from selfcompose.physics.waves.factorised import FactorisedGreen
from selfcompose.physics.waves.scattering import Scatterer

_MEMORY = 4
_SAFETY = 2.0
_GROUP = 8
_GROUP_SPREAD = 1.5
"""The worst error in a group over their root mean square, with room to spare."""
_GOLDEN_RATIO = (1 + 5**0.5) / 2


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
    changes: tuple[Tensor, ...] = ()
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
        changes = (*state.changes, krylov.norm(field.detach()) / state.size)
        return State(iterate, state.size, correction, changes)


class WaveNetwork(SelfComposing):
    """From incident fields to contrast sources, both on the scatterer's box."""

    backbone: WaveBlock

    def __init__(self, dims: int = 2, width: int = 16) -> None:
        super().__init__(nn.Identity(), WaveBlock(dims, width), nn.Identity())
        self.dims, self.width = dims, width

    def bind(self, scatterer: Scatterer, factorise: bool) -> Prepared:
        context = self.backbone.prepare(scatterer, factorise)
        return Prepared(self, scatterer.potential, context, scatterer.potential.dtype)

    def start(self, medium: Prepared, source: Any) -> State:
        size = krylov.norm(source)
        return State(krylov.start(medium.coefficient * source), size.where(size > 0, 1))

    def read(self, medium: Prepared, state: State) -> Tensor:
        assert state.correction is not None
        return (
            state.correction + state.iterate.solution if state.iterate.history else state.correction
        )

    def error(self, medium: Prepared, state: State) -> float:
        if len(state.changes) > 1 or not isinstance(medium.context.approximate, FactorisedGreen):
            return _SAFETY * krylov.remaining(state.changes).max().item()
        # One composition is linear in the source, and the errors of different sources are nearly
        # orthogonal. So the error of a few sources' mixture is their typical error.
        load, contrast = (
            _mixtures(rows, state.size, _GROUP)
            for rows in (state.iterate.residual, state.correction)
        )
        return _GROUP_SPREAD * error_of(medium.context, load, contrast).max().item()


def error_of(context: Context, load: Tensor, contrast: Tensor) -> Tensor:
    """The norm of the field that an answer's true residual radiates, which is its error."""
    return krylov.norm(context.approximate(load - context.scatterer.apply(contrast)))


def mixed_residual(scatterer: Scatterer, incident: Tensor, contrast: Tensor) -> float:
    """An answer's true relative residual, as a root mean square over the sources."""
    sizes = krylov.norm(incident)
    incident, contrast = (_mixtures(rows, sizes, len(sizes)) for rows in (incident, contrast))
    load = scatterer.potential * incident
    residual = krylov.norm(load - scatterer.apply(contrast)).item()
    return residual and residual / krylov.norm(load).item()


def _mixtures(rows: Any, sizes: Tensor, group: int) -> Tensor:
    """Averages of `group` rows each, scaled by their sizes and turned by unrelated phases."""
    phases = torch.arange(len(rows), dtype=torch.float64).square() * (pi * _GOLDEN_RATIO)
    weights = (torch.exp(1j * phases).to(rows) / sizes).nan_to_num(0, 0, 0)
    parts = zip(weights.split(group), rows.split(group), strict=True)
    return torch.stack(
        [torch.tensordot(weight / len(part) ** 0.5, part, 1) for weight, part in parts]
    )
