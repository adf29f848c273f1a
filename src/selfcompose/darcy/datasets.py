"""The recipes of the three Darcy sets of the paper's Table 1.

The two-phase coefficients follow Li et al. (2021), who introduced the FNO, and the rough and
multiscale sets follow He, Liu and Xu (2024), who introduced MgNO. The files are not theirs. As in
those sets, each solution is found on a finer grid than the one that is stored.
"""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from scipy.fft import idctn

from selfcompose.darcy.plain import PlainMedium
from selfcompose.io.arrays import Values
from selfcompose.io.recipe import Recipe

Resolution = Annotated[int, Field(ge=5, le=2049)]
"""Stored nodes a side."""

_TOLERANCE = 1e-7
"""Of each solve. It is about the rounding of the stored single-precision values."""

_SCALES = 6
"""Of the multiscale coefficient. The original set's number is unconfirmed."""


def two_phase(rng: np.random.Generator, nodes: int, low: float, tau_squared: float) -> Values:
    """12 where a Gaussian random field is not negative, and `low` elsewhere.

    The field has mean zero and the covariance (-Laplacian + tau²)⁻², with Neumann boundaries. A
    greater `tau_squared` gives smaller patches.
    """
    k = np.arange(nodes)
    eigenvalues = np.pi**2 * (k[:, None] ** 2 + k**2)
    modes = rng.standard_normal((nodes, nodes)) / (eigenvalues + tau_squared)
    modes[0, 0] = 0
    return np.where(idctn(modes, norm="ortho") >= 0, 12.0, low)


def multiscale(rng: np.random.Generator, nodes: int) -> Values:
    """The product over k of (1 + cos(r (x + y)) / 2) (1 + sin(r (y - 3x)) / 2), on [-1, 1]².

    Each rate r is drawn uniformly between 2ᵏ π and 1.5 times that, for k from 0 to 5.
    """
    # On the grid, x + y and y - 3x take few distinct values, so each product is a small table.
    i, j = np.ogrid[:nodes, :nodes]
    step = 2 / (nodes - 1)
    sums = np.arange(2 * nodes - 1) * step - 2
    differences = (np.arange(4 * nodes - 3) - 3 * (nodes - 1)) * step + 2
    rates = np.pi * 2.0 ** np.arange(_SCALES)[:, None] * rng.uniform(1, 1.5, (_SCALES, 1))
    first = np.prod(1 + np.cos(rates * sums) / 2, axis=0)
    second = np.prod(1 + np.sin(rates * differences) / 2, axis=0)
    return np.asarray(first[i + j] * second[j - 3 * i + 3 * (nodes - 1)])


class DarcySet(Recipe):
    """Pairs of a coefficient `coeff` and its solution `sol` for the source f = 1."""

    main: ClassVar[str] = "sol"
    refinement: int = Field(2, ge=1, le=8)
    """The cells along an axis that are solved on, for each one that is stored."""
    side: ClassVar[float] = 1.0
    """The length of the domain's side."""
    resolution: Resolution = 256

    @abstractmethod
    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values:
        """A random coefficient with so many nodes a side."""

    def sample(self, rng: np.random.Generator, index: int) -> dict[str, Values]:
        fine = self.coefficient(rng, self.refinement * (self.resolution - 1) + 1)
        # Stretching the unit square to this domain is the same as scaling the source.
        source = np.broadcast_to(self.side**2, fine.shape)
        solution = PlainMedium(fine).solve(source, _TOLERANCE).arrays["sol"]
        stored = (slice(None, None, self.refinement),) * 2
        return {
            "coeff": fine[stored].astype(np.float32),
            "sol": solution[stored].astype(np.float32),
        }

    @property
    def points(self) -> int:
        return self.resolution**2


class Smooth(DarcySet):
    """`darcy-smooth`: large patches with a contrast of 4."""

    resolution: Resolution = 211

    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values:
        return two_phase(rng, nodes, low=3.0, tau_squared=9.0)


class Rough(DarcySet):
    """`darcy-rough`: smaller patches with a contrast of 6."""

    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values:
        return two_phase(rng, nodes, low=2.0, tau_squared=20.0)


class Multiscale(DarcySet):
    """`darcy-multiscale`: oscillations down to about the stored grid's spacing."""

    refinement: int = Field(4, ge=1, le=8)
    side: ClassVar[float] = 2.0

    def coefficient(self, rng: np.random.Generator, nodes: int) -> Values:
        return multiscale(rng, nodes)
