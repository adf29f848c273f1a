"""The reference solver for the open domain: double precision, and no learning."""

from functools import cached_property

import torch
from torch import Tensor

from selfcompose.core import krylov
from selfcompose.core.errors import ConvergenceError
from selfcompose.ultrasound.waves import factorised
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points

_HISTORY_BYTES = 2**30
_STALL_STEPS = 200
"""The solve is given up when so many steps fail to halve the residual."""


def residual_for(error: float | None) -> float:
    """The residual to stop at. In strongly scattering media, the error is many times larger."""
    return 1e-3 * (error or 1e-7)


class Reference:
    """Minimises the true residual. In the plane, a factorised stencil speeds that up."""

    def __init__(self, scatterer: Scatterer, tolerance: float = 1e-10) -> None:
        self.scatterer, self.tolerance = scatterer, tolerance
        self.batch = max(1, scatterer.batch // 4) if len(scatterer.box) == 2 else 1

    def expect(self, sources: int) -> None:
        """One set-up suits any amount of work."""

    def solve(self, sources: Points) -> Solution:
        contrast, steps, residual = self.contrast(self.scatterer.incident(sources))
        return self.scatterer.solution(sources, contrast, "reference", steps, residual)

    def contrast(self, incident: Tensor) -> tuple[Tensor, int, float]:
        """The contrast sources, the steps taken, and the worst relative residual."""
        potential = self.scatterer.potential
        iterate = krylov.start(potential * incident)
        sizes, residuals = krylov.norm(iterate.residual), [1.0]
        memory = max(8, _HISTORY_BYTES // (2 * incident.nbytes))
        while not residuals[-1] <= self.tolerance:
            if len(residuals) > _STALL_STEPS and not residuals[-1] < residuals[-_STALL_STEPS] / 2:
                raise ConvergenceError(
                    f"the solve stalled at a residual of {residuals[-1]:.3g}, short of "
                    f"{self.tolerance:.3g}; the medium scatters too strongly for its size"
                )
            step = iterate.residual
            if self._approximate is not None:
                step = step.addcmul(potential, self._approximate(step))
            iterate = krylov.improve(iterate, step, self.scatterer.apply(step), memory=memory)
            residuals.append(
                (krylov.norm(iterate.residual) / sizes.where(sizes != 0, 1)).max().item()
            )
        return iterate.solution, len(residuals) - 1, residuals[-1]

    @cached_property
    def _approximate(self) -> factorised.FactorisedGreen | None:
        if not factorised.fits(self.scatterer.potential):
            return None
        with torch.no_grad():
            return factorised.FactorisedGreen(self.scatterer.wavenumber, self.scatterer.potential)
