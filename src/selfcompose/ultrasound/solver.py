"""The wave solver for one medium: which method to use, what to fall back on, and gradients.

Lengths are in grid cells. `model.py` and `simulation.py` put SI units around this.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from math import isfinite
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from selfcompose.core import loop
from selfcompose.core.errors import ConvergenceError, InputError, keyword
from selfcompose.ultrasound.learned.sweeps import TRAINED_CONTRAST, Sweeps
from selfcompose.ultrasound.waves import factorised, reference
from selfcompose.ultrasound.waves.acoustics import Acoustics
from selfcompose.ultrasound.waves.coarse import CoarseSolver
from selfcompose.ultrasound.waves.iteration import Context, WaveIteration, mixed_residual
from selfcompose.ultrasound.waves.receivers import Receivers
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points

type Method = Literal["auto", "learned", "reference"]
type _Route = Literal["coarse", "sweeps", "factorisation", "reference"]

DEFAULT_TOLERANCE = 1e-3
"""On each field's relative error. It is a few times below the error of the paper's model."""
_TIGHTEST_TOLERANCE = 1e-9
"""The reference solver then works to a residual of 1e-12, which is near the rounding of doubles."""
_LOOSEST_TOLERANCE = 0.5
"""A greater one would accept a field that has little to do with the true one."""
_SINGLE_PRECISION_TOLERANCE = 1e-4
"""The tightest for single precision. It leaves room above the error of the receivers' sums."""
_SINGLE_PRECISION_DEPTH = 6
"""The greatest fixed depth for single precision. By then the error in a breast nears rounding."""
_MAX_DEPTH = 40
"""Compositions before the next method takes over. Breasts need under ten."""
_FACTORISE_FROM = 10
"""The number of sources from which a factorisation repays its set-up. It was set by trial."""
_SHADOW = 0.2
"""A receiver is in shadow below this share of the amplitude that it would record in water.

In trials on generated breasts and absorbing discs, a faint receiver's error was about twice the
field's relative error times that amplitude, at worst. Above this share, that is ten tolerances.
"""
_OPAQUE = 1.0
"""The absorption along a line of the grid, in nepers, from which a medium casts shadows."""


class _Plan(NamedTuple):
    """How the next batch is solved. Each call starts with its own, and hands it on as it learns."""

    routes: tuple[_Route, ...]
    """The methods to try, in order."""
    tolerance: float

    def fall_back(self) -> _Plan:
        return self._replace(routes=self.routes[1:])


class _Contrast(NamedTuple):
    """Solved contrast sources, and the plan whose first route gave them."""

    values: Tensor
    plan: _Plan
    depth: int
    residual: float
    error: Callable[[], float]
    """Estimates the fields' error. That may cost a solve, so it is left until it is needed."""


class WaveSolver:
    """Solves for any number of sources in one medium.

    An answer depends only on the arguments of its call, so threads may share a solver. The set-up
    of each method is a function of the medium alone, and is computed when it is first needed.

    Args:
        acoustics: The medium.
        sweeps: The learned part. The reference solver needs none.
        method: See `WaveModel.prepare`, which also explains the other two.
        tolerance: On each field's relative error.
        depth: A fixed number of compositions, in place of a tolerance.
    """

    def __init__(
        self,
        acoustics: Acoustics,
        sweeps: Sweeps | None,
        method: Method = "auto",
        tolerance: float | None = None,
        depth: int | None = None,
    ) -> None:
        require_solver_settings(method, tolerance, depth)
        default = reference.DEFAULT_TOLERANCE if method == "reference" else DEFAULT_TOLERANCE
        self.method, self.tolerance, self.depth = method, float(tolerance or default), depth
        potential = acoustics.potential()
        self._sweeps, self._differentiable = sweeps, potential if potential.requires_grad else None
        self._double = Scatterer(acoustics.wavenumber, potential)
        single = (
            method != "reference"
            and self.tolerance >= _SINGLE_PRECISION_TOLERANCE
            and (depth or 0) <= _SINGLE_PRECISION_DEPTH
        )
        self.scatterer = self._double.in_single_precision() if single else self._double
        """In the precision of the results."""
        strongest = torch.view_as_real(self.scatterer.potential).abs().max().item()
        self._beyond_tissue = strongest > TRAINED_CONTRAST * acoustics.wavenumber**2
        self.batch = self.scatterer.batch
        """How many sources are solved at once."""
        if method == "reference":
            # Its memory is better spent on a long history for each source.
            self.batch = max(1, self.batch // 4) if potential.ndim == 2 else 1

    def solve(self, sources: Points, receivers: Points | None = None) -> Iterator[Solution]:
        """Yield the solutions for point sources in order, a batch at a time."""
        plan = self._plan(len(sources), points=True)
        reused = len(sources) > self.batch
        listening = None if receivers is None else Receivers(receivers, reused)
        for start in range(0, len(sources), self.batch):
            solution, plan = self._solve_batch(sources[start : start + self.batch], listening, plan)
            yield solution

    def radiate(self, densities: Tensor) -> Tensor:
        """The total fields of source densities. Both are shaped (source, *grid)."""
        scatterer, plan, fields = self.scatterer, self._plan(len(densities), points=False), []
        for batch in densities.to(scatterer.potential).split(self.batch):
            water = scatterer.green_on_map(batch)
            found = self._differentiable_contrast(water[:, *scatterer.slices].contiguous(), plan)
            fields.append(water + scatterer.green_to_map(found.values))
            plan = found.plan
        return torch.cat(fields)

    def _plan(self, count: int, points: bool) -> _Plan:
        """The methods for `count` sources, from the fastest to the surest."""
        if self.method == "reference":
            return _Plan(("reference",), self.tolerance)
        many = self.method == "auto" and count >= _FACTORISE_FROM
        routes: list[_Route] = ["coarse"] if many and points and self._coarse else []
        can_factorise = factorised.fits(self.scatterer.potential)
        if not (can_factorise and (many or self._beyond_tissue)):
            routes.append("sweeps")
        if can_factorise:
            routes.append("factorisation")
        return _Plan((*routes, "reference"), self.tolerance)

    def _solve_batch(
        self, sources: Points, receivers: Receivers | None, plan: _Plan
    ) -> tuple[Solution, _Plan]:
        """Solve, and solve again more tightly for as long as a receiver in shadow needs it."""
        if plan.routes[0] == "coarse":
            solution = self._coarse.solve(sources, receivers) if self._coarse else None
            if solution and self._tolerance_for(solution, sources, receivers) >= plan.tolerance:
                return solution, plan
            plan = plan.fall_back()
        while True:
            precise = plan.tolerance < _SINGLE_PRECISION_TOLERANCE
            scatterer = self._double if precise else self.scatterer
            found = self._differentiable_contrast(scatterer.incident(sources), plan)
            solution = self._solution(scatterer, sources, receivers, found)
            plan, needed = found.plan, self._tolerance_for(solution, sources, receivers)
            if needed >= plan.tolerance or found.error() <= needed:
                return solution, plan
            # The margin spares a third solve when the shadow turns out a little deeper.
            plan = plan._replace(tolerance=max(0.7 * needed, _TIGHTEST_TOLERANCE))

    def _solution(
        self, scatterer: Scatterer, sources: Points, receivers: Receivers | None, found: _Contrast
    ) -> Solution:
        contrast, dtype = found.values, self.scatterer.potential.dtype
        return Solution(
            lambda: scatterer.field(sources, contrast).to(dtype),
            receivers.total(scatterer, sources, contrast).to(dtype) if receivers else None,
            found.plan.routes[0],
            found.depth,
            found.residual,
        )

    def _tolerance_for(
        self, solution: Solution, sources: Points, receivers: Receivers | None
    ) -> float:
        """The tolerance on the fields that keeps the faintest receiver right.

        A field's error spreads over all receivers alike, so it can swamp one that lies in shadow.
        """
        # A fixed depth promises nothing, and the reference already has a wide margin.
        exempt = self.depth is not None or self.method == "reference"
        if exempt or receivers is None or solution.data is None:
            return self.tolerance
        levels = (solution.data.detach() / receivers.direct(self.scatterer, sources)).abs()
        level = levels.min().item()
        if level < _SHADOW and not self._casts_shadows:
            # Transparent tissue gives thin fringes where waves cancel. No fixed effort resolves
            # every such null, so there a receiver is judged by the level around it.
            level = receivers.faintest(levels, _SHADOW)
        return max(self.tolerance * min(1, level / _SHADOW), _TIGHTEST_TOLERANCE)

    def _differentiable_contrast(self, incident: Tensor, plan: _Plan) -> _Contrast:
        found = self._contrast(incident, plan)
        potential = None if self._differentiable is None else self._differentiable.to(incident)
        values = _Adjoint.apply(potential, incident, found.values, self, found.plan)
        return found._replace(values=values)

    @torch.no_grad()
    def _contrast(self, incident: Tensor, plan: _Plan) -> _Contrast:
        """Solve by the first route that converges, in the precision of `incident`."""
        while plan.routes[0] != "reference":
            try:
                return self._by_composing(incident, plan)
            except ConvergenceError:
                if self.depth is not None:
                    raise
                plan = plan.fall_back()
        return self._by_reference(incident, plan)

    def _by_composing(self, incident: Tensor, plan: _Plan) -> _Contrast:
        iteration, scatterer = WaveIteration(), self._scatterer_for(incident)
        is_direct = plan.routes[0] == "factorisation"
        context = Context(scatterer, self._factorised if is_direct else self._swept, is_direct)
        if self.depth is None:
            state, depth = loop.converge(iteration, context, incident, plan.tolerance, _MAX_DEPTH)
        else:
            state, depth = loop.state_at(iteration, context, incident, self.depth), self.depth
        values = iteration.read(context, state)
        residual = mixed_residual(scatterer, incident, values)
        if not isfinite(residual):
            raise ConvergenceError(
                f"the field is not finite; give {keyword('tolerance')} "
                f"in place of {keyword('depth')}"
            )
        return _Contrast(
            values, plan, depth, residual, lambda: iteration.error(context, state).max()
        )

    def _by_reference(self, incident: Tensor, plan: _Plan) -> _Contrast:
        iteration = reference.ReferenceIteration()
        can_factorise = factorised.fits(self._double.potential)
        context = reference.Context(self._double, self._factorised if can_factorise else None)
        state, depth = loop.converge(
            iteration, context, incident.to(torch.complex128), plan.tolerance, reference.MAX_DEPTH
        )
        values, error = iteration.read(context, state), iteration.error(context, state).max()
        residual = float(state.residuals[-1].max())
        return _Contrast(values.to(incident), plan, depth, residual, lambda: error)

    def _scatterer_for(self, fields: Tensor) -> Scatterer:
        return self._double if fields.dtype == torch.complex128 else self.scatterer

    @cached_property
    def _swept(self) -> Callable[[Tensor], Tensor]:
        assert self._sweeps is not None
        return self._sweeps(self.scatterer.wavenumber, self.scatterer.potential)

    @cached_property
    def _factorised(self) -> Callable[[Tensor], Tensor]:
        return factorised.FactorisedGreen(self.scatterer.wavenumber, self.scatterer.potential)

    @cached_property
    def _coarse(self) -> CoarseSolver | None:
        """None if the coarse grid would not pay, or cannot give what was asked for."""
        exact = self.scatterer is self._double or self.depth is not None
        if exact or self._beyond_tissue or self._differentiable is not None:
            return None
        coarse = CoarseSolver(self.scatterer, self.tolerance)
        return coarse if coarse.pays() else None

    @cached_property
    def _casts_shadows(self) -> bool:
        """Whether the medium reflects or absorbs much more than a breast does."""
        nepers_per_cell = self.scatterer.potential.imag / (2 * self.scatterer.wavenumber)
        lines = (nepers_per_cell.sum(axis).max().item() for axis in range(nepers_per_cell.ndim))
        return self._beyond_tissue or max(lines) > _OPAQUE


def require_solver_settings(method: Method, tolerance: float | None, depth: int | None) -> None:
    """Refuse settings that no medium could be solved with."""
    if method not in get_args(Method.__value__):
        raise InputError(f"{keyword('method')} is '{method}'; use auto, learned or reference")
    if depth is not None and (tolerance is not None or method == "reference"):
        raise InputError(
            f"{keyword('depth')} goes with neither {keyword('tolerance')} nor a reference solver"
        )
    if depth is not None and depth < 1:
        raise InputError(f"{keyword('depth')} must be at least 1")
    if tolerance is not None and not _TIGHTEST_TOLERANCE <= tolerance <= _LOOSEST_TOLERANCE:
        raise InputError(
            f"{keyword('tolerance')} must lie between {_TIGHTEST_TOLERANCE} "
            f"and {_LOOSEST_TOLERANCE}"
        )


class _Adjoint(torch.autograd.Function):
    """Attaches gradients to solved contrast sources, by the adjoint-state method (Plessix, 2006).

    G is symmetric, so the adjoint equation is the forward one with another incident field. The
    gradient thus costs one more solve, and its memory does not grow with the depth.
    """

    @staticmethod
    def forward(
        ctx: Any,
        potential: Tensor | None,
        incident: Tensor,
        contrast: Tensor,
        solver: WaveSolver,
        plan: _Plan,
    ) -> Tensor:
        ctx.solver, ctx.plan = solver, plan
        ctx.save_for_backward(incident, contrast)
        return contrast.view_as(contrast)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        incident, contrast = ctx.saved_tensors
        green = ctx.solver._scatterer_for(incident).green
        # Torch's gradients are the conjugates of the derivatives, hence the three conjugations.
        adjoint_incident = gradient.conj_physical().contiguous()
        adjoint = ctx.solver._contrast(adjoint_incident, ctx.plan).values
        by_potential = None
        if ctx.needs_input_grad[0]:
            field, adjoint_field = incident + green(contrast), adjoint_incident + green(adjoint)
            by_potential = (adjoint_field * field).sum(dim=0).conj()
        return by_potential, adjoint.conj(), None, None, None
