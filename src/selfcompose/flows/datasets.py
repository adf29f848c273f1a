"""The recipes of the sets of trajectories. Each holds `u`, shaped (sample, time, *grid)."""

from abc import abstractmethod
from itertools import islice
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy import fft

from selfcompose.flows import equations
from selfcompose.flows.integrator import Equation
from selfcompose.io.arrays import Values
from selfcompose.io.recipe import Recipe


def gaussian_field(
    rng: np.random.Generator, points: int, dims: int, scale: float, tau: float, alpha: float
) -> Values:
    """Periodic on the unit cube, with mean zero and the covariance scale² (-Δ + tau²)^-alpha."""
    k = np.meshgrid(*[fft.fftfreq(points, 1 / points)] * dims, indexing="ij")
    spread = scale * (4 * np.pi**2 * np.sum(np.square(k), axis=0) + tau**2) ** (-alpha / 2)
    spread.flat[0] = 0
    real, imaginary = rng.standard_normal((2, *spread.shape))
    return np.asarray(fft.ifftn(spread * (real + 1j * imaginary), norm="forward").real)


class Flow(Recipe):
    """Solved on a grid `refinement` times finer than the stored one."""

    main: ClassVar[str] = "u"
    dims: ClassVar[int] = 1
    time_step: ClassVar[float]
    """Between frames."""
    first_frame: ClassVar[int] = 1
    """The number of time steps before the first stored frame."""
    steps_per_point: ClassVar[float]
    """The solver's steps in a frame, for each point of its grid's side, as advection limits them.

    For Navier-Stokes they are also for each unit of speed, since that flow keeps speeding up.
    Each was set by hand. The tests check that halving the step changes the frames little, for
    Navier-Stokes and Kuramoto-Sivashinsky only without refinement.
    """
    resolution: int = Field(128, ge=16, le=4096)
    refinement: int = Field(4, ge=1, le=16)
    frames: int = Field(50, ge=2, le=100_000)

    @abstractmethod
    def problem(self, rng: np.random.Generator, points: int) -> tuple[Equation, Values]:
        """The equation, and a random initial field."""

    def sample(self, rng: np.random.Generator, index: int, halvings: int = 0) -> dict[str, Values]:
        points = self.resolution * self.refinement
        equation, field = self.problem(rng, points)
        stored = np.empty((self.frames, *[self.resolution] * self.dims), np.float32)
        thinned = (slice(None, None, self.refinement),) * self.dims
        steps_per_speed = self.steps_per_point * points * 2**halvings
        later = equations.evolution(equation, field, self.time_step, steps_per_speed)
        for frame, fine in zip(stored, islice(later, self.first_frame - 1, None), strict=False):
            frame[...] = fine[thinned]
        return {"u": stored}

    @property
    def points(self) -> int:
        return int(self.frames * (self.resolution * self.refinement) ** self.dims)

    def notes(self) -> dict[str, float]:
        return {"time_step": self.time_step, "periodic": 1}


class Burgers(Flow):
    """A smooth start, as in Li et al. (2021), steepens into fronts and then decays."""

    time_step: ClassVar[float] = 0.02
    steps_per_point: ClassVar[float] = 0.04

    def problem(self, rng: np.random.Generator, points: int) -> tuple[Equation, Values]:
        return equations.burgers(points, 0.01), gaussian_field(rng, points, 1, 25, 5, 2)


class KuramotoSivashinsky(Flow):
    """On a length of 64, where it is chaotic. The frames begin once the start is forgotten."""

    time_step: ClassVar[float] = 0.5
    first_frame: ClassVar[int] = 200
    steps_per_point: ClassVar[float] = 0.04
    refinement: int = Field(2, ge=1, le=16)
    frames: int = Field(100, ge=2, le=100_000)

    def problem(self, rng: np.random.Generator, points: int) -> tuple[Equation, Values]:
        start = gaussian_field(rng, points, 1, 400, 40, 2)
        return equations.kuramoto_sivashinsky(points, 64), start


class NavierStokes(Flow):
    """The recipe of the field's standard set (Li et al., 2021), at a viscosity of 1e-5.

    The start has the amplitude of that paper's code, which is six times that of its formula.
    """

    dims: ClassVar[int] = 2
    time_step: ClassVar[float] = 1.0
    steps_per_point: ClassVar[float] = 1.0
    resolution: int = Field(64, ge=16, le=1024)
    frames: int = Field(20, ge=2, le=100_000)

    def problem(self, rng: np.random.Generator, points: int) -> tuple[Equation, Values]:
        phase = 2 * np.pi * np.add.outer(*[np.arange(points)] * 2) / points
        forcing = (0.1 * (np.sin(phase) + np.cos(phase))).astype(np.float32)
        start = gaussian_field(rng, points, 2, 2**0.5 * 7**1.5, 7, 2.5)
        return equations.navier_stokes(forcing, 1e-5), start.astype(np.float32)
