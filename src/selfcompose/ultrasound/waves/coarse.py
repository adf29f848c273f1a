"""Many sources in a plane map that is finer than its waves need.

Each is solved once on a coarser grid, and mixtures of them are checked on the map's own.
"""

from functools import cached_property
from math import pi

from torch import Tensor

from selfcompose.core.krylov import norm
from selfcompose.ultrasound.waves import mixtures
from selfcompose.ultrasound.waves.factorised import MAX_POINTS, FactorisedGreen
from selfcompose.ultrasound.waves.regridding import CoarseGrid
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points

_POINTS_PER_WAVELENGTH, _LEAST_POINTS_PER_WAVELENGTH = 5.7, 4.4
_ERROR, _WAVELENGTHS = 1e-3, 25
"""So many points in the slowest tissue keep within that error, across that width."""
_MOST_SHARE = 0.8


class CoarseSolver:
    def __init__(self, fine: Scatterer, tolerance: float) -> None:
        self.fine, self.tolerance = fine, tolerance
        wavelength = 2 * pi / (fine.wavenumber**2 + max(0, fine.potential.real.max().item())) ** 0.5
        self.width = max(1, max(fine.potential.shape) / wavelength / _WAVELENGTHS)
        points = _POINTS_PER_WAVELENGTH * (self.width * _ERROR / tolerance) ** 0.2
        self.grid = CoarseGrid(fine.box, wavelength / max(points, _LEAST_POINTS_PER_WAVELENGTH))

    def pays(self) -> bool:
        share = self.grid.share
        fits = len(self.fine.box) == 2 and share * self.fine.potential.numel() <= MAX_POINTS
        # A wide medium is likelier to miss the tolerance, so it must promise more.
        return fits and share * self.width**0.25 < _MOST_SHARE

    def solve(self, sources: Points) -> Solution | None:
        """Nothing, if the tolerance is missed."""
        fine, grid = self.fine, self.grid
        if not grid.clears(fine.support, sources):
            return None
        incident = self._coarse.incident(grid.place(sources))
        total = self._approximate(self._coarse.potential * incident).add_(incident)
        sizes = norm(incident)
        load, mixed = (self._refined(mixtures.mix(rows, sizes)) for rows in (incident, total))
        residual = load - fine.apply(mixed)
        error = mixtures.SPREAD * norm(self._approximate(grid.gather(residual))).max()
        if not error <= self.tolerance:
            return None

        def at(receivers: Points) -> Tensor:
            if not grid.clears(fine.support, receivers):
                return fine.at(sources, self._refined(total), receivers)
            contrast = self._coarse.potential * total
            scattered = self._coarse.scattered(contrast, grid.place(receivers))
            return fine.direct(sources, receivers) + scattered

        relative = (norm(residual).norm() / norm(load).norm()).item()
        return Solution(
            lambda: fine.field(sources, self._refined(total)), at, "factorisation", 1, relative
        )

    def _refined(self, fields: Tensor) -> Tensor:
        """The contrast sources that coarse fields make, with all the detail of the map."""
        return self.fine.potential * self.grid.interpolate(fields)

    @cached_property
    def _coarse(self) -> Scatterer:
        return self.fine.coarsened(self.grid)

    @cached_property
    def _approximate(self) -> FactorisedGreen:
        return FactorisedGreen(self._coarse.wavenumber, self._coarse.potential)
