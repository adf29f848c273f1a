"""A short cut for many sources in a 2D map that is finer than its waves need.

Each source gets one composition on a coarser grid. Mixtures of those answers are then checked
against the true equation on the map's own grid.
"""

from functools import cached_property
from math import pi, sqrt

from torch import Tensor

from selfcompose.core.krylov import norm
from selfcompose.core.limits import FACTORISED_POINTS
from selfcompose.ultrasound.waves import mixtures
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.iteration import Context, compose_once
from selfcompose.ultrasound.waves.receivers import Receivers
from selfcompose.ultrasound.waves.regridding import CoarseGrid
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points

# These were set by trial on generated breasts. They only choose the grid; the check decides.
_POINTS_PER_WAVELENGTH = 5.7
"""In the slowest tissue. So many keep within `_ERROR` in a medium `_WAVELENGTHS` wide."""
_ERROR = 1e-3
"""The error for which that number holds."""
_WAVELENGTHS = 25
"""The width up to which it holds. Beyond that, errors of phase add up in proportion."""
_ORDER = 5
"""The error is taken to fall as this power of the spacing."""
_LEAST_POINTS_PER_WAVELENGTH = 4.4
"""The coarsest grid, however loose the tolerance."""
_LARGEST_SHARE = 0.8
"""Of the map's points. A coarse grid with more does not repay the check."""


class CoarseSolver:
    def __init__(self, fine: Scatterer, tolerance: float) -> None:
        self.fine, self.tolerance = fine, tolerance
        shortest = 2 * pi / sqrt(fine.wavenumber**2 + max(0, fine.potential.real.max().item()))
        self.relative_width = max(1, max(fine.potential.shape) / shortest / _WAVELENGTHS)
        points = _POINTS_PER_WAVELENGTH * (self.relative_width * _ERROR / tolerance) ** (1 / _ORDER)
        self.grid = CoarseGrid(fine.box, shortest / max(points, _LEAST_POINTS_PER_WAVELENGTH))

    def pays(self) -> bool:
        """Whether the coarse grid is worth a try."""
        share = self.grid.share
        fits = len(self.fine.box) == 2 and share * self.fine.potential.numel() <= FACTORISED_POINTS
        # A wide medium is likelier to miss the tolerance, so it must promise a greater saving.
        return fits and share * self.relative_width**0.25 < _LARGEST_SHARE

    def solve(self, sources: Points, receivers: Receivers | None = None) -> Solution | None:
        """The solution, or None if it misses the tolerance or a source is too near the tissue."""
        fine, grid = self.fine, self.grid
        if not grid.clears(fine.support, sources):
            return None
        context = self._context
        incident = context.scatterer.incident(grid.place(sources))
        contrast, scattered = compose_once(context, incident)
        total, sizes = scattered.add_(incident), norm(incident)
        load, mixed = (self._refined(mixtures.mix(rows, sizes)) for rows in (incident, total))
        residual = load - fine.apply(mixed)
        error = mixtures.SPREAD * norm(context.approximate(grid.gather(residual))).max()
        if not error <= self.tolerance:
            return None
        data = None
        if receivers and grid.clears(fine.support, receivers.points):
            data = receivers.scattered(context.scatterer, contrast, grid)
            data = data + receivers.direct(fine, sources)
        elif receivers:
            data = receivers.total(fine, sources, self._refined(total))
        relative = (norm(residual).norm() / norm(load).norm()).item()
        return Solution(
            lambda: fine.field(sources, self._refined(total)), data, "factorisation", 1, relative
        )

    def _refined(self, fields: Tensor) -> Tensor:
        """The contrast sources that coarse fields make, with all the detail of the map."""
        return self.fine.potential * self.grid.interpolate(fields)

    @cached_property
    def _context(self) -> Context:
        potential = self.grid.gather(self.fine.potential[None])[0]
        coarse = Scatterer(self.fine.wavenumber * self.grid.ratio, potential, self.grid.box)
        return Context(coarse, FactorisedGreen(coarse.wavenumber, potential), is_direct=True)
