"""Three periodic equations by the pseudo-spectral method, with Orszag's two-thirds rule."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from math import ceil

import numpy as np
from scipy import fft

from selfcompose.core import loop
from selfcompose.flows.integrator import Equation, Integrator
from selfcompose.io.arrays import Values

_SPEED_MARGIN = 0.05
"""Allows for what the Navier-Stokes flow gains within a frame, which is about 0.035."""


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
    to_velocity = (2j * np.pi * stream * np.stack([ky, -kx])).astype(drive.dtype)
    # Basdevant's (1983) form of the advection takes four transforms in place of five.
    mixed, plain = (4 * np.pi**2 * kept * np.stack([kx * ky, kx**2 - ky**2])).astype(real)

    def nonlinear(modes: Values) -> Values:
        u, v = to_field(to_velocity * modes)
        return drive + mixed * fft.rfft2((v - u) * (v + u)) + plain * fft.rfft2(u * v)

    def speed(vorticity: Values) -> float:
        return float(abs(to_field(to_velocity * fft.rfft2(vorticity))).sum(axis=0).max())

    return Equation((-viscosity * squared).astype(real), nonlinear, to_field, speed)


def frames(equation: Equation, start: Values, step: float, after: Sequence[int]) -> Values:
    """The field after each of these rising numbers of steps, stacked along a first axis."""
    integrator = Integrator.of(equation, step)
    states = loop.states_at(integrator, equation, fft.rfftn(start), after)
    return np.stack([integrator.read(equation, modes) for modes in states])


def evolution(
    equation: Equation, field: Values, interval: float, steps_per_speed: float
) -> Iterator[Values]:
    """Yield the field after each `interval`. An equation with no `speed` has a speed of one."""
    integrator = cache(partial(Integrator.of, equation))
    while True:
        speed = equation.speed(field) + _SPEED_MARGIN if equation.speed else 1
        steps = ceil(steps_per_speed * speed)
        modes = loop.state_at(integrator(interval / steps), equation, fft.rfftn(field), steps)
        field = equation.to_field(modes)
        yield field
