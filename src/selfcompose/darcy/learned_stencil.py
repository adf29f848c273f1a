"""Darcy flow with a learned stencil. This model knows the equation.

A stored coefficient hides detail of the finer grid that its solution came from. A small network
finds the conductances that the stored grid should have had, and the plain solver's cycle is
composed on them. Every stored point is an unknown, with a wall at a learned distance beyond.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.checks import require_everywhere
from selfcompose.core.metrics import l2_norm
from selfcompose.core.network import Network
from selfcompose.darcy.iteration import DarcySolver, State
from selfcompose.darcy.misfit import misfit
from selfcompose.darcy.stencil import Stencil, edge_families, neighbour
from selfcompose.operators.layers.convolution import Convolution, Readout

_DIAGONAL_SHARE = 0.04
_NEAREST_WALL = 1e-3
"""Cells. It stands for a wall on the outermost points themselves."""
_LARGEST_LOG = 5.0
_SLOW = 0.02
"""Scales the weights that move the whole solution, which must not jitter."""
_HOPELESS = 0.6
"""A relative error before training that shows the data to obey another equation."""


_SOLVER = DarcySolver()


class Medium(NamedTuple):
    coefficient: Tensor
    stencil: Stencil
    dtype: torch.dtype


class LearnedDarcy(Network[Medium, State]):
    gain: Tensor
    stretch: Tensor
    walls: Tensor

    def __init__(self, dims: int, width: int, layers: int) -> None:
        super().__init__(depth=8)
        self.families = edge_families(dims, diagonals=True)
        self.sides = [
            tuple(sign * i for i in step) for step in self.families[:dims] for sign in (1, -1)
        ]
        self.parts = [len(self.families), len(self.sides), 1]
        hidden = [
            m
            for _ in range(layers)
            for m in (Convolution(dims, width, width, bias=True), nn.GELU())
        ]
        first, last = (
            Convolution(dims, dims + 1, width, bias=True),
            Readout(dims, width, sum(self.parts)),
        )
        for layer in (first, *hidden[::2]):
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        for weight in last.parameters():
            nn.init.zeros_(weight)
        self.net = nn.Sequential(first, nn.GELU(), *hidden, last)
        self.register_buffer("gain", torch.ones((), dtype=torch.float64))
        self.register_buffer("stretch", torch.zeros(dims))
        self.register_buffer("walls", torch.full((dims, 2), _NEAREST_WALL))
        self.stretch_change, self.wall_change = (
            nn.Parameter(torch.zeros_like(b)) for b in (self.stretch, self.walls)
        )

    def context(self, coefficient: Tensor) -> Medium:
        require_everywhere("the coefficient", coefficient.detach(), "positive and finite")
        dims = coefficient.ndim - 2
        a = functional.pad(
            coefficient.double() / self.units.coefficient.scale, [1, 1] * dims, "replicate"
        )
        stored = functional.pad(torch.ones_like(coefficient[:1], dtype=self.dtype), [1, 1] * dims)
        # Slopes of the logarithm make the corrections independent of the coefficient's scale.
        log = a.log().to(self.dtype)
        slopes = [(neighbour(log, step) - log) * stored for step in self.families[:dims]]
        features = torch.stack(
            [part[:, 0] for part in (*slopes, 1 - stored.expand_as(log))], dim=-1
        )
        edges, sides, load = (
            (0.3 * self.net(features.movedim(-1, 1))).contiguous().split(self.parts, dim=1)
        )
        means = torch.cat([a + neighbour(a, step) for step in self.families], dim=1) / 2
        factors, freedom = self._geometry(stored)
        conductances = means * (factors * (_LARGEST_LOG * torch.tanh(edges / _LARGEST_LOG)).exp())
        dtype = torch.promote_types(coefficient.dtype, self.dtype)
        return Medium(torch.cat([1 + load, sides * freedom], dim=1), Stencil(conductances), dtype)

    def start(self, medium: Medium, source: Tensor | None) -> State:
        """The prepared coefficient holds the source's weights, then those of the projection."""
        load = medium.coefficient[:, :1]
        if source is not None:
            source = functional.pad(
                self.units.source.normalise(source, self.dtype), [1, 1] * (load.ndim - 2)
            )
            load = source * load.repeat_interleave(len(source) // len(load), dim=0)
        return _SOLVER.start(medium.stencil, load)

    def step(self, medium: Medium, state: State) -> State:
        return _SOLVER.step(medium.stencil, state)

    def read(self, medium: Medium, state: State) -> Tensor:
        u = _SOLVER.read(medium.stencil, state)
        weights = medium.coefficient[:, 1:].repeat_interleave(
            len(u) // len(medium.coefficient), dim=0
        )
        slopes = torch.cat([neighbour(u, step) - u for step in self.sides], dim=1)
        u = (u + (weights * slopes).sum(dim=1, keepdim=True))[:, :, *[slice(1, -1)] * (u.ndim - 2)]
        return self.units.solution.restore(self.gain * u, medium.dtype)

    @torch.no_grad()
    def calibrate(self, coefficient: Tensor, source: Tensor | None, target: Tensor) -> None:
        """Find the walls, the cells' shape and the solution's scale that suit these pairs."""
        for axis, walls in enumerate(self.walls, start=2):
            for side, (outer, inner) in enumerate([(0, 1), (-1, -2)]):
                edge, beside = (target.select(axis, i).abs().mean() for i in (outer, inner))
                distance = (edge / (beside - edge).clamp(min=0)).nan_to_num(0)
                walls[side] = distance.clamp(_NEAREST_WALL, 2)
        cells = self.walls.new_tensor(target.shape[2:]) - 1 + self.walls.sum(dim=1)
        fits = []
        for stretch in (0 * cells, 2 * (cells / cells.max()).log()):
            self.stretch, self.gain = stretch, torch.ones_like(self.gain)
            u = self(coefficient, source)
            gain = (u * target).sum() / u.square().sum()
            fits.append((l2_norm(gain * u - target).norm() / l2_norm(target).norm(), gain, stretch))
        error, self.gain, self.stretch = min(fits, key=lambda fit: fit[0].item())
        if not error < _HOPELESS:
            raise misfit(error.item())

    @torch.no_grad()
    def forget(self) -> None:
        """Drop the learned corrections, but keep the scale and walls that `calibrate` found."""
        for weight in (*self.net[-1].parameters(), self.stretch_change, self.wall_change):
            weight.zero_()

    def _geometry(self, stored: Tensor) -> tuple[Tensor, Tensor]:
        """Each edge's conductance in a uniform medium, and how free each point is of the wall."""
        dims, factors, freedom = stored.ndim - 2, [], stored
        walls = self.walls * self.wall_change.exp()
        stretch = (self.stretch + _SLOW * self.stretch_change).exp()
        diagonal = _DIAGONAL_SHARE * self.stretch.min().exp()
        for axis, (size, (low, high)) in enumerate(zip(stored.shape[2:], walls, strict=True)):
            shape, ones = (-1, *[1] * (dims - 1 - axis)), stored.new_ones(size - 4)
            inner = (stretch[axis] - 2 * (dims - 1) * diagonal).expand(size - 3)
            along = torch.cat([stretch[axis, None] / low, inner, (stretch[axis] / high).expand(2)])
            factors.append(along.view(shape).expand_as(stored))
            near = torch.cat([low.expand(2), ones, high.expand(2)]).clamp(max=1)
            freedom = freedom * near.view(shape)
        factors += [diagonal * stored * neighbour(stored, step) for step in self.families[dims:]]
        return torch.cat(factors, dim=1), freedom
