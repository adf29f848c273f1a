"""Six equations on the unit square, with random inputs for each. Copy one to start your own.

The inputs are smooth random functions, so one seed gives the same problem on every grid.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log, pi

import numpy as np
import torch
from torch import Tensor

from selfcompose.equations.differences import Grid, Periodic, Robin

_MODES = 32
"""The plane waves in a random field. So many make its values nearly Gaussian."""


def convection(u: Tensor, velocity: Tensor, peclet: Tensor, f: Tensor) -> Tensor:
    """Transport by a flow, with little diffusion."""
    grid = Grid(u)
    return grid.advection(u, velocity.unbind(1)) - grid.laplacian(u) / peclet - f


def anisotropy(u: Tensor, angle: Tensor, f: Tensor) -> Tensor:
    """Diffusion that is 100 times as fast along curved fibres as across them."""
    c, s, across = angle.cos(), angle.sin(), 0.01
    mixed = (1 - across) * c * s
    a = [[c * c + across * s * s, mixed], [mixed, s * s + across * c * c]]
    return -Grid(u).diffusion(u, a) - f


def reaction(u: Tensor, a: Tensor, f: Tensor) -> Tensor:
    """Diffusion with a cubic sink, in any number of dimensions."""
    return -Grid(u).diffusion(u, a) + 20 * u**3 - f


def elasticity(u: Tensor, shear: Tensor, force: Tensor) -> Tensor:
    """The displacement of a clamped body in plane strain, with a Poisson's ratio of 0.45."""
    grid, ratio, tractions = Grid(u, dims=2), 0.45, []
    for i, j in ((0, 1), (1, 0)):
        across, along = grid.face_slope(u, i, i).unbind(1), grid.face_slope(u, i, j).unbind(1)
        normal = 2 * across[i] + 2 * ratio / (1 - 2 * ratio) * (across[i] + along[j])
        stress = {i: normal, j: across[j] + along[i]}
        tractions.append(grid.on_faces(shear[:, None], i) * torch.stack([stress[0], stress[1]], 1))
    return -grid.divergence(tractions) - force


def helmholtz(u: Tensor, k: Tensor, f: Tensor) -> Tensor:
    """Waves that lose half their amplitude in each wavelength, in a box with absorbing sides."""
    grid = Grid(u, Robin(-60j, 1))
    return -grid.laplacian(u) - (1 + 0.22j) * k**2 * u - f


def allen_cahn(u: Tensor, before: Tensor) -> Tensor:
    """One backward Euler step of two phases that separate. Steps over 1 have several solutions."""
    step, width = 0.9, 0.02
    return u - before - step * (width**2 * Grid(u, Periodic()).laplacian(u) + u - u**3)


class _Draw:
    """The random numbers and fields of one sample."""

    def __init__(self, grid: tuple[int, ...], rng: np.random.Generator) -> None:
        self.rng, self.points = rng, Grid(torch.empty(0, *grid).double(), dims=len(grid)).points

    def field(self, waves: float) -> Tensor:
        """Periodic, with variance one, and about so many waves along each axis of the box."""
        return self.fields(waves, lambda numbers: np.ones((1, _MODES)))[0]

    def fields(self, waves: float, weights: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        """Sums of the same plane waves, with `weights` of their wavenumbers for each sum."""
        numbers = self.rng.normal(0, waves, (len(self.points), _MODES)).round()
        phases = np.exp(2j * pi * self.rng.random(_MODES))
        total = torch.from_numpy(weights(numbers) * phases * (2 / _MODES) ** 0.5)
        *first, last = (
            (2j * pi * x.view(-1, 1) * torch.from_numpy(row)).exp()
            for x, row in zip(self.points, numbers, strict=True)
        )
        for factor in first:
            total = total.unsqueeze(-2) * factor
        return (total @ last.T).real


def _flow(draw: _Draw) -> tuple[Tensor, ...]:
    """A unit wind in any direction, and eddies of about half its speed that conserve mass."""
    heading = draw.rng.uniform(0, 2 * pi)
    wind = torch.tensor([np.cos(heading), np.sin(heading)]).view(2, 1, 1)
    eddies = draw.fields(1.5, lambda n: np.stack([n[1], -n[0]]) / np.maximum(np.hypot(*n), 1))
    peclet = torch.tensor([[np.exp(draw.rng.uniform(log(1e3), log(1e4)))]])
    return wind + eddies / 2, peclet, draw.field(3)


@dataclass(frozen=True)
class Case:
    """An equation, and a family of inputs for it."""

    residual: Callable[..., Tensor]
    _sample: Callable[[_Draw], tuple[Tensor, ...]]
    channels: tuple[int, ...] = ()

    def shape(self, grid: tuple[int, ...]) -> tuple[int, ...]:
        """Of one solution on `grid`."""
        return (*self.channels, *grid)

    def inputs(self, samples: int, grid: tuple[int, ...], seed: int = 0) -> tuple[Tensor, ...]:
        """The residual's arguments after u, each with `samples` along its first axis."""
        draws = (_Draw(grid, np.random.default_rng([seed, row])) for row in range(samples))
        return tuple(map(torch.stack, zip(*map(self._sample, draws), strict=True)))


GALLERY = {
    "convection": Case(convection, _flow),
    "anisotropy": Case(
        anisotropy, lambda draw: (draw.rng.uniform(0, pi) + draw.field(1) / 2, draw.field(3))
    ),
    "reaction": Case(reaction, lambda draw: (draw.field(4).exp(), 100 * (1 + draw.field(3)))),
    "elasticity": Case(
        elasticity,
        lambda draw: (draw.field(4).exp(), torch.stack([draw.field(3), draw.field(3)])),
        channels=(2,),
    ),
    "helmholtz": Case(helmholtz, lambda draw: (60 * (draw.field(2) / 10).exp(), draw.field(8))),
    "allen-cahn": Case(allen_cahn, lambda draw: ((3 * draw.field(3)).tanh(),)),
}
