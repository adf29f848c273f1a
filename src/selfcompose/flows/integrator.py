"""Fourth-order exponential time differencing, ETDRK4 (Cox and Matthews, 2002).

It solves v' = L v + N(v) for Fourier coefficients v. The stiff linear part is exact, so only the
nonlinear part limits the step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from selfcompose.io.arrays import Values

_CONTOUR_POINTS = 32
"""The weights are means over a circle, which avoids cancellation (Kassam and Trefethen, 2005)."""


class Equation(NamedTuple):
    linear: Values
    """The real eigenvalue of L for each Fourier mode."""
    nonlinear: Callable[[Values], Values]
    to_field: Callable[[Values], Values]
    speed: Callable[[Values], float] | None = None
    """The greatest speed in a field, if that changes so much that the step should follow it."""


@dataclass(frozen=True)
class Integrator:
    """A `loop.Iteration` from Fourier coefficients to fields. Its context is the `Equation`."""

    half: Values
    whole: Values
    weights: tuple[Values, ...]

    @classmethod
    def of(cls, equation: Equation, step: float) -> Integrator:
        scaled, dtype = step * equation.linear.astype(float), equation.linear.dtype
        distinct, places = np.unique(scaled, return_inverse=True)
        circle = np.exp(1j * np.pi * (np.arange(_CONTOUR_POINTS) + 0.5) / _CONTOUR_POINTS)
        z = distinct[:, None] + circle
        grown = np.exp(z)
        terms = (
            (np.exp(z / 2) - 1) / z,
            (grown * (4 - 3 * z + z**2) - 4 - z) / z**3,
            2 * (grown * (z - 2) + 2 + z) / z**3,
            (grown * (4 - z) - 4 - 3 * z - z**2) / z**3,
        )
        weights = tuple((step * term.mean(axis=-1).real).astype(dtype)[places] for term in terms)
        return cls(np.exp(scaled / 2).astype(dtype), np.exp(scaled).astype(dtype), weights)

    def start(self, equation: Equation, modes: Values) -> Values:
        return modes

    def step(self, equation: Equation, modes: Values) -> Values:
        rate, (midway, first, middle, last) = equation.nonlinear, self.weights
        at_start, decayed = rate(modes), self.half * modes
        a = decayed + midway * at_start
        at_a = rate(a)
        at_b = rate(decayed + midway * at_a)
        at_end = rate(self.half * a + midway * (2 * at_b - at_start))
        return self.whole * modes + first * at_start + middle * (at_a + at_b) + last * at_end

    def read(self, equation: Equation, modes: Values) -> Values:
        return equation.to_field(modes)
