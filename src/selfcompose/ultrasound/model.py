"""The wave model: sound speeds and source positions in, fields out, to a tolerance."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from selfcompose.core import loop
from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.core.quantities import FREQUENCY, LENGTH, SPEED, Quantity, in_si
from selfcompose.core.tensors import to_tensor
from selfcompose.ultrasound.learned.network import Context, WaveNetwork, mixed_residual
from selfcompose.ultrasound.learned.sweeps import TRAINED_CONTRAST
from selfcompose.ultrasound.waves import factorised
from selfcompose.ultrasound.waves.acoustics import WATER, Acoustics
from selfcompose.ultrasound.waves.coarse import CoarseSolver
from selfcompose.ultrasound.waves.reference import Reference, residual_for
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points

DEFAULT_TOLERANCE = 1e-3
TOLERANCES = (1e-9, 0.5)
_SINGLE_PRECISION_TOLERANCE = 1e-4
_SINGLE_PRECISION_DEPTH = 6
_MAX_DEPTH = 40
_FACTORISE_FROM = 10
"""Sources."""


class WaveModel(nn.Module):
    def __init__(self, network: WaveNetwork) -> None:
        super().__init__()
        self.network = network

    def prepare(
        self,
        speed: Any,
        *,
        spacing: Quantity,
        frequency: Quantity,
        background: Quantity = WATER,
        attenuation: Any = None,
        tolerance: float | None = None,
        depth: int | None = None,
    ) -> Medium:
        """Do a map's share of the work once. Call the result with sources."""
        device = next(self.buffers()).device
        acoustics = Acoustics(
            to_tensor(speed, device),
            in_si("spacing", spacing, LENGTH),
            in_si("frequency", frequency, FREQUENCY),
            in_si("background", background, SPEED),
            None if attenuation is None else to_tensor(attenuation, device),
        )
        return Medium(self.network, acoustics, tolerance, depth)

    def forward(self, speed: Any, sources: Any, **settings: Any) -> Tensor:
        return self.prepare(speed, **settings)(sources)


class _Contrast(NamedTuple):
    values: Tensor
    method: str
    depth: int
    residual: float


class Medium:
    def __init__(
        self,
        network: WaveNetwork,
        acoustics: Acoustics,
        tolerance: float | None = None,
        depth: int | None = None,
    ) -> None:
        if acoustics.speed.ndim != network.dims:
            raise InputError(
                f"{acoustics.name} has {acoustics.speed.ndim} axes, "
                f"but the model is for {network.dims}"
            )
        if depth is not None and (tolerance is not None or depth < 1):
            raise InputError("give a tolerance or a depth of at least 1, not both")
        self.tolerance = DEFAULT_TOLERANCE if tolerance is None else tolerance
        if not TOLERANCES[0] <= self.tolerance <= TOLERANCES[1]:
            raise InputError(f"the tolerance must lie between {TOLERANCES[0]} and {TOLERANCES[1]}")
        self.network, self.acoustics, self.depth = network, acoustics, depth
        single = (
            self.tolerance >= _SINGLE_PRECISION_TOLERANCE
            and (depth or 0) <= _SINGLE_PRECISION_DEPTH
        )
        self.potential = acoustics.potential(torch.complex64 if single else torch.complex128)
        self.scatterer = Scatterer(acoustics.wavenumber, self.potential)
        self.batch = self.scatterer.batch
        strongest = (
            torch.view_as_real(self.scatterer.potential).abs().max() / acoustics.wavenumber**2
        )
        self.factorise = bool(strongest > TRAINED_CONTRAST)
        self.handed_over = False
        self.bound: dict[bool, Context] = {}
        coarse = CoarseSolver(self.scatterer, self.tolerance)
        free = single and depth is None and not self.potential.requires_grad
        self.coarse = coarse if free and not self.factorise and coarse.pays() else None

    def __call__(self, sources: Any) -> Tensor:
        """The total fields, by (source, *grid).

        `sources` are rows of coordinates in metres, or source densities shaped like the fields.
        """
        self.expect(len(sources))
        if torch.as_tensor(sources).ndim == 2:
            return self._in_batches(sources, lambda solution: solution.field())
        densities = to_tensor(sources, self.potential.device)
        if densities.shape[1:] != self.potential.shape:
            raise InputError(f"the sources have shape {tuple(densities.shape)}, unlike the map")
        parts = densities.to(self.potential.dtype).split(self.batch)
        return torch.cat([self._radiate(part) for part in parts]) * self.acoustics.spacing**2

    def record(self, sources: Any, receivers: Any) -> Tensor:
        """The total fields by (source, receiver), both given as rows of coordinates in metres."""
        points = self.acoustics.indices(receivers)
        self.expect(len(sources))
        return self._in_batches(sources, lambda solution: solution.at(points))

    def expect(self, sources: int) -> None:
        self.factorise |= sources >= _FACTORISE_FROM

    def solve(self, sources: Points) -> Solution:
        if self.factorise and self.coarse:
            if solution := self.coarse.solve(sources):
                return solution
            self.coarse = None
        incident = self.scatterer.incident(sources)
        found = self._contrast(incident)
        contrast = _Adjoint.apply(self.potential, incident, found.values, self)
        return self.scatterer.solution(sources, contrast, *found[1:])

    def _in_batches(self, sources: Any, read: Callable[[Solution], Tensor]) -> Tensor:
        points = self.acoustics.indices(sources)
        parts = [
            read(self.solve(points[i : i + self.batch])) for i in range(0, len(points), self.batch)
        ]
        return torch.cat(parts) * self.acoustics.scale

    def _radiate(self, densities: Tensor) -> Tensor:
        scatterer = self.scatterer
        water = scatterer.across(densities)
        incident = water[:, *scatterer.slices].contiguous()
        contrast = _Adjoint.apply(self.potential, incident, self._contrast(incident).values, self)
        return water + scatterer.outwards(contrast)

    @torch.no_grad()
    def _contrast(self, incident: Tensor) -> _Contrast:
        """Falls back from the sweeps to the factorisation, and from that to the reference."""
        if self.handed_over:
            values, steps, residual = self._reference.contrast(incident.to(torch.complex128))
            return _Contrast(values.to(incident), "reference", steps, residual)
        fits = factorised.fits(self.scatterer.potential)
        factorise = self.factorise and fits
        if factorise not in self.bound:
            self.bound[factorise] = self.network.bind(self.scatterer, factorise)
        medium, depth = self.bound[factorise], self.depth
        if depth is not None:
            state = loop.state_at(self.network, medium, incident, depth)
        else:
            try:
                state, depth = loop.converge(
                    self.network, medium, incident, self.tolerance, _MAX_DEPTH
                )
            except ConvergenceError:
                self.handed_over, self.factorise = factorise or not fits, True
                return self._contrast(incident)
        values = self.network.read(medium, state)
        residual = mixed_residual(self.scatterer, incident, values)
        if not residual < torch.inf:
            raise ConvergenceError(
                "the field is not finite; give a tolerance in place of the depth"
            )
        return _Contrast(values, "factorisation" if factorise else "sweeps", depth, residual)

    @cached_property
    def _reference(self) -> Reference:
        potential = self.acoustics.potential(torch.complex128).detach()
        scatterer = Scatterer(self.acoustics.wavenumber, potential, self.scatterer.box)
        return Reference(scatterer, residual_for(self.tolerance))


class _Adjoint(torch.autograd.Function):
    """Attaches gradients to solved contrast sources. By reciprocity they cost one forward solve."""

    @staticmethod
    def forward(
        ctx: Any, potential: Tensor, incident: Tensor, contrast: Tensor, medium: Medium
    ) -> Tensor:
        ctx.medium = medium
        ctx.save_for_backward(incident, contrast)
        return contrast.view_as(contrast)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (incident, contrast), green = ctx.saved_tensors, ctx.medium.scatterer.green
        probe = gradient.conj_physical().contiguous()
        adjoint = ctx.medium._contrast(probe).values
        by_potential = None
        if ctx.needs_input_grad[0]:
            by_potential = (
                ((probe + green(adjoint)) * (incident + green(contrast))).sum(dim=0).conj()
            )
        return by_potential, adjoint.conj(), None, None
