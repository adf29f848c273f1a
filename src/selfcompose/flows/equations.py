"""Three periodic equations by the pseudo-spectral method, with Orszag's two-thirds rule."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import fft

from selfcompose.core import loop
from selfcompose.flows.integrator import Equation, Integrator
from selfcompose.io.arrays import Values


def burgers(points: int, viscosity: float) -> Equation:
    """u_t + u u_x = viscosity u_xx, on the unit interval."""
    k = 2 * np.pi * fft.rfftfreq(points, 1 / points)
    return _advected(points, k, -viscosity * k**2)


def kuramoto_sivashinsky(points: int, length: float) -> Equation:
    """u_t + u u_x + u_xx + u_xxxx = 0."""
    k = 2 * np.pi * fft.rfftfreq(points, length / points)
    return _advected(points, k, k**2 - k**4)


def _advected(points: int, k: Values, linear: Values) -> Equation:
    to_field, slope = partial(fft.irfft, n=points), -0.5j * k * (k < 2 / 3 * k.max())
    return Equation(linear, lambda modes: slope * fft.rfft(to_field(modes) ** 2), to_field)


def navier_stokes(forcing: Values, viscosity: float) -> Equation:
    """w_t + v·∇w = viscosity Δw + forcing, for the vorticity w on the unit square.

    The arithmetic has the precision of `forcing`, which is given on the grid.
    """
    points, real = len(forcing), forcing.dtype
    kx, ky = np.meshgrid(
        *(f(points, 1 / points) for f in (fft.fftfreq, fft.rfftfreq)), indexing="ij"
    )
    kept = (np.maximum(abs(kx), ky) < points / 3).astype(real)
    squared = 4 * np.pi**2 * (kx**2 + ky**2)
    stream = 1 / np.where(squared > 0, squared, np.inf)
    drive, to_field = fft.rfft2(forcing), partial(fft.irfft2, s=(points, points))
    # The velocity's two components, and then those of the vorticity's gradient.
    factors = (2j * np.pi * np.stack([ky * stream, -kx * stream, kx, ky])).astype(drive.dtype)

    def nonlinear(modes: Values) -> Values:
        u, v, along_x, along_y = to_field(factors * modes)
        return drive - kept * fft.rfft2(u * along_x + v * along_y)

    return Equation((-viscosity * squared).astype(real), nonlinear, to_field)


def frames(equation: Equation, start: Values, step: float, after: Sequence[int]) -> Values:
    """The field after each of these rising numbers of steps, stacked along a first axis."""
    integrator = Integrator.of(equation, step)
    states = loop.states_at(integrator, equation, fft.rfftn(start), after)
    return np.stack([integrator.read(equation, modes) for modes in states])
