"""The recipes of the three Darcy benchmark sets."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.fft import idctn

from selfcompose.darcy.iteration import solve_plainly
from selfcompose.io.arrays import Values
from selfcompose.io.recipe import Recipe

Resolution = Annotated[int, Field(ge=5, le=2049)]
_TOLERANCE = 1e-7
"""About the rounding of the stored values."""


def two_phase(rng: np.random.Generator, nodes: int, low: float, tau_squared: float) -> Values:
    """12 where a Gaussian random field is not negative, and `low` elsewhere."""
    k = np.arange(nodes)
    modes = rng.standard_normal((nodes, nodes)) / (
        np.pi**2 * (k[:, None] ** 2 + k**2) + tau_squared
    )
    modes[0, 0] = 0
    return np.where(idctn(modes, norm="ortho") >= 0, 12.0, low)


def multiscale(rng: np.random.Generator, nodes: int) -> Values:
    """A product of oscillations at six scales, on [-1, 1] squared."""
    # On the grid both phases take few distinct values, so each factor is a lookup in a table.
    i, j = np.ogrid[:nodes, :nodes]
    step = 2 / (nodes - 1)
    sums = np.arange(2 * nodes - 1) * step - 2
    differences = (np.arange(4 * nodes - 3) - 3 * (nodes - 1)) * step + 2
    rates = np.pi * 2.0 ** np.arange(6)[:, None] * rng.uniform(1, 1.5, (6, 1))
    first = np.prod(1 + np.cos(rates * sums) / 2, axis=0)
    second = np.prod(1 + np.sin(rates * differences) / 2, axis=0)
    return np.asarray(first[i + j] * second[j - 3 * i + 3 * (nodes - 1)])


class DarcySet(Recipe):
    main: ClassVar[str] = "sol"
    refinement: ClassVar[int] = 2
    """Cells solved on for each cell stored."""
    side: ClassVar[float] = 1.0
    resolution: Resolution = 256

    @abstractmethod
    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values: ...

    def sample(self, rng: np.random.Generator, index: int) -> dict[str, Values]:
        fine = self.coefficient(rng, self.refinement * (self.resolution - 1) + 1)
        given = torch.from_numpy(fine)[None, None]
        solution = solve_plainly(given, torch.full_like(given, self.side**2), _TOLERANCE)[0][0, 0]
        stored = (slice(None, None, self.refinement),) * 2
        return {"coeff": fine[stored].astype(np.float32), "sol": solution[stored].float().numpy()}

    @property
    def points(self) -> int:
        return self.resolution**2


class Smooth(DarcySet):
    resolution: Resolution = 211

    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values:
        return two_phase(rng, nodes, low=3.0, tau_squared=9.0)


class Rough(DarcySet):
    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values:
        return two_phase(rng, nodes, low=2.0, tau_squared=20.0)


class Multiscale(DarcySet):
    refinement: ClassVar[int] = 4
    side: ClassVar[float] = 2.0

    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values:
        return multiscale(rng, nodes)
