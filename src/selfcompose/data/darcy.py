"""The recipes of the three Darcy benchmark sets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.fft import idctn

from selfcompose.data.arrays import Values
from selfcompose.physics.darcy.direct import solve_directly


def two_phase(rng: np.random.Generator, nodes: int, low: float, tau_squared: float) -> Values:
    """12 where a Gaussian random field is not negative, and `low` elsewhere."""
    k = np.arange(nodes)
    modes = rng.standard_normal((nodes, nodes)) / (np.pi**2 * (k[:, None] ** 2 + k**2) + tau_squared)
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


@dataclass(frozen=True)
class DarcySet:
    coefficient: Callable[[np.random.Generator, int], Values]
    resolution: int
    refinement: int
    """Cells solved on for each cell stored."""
    side: float = 1.0
    main: str = "sol"

    def sample(self, rng: np.random.Generator, resolution: int) -> dict[str, Values]:
        fine = self.coefficient(rng, self.refinement * (resolution - 1) + 1)
        solution = self.side**2 * solve_directly(fine)
        stored = (slice(None, None, self.refinement),) * 2
        return {"coeff": np.float32(fine[stored]), "sol": np.float32(solution[stored])}


DARCY_SETS = {
    "darcy-smooth": DarcySet(partial(two_phase, low=3.0, tau_squared=9.0), 211, 2),
    "darcy-rough": DarcySet(partial(two_phase, low=2.0, tau_squared=20.0), 256, 2),
    "darcy-multiscale": DarcySet(multiscale, 256, 4, side=2.0),
}
