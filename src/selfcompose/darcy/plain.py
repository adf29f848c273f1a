"""The plain finite-difference problem on the unit square or cube, solved to a tolerance.

Two things here guard against the limits of double precision. Coefficients and sources of extreme
size are scaled by powers of two, which is exact. And at high contrast the result is checked, and
corrected, by iterative refinement (Wilkinson, 1963).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.darcy.adjoint import with_gradients
from selfcompose.darcy.edges import plain_conductances
from selfcompose.darcy.iteration import DarcySolver, Problem, State, nodewise_sizes
from selfcompose.darcy.stencil import Stencil

MAX_DEPTH = 500
"""A solve fails after so many steps. The hardest media that converge at all need far fewer."""

_MOST_CONTRAST = 1e100
"""The solution spans as many decades as the coefficient, and norms square it. With this limit,
and `_MODERATE_EXPONENT`, those squares stay within the range of double precision."""

_MODERATE_EXPONENT = 32
"""A field whose greatest value lies within so many powers of two from 1 is not scaled."""

_DRIFT = 1e-13
"""Times the contrast, a bound on the error that rounding hides from the iteration. It is the
precision with a margin of some hundreds, and was checked with benchmarks/darcy_pockets.py."""

_MOST_REFINEMENTS = 5
"""Each refinement gains several digits if it gains any, so more would not help."""

_LEAST_NODEWISE_ERROR = 1e-11
"""What rounding alone changes a node by, relative to a floor of a thousandth of its size."""

_SOLVER = DarcySolver()

type Exponents = NDArray[np.int32]
"""One power of two for each map."""


class Batch(NamedTuple):
    solution: Tensor
    """Shaped (sample, 1, *nodes), in double precision."""
    depth: int
    residual: float
    """The greatest, relative to the source."""


@dataclass(frozen=True)
class PlainMedia:
    """A batch of coefficients, set up once for any number of sources."""

    stencil: Stencil
    exponents: Exponents
    """The stencil is that of the coefficients divided by these powers of two."""

    @classmethod
    def set_up(cls, coefficient: Tensor, harmonic: bool = False) -> PlainMedia:
        """From positive values at the nodes, shaped (map, 1, *nodes)."""
        least, greatest = _extremes(coefficient)
        if (greatest / _MOST_CONTRAST > least).any():
            raise InputError(
                f"the coefficient runs from {least.min():.3g} to {greatest.max():.3g}, but double "
                f"precision allows a contrast of at most {_MOST_CONTRAST:.0e} within a map"
            )
        exponents = _exponents(greatest)
        scaled = _times_power_of_two(coefficient.double(), -exponents)
        return cls(Stencil.set_up(plain_conductances(scaled, harmonic)), exponents)

    def solve(self, source: Tensor, tolerance: float) -> Batch:
        """Differentiably, for one source a map, or for any number if there is one map."""
        scaled, exponents = _normalised(source)
        state, depth = self._converge(scaled, tolerance)

        def solve_adjoint(gradient: Tensor) -> Tensor:
            scaled, exponents = _normalised(gradient)
            state, _ = self._converge(scaled, tolerance)
            return _times_power_of_two(_SOLVER.read(self.stencil, state), exponents)

        solution = _SOLVER.read(self.stencil, state)
        _require_in_range(solution, exponents - self.exponents)
        solution = with_gradients(solution, self.stencil, scaled, solve_adjoint)
        solution = _times_power_of_two(solution, exponents - self.exponents)
        return Batch(solution, depth, float(state.relative_residuals.max()))

    def _converge(self, source: Tensor, tolerance: float) -> tuple[State, int]:
        """The last state, and the number of steps in all."""
        contrast = self.stencil.contrast
        state, depth = self._iterate(Problem(source), tolerance)
        if not contrast.may_have_pockets or _DRIFT * contrast.ratio < tolerance:
            return state, depth
        # The iteration updates its residual, and the rounding of those updates acts as a source.
        # A pocket magnifies it by the contrast. So start again from the true residual, until that
        # no longer moves the solution.
        for _ in range(_MOST_REFINEMENTS):
            earlier = state
            state, steps = self._iterate(Problem(source, earlier), tolerance)
            depth += steps
            moved = nodewise_sizes(state.iterate.solution - earlier.iterate.solution, state).max()
            if moved <= max(tolerance, _LEAST_NODEWISE_ERROR):
                return state, depth
        raise ConvergenceError(
            f"the solve did not reach its tolerance of {tolerance:.3g}: at a contrast of "
            f"{contrast.ratio:.2g}, rounding leaves an error of {moved:.2g} behind a barrier"
        )

    def _iterate(self, problem: Problem, tolerance: float) -> loop.Converged[State]:
        try:
            return loop.converge(_SOLVER, self.stencil, problem, tolerance, MAX_DEPTH)
        except ConvergenceError as error:
            if (contrast := self.stencil.contrast.ratio) * np.finfo(float).eps < 1:
                raise
            raise ConvergenceError(
                f"{error}. The likely cause is the coefficient's contrast of {contrast:.2g}, which "
                "is beyond double precision; raise its least values"
            ) from None


def _extremes(fields: Tensor) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The least and the greatest value of each field."""
    values, axes = fields.numpy(force=True), tuple(range(1, fields.ndim))
    return values.min(axes).astype(float), values.max(axes).astype(float)


def _magnitudes(fields: Tensor) -> NDArray[np.float64]:
    """The greatest modulus of each field, leaving out the boundary."""
    least, greatest = _extremes(fields[:, :, *[slice(1, -1)] * (fields.ndim - 2)])
    return np.maximum(-least, greatest)


def _exponents(magnitudes: NDArray[np.float64]) -> Exponents:
    exponents = np.frexp(magnitudes)[1]
    return np.where(abs(exponents) > _MODERATE_EXPONENT, exponents, 0)


def _normalised(source: Tensor) -> tuple[Tensor, Exponents]:
    """Sources of moderate size, and the powers of two that they were divided by."""
    exponents = _exponents(_magnitudes(source))
    if not exponents.any():
        return source, exponents
    # The boundary's values are not used, but scaling them could overflow.
    dims = source.ndim - 2
    interior = source[:, :, *[slice(1, -1)] * dims].double()
    scaled = _times_power_of_two(interior, -exponents)
    return torch.nn.functional.pad(scaled, [1, 1] * dims), exponents


def _times_power_of_two(fields: Tensor, exponents: Exponents) -> Tensor:
    if not exponents.any():
        return fields
    # In two halves, because the whole power may be out of range where the product is not.
    for half in (exponents // 2, exponents - exponents // 2):
        factors = fields.new_tensor(np.ldexp(1.0, half))
        fields = fields * factors.view(-1, *[1] * (fields.ndim - 1))
    return fields


def _require_in_range(solution: Tensor, exponents: Exponents) -> None:
    """Refuse a solution that would overflow, or lose digits, once it is scaled back."""
    if not exponents.any():
        return
    magnitudes, limits = _magnitudes(solution), np.finfo(float)
    powers = (np.frexp(magnitudes)[1] + exponents)[magnitudes > 0]
    if outside := [power for power in powers if not limits.minexp < power <= limits.maxexp]:
        raise InputError(
            f"the solution is about 1e{outside[0] * np.log10(2):.0f}, which double precision "
            "cannot hold; give the coefficient or the source in other units"
        )
