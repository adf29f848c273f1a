"""The network of `darcy-mg`: the Darcy solver, composed on a learned stencil.

A stored coefficient hides detail of the finer grid that its solution came from. A small
convolutional network finds the conductances that the stored grid should have had, and the solver's
step is then composed on them. This is numerical upscaling (Durlofsky, 1991), with the local fine
solves replaced by a network that is trained through the solver. It is not a model of the paper.

The boundary may lie on the outermost stored points or beyond them, as for cell centres. So every
stored point is an unknown, and the grid is padded with one layer of fixed nodes, called the walls,
at a learned distance.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.checks import require_everywhere
from selfcompose.core.metrics import l2_norm
from selfcompose.core.network import Network
from selfcompose.darcy.batched import BatchedSolver, States, Stencils
from selfcompose.darcy.layout import edge_families
from selfcompose.darcy.misfit import misfit
from selfcompose.operators.layers.convolution import Convolution, Readout

# The next four were chosen by hand while training on the generated sets. Checkpoints do not store
# them, so changing one changes the predictions of every trained model.
_OUTPUT_SCALE = 0.3
"""Multiplies the network's outputs, so that early training steps change the stencil gently."""
_DIAGONAL_SHARE = 0.04
"""A diagonal edge's conductance before training, as a share of that along an axis. It is small, so
that the stencil starts near the plain one, but not zero, since the network can only scale it."""
_LARGEST_LOG = 5.0
"""The network scales a conductance by at most e to this power, which keeps the solve well posed."""
_STRETCH_RATE = 0.02
"""Slows the learning of the cells' shape, since any jitter in it moves the whole solution."""

_NEAREST_WALL = 1e-3
"""In cells. It stands for a wall on the outermost points, where 0 would be an infinite edge."""
_FARTHEST_WALL = 2.0
"""In cells. Cell centres are half a cell from the wall, and a grid without its boundary one."""
_HOPELESS_ERROR = 0.6
"""A relative error before training that shows the data to obey another equation. It is a judgement:
predicting zero gives 1, and the untrained stencil gives about 0.01 on the multiscale set."""

_SOLVER = BatchedSolver()


class Medium(NamedTuple):
    """The context of `LearnedDarcy`. Its fields are on the padded grid."""

    stencils: Stencils
    source_weights: Tensor
    """They multiply the source. Shaped (map, 1, *nodes)."""
    slope_weights: Tensor
    """Of the differences to each neighbour, which correct the result. (map, side, *nodes)."""
    dtype: torch.dtype
    """The precision in which solutions are returned."""


class LearnedDarcy(Network[Medium, States]):
    """Darcy flow on a stencil that a network predicts from the coefficient.

    Args:
        dims: The grid's number of axes, 2 or 3.
        width: The network's number of channels.
        layers: Its number of hidden convolutions.
        depth: The number of compositions, unless a call asks for another.

    Attributes:
        gain: Scales the solution, for the domain's size and the source's strength.
        stretch: For each axis, the logarithm of a factor on its edges, for cells that are oblong.
        walls: The distance in cells from the outermost points to each wall, shaped (axis, side).
    """

    gain: Tensor
    stretch: Tensor
    walls: Tensor

    def __init__(self, dims: int, width: int, layers: int, depth: int) -> None:
        super().__init__(depth)
        self.families = edge_families(dims, diagonals=True)
        # The steps from a node to each of its neighbours along the axes.
        self.sides = [
            tuple(sign * i for i in step) for step in self.families[:dims] for sign in (1, -1)
        ]
        self.output_channels = [len(self.families), len(self.sides), 1]
        self.net = _convolutions(dims, dims + 1, width, layers, sum(self.output_channels))
        # `calibrate` sets these buffers, and training learns changes to the last two.
        self.register_buffer("gain", torch.ones((), dtype=torch.float64))
        self.register_buffer("stretch", torch.zeros(dims))
        self.register_buffer("walls", torch.full((dims, 2), _NEAREST_WALL))
        self.stretch_change = nn.Parameter(torch.zeros_like(self.stretch))
        self.wall_change = nn.Parameter(torch.zeros_like(self.walls))

    def context(self, coefficient: Tensor) -> Medium:
        require_everywhere("the coefficient", coefficient.detach(), "positive and finite")
        a = _padded(coefficient.double() / self.units.coefficient.scale, "replicate")
        is_stored = _padded(torch.ones_like(coefficient[:1], dtype=self.dtype))
        outputs = (_OUTPUT_SCALE * self.net(self._features(a, is_stored))).contiguous()
        log_factors, slope_weights, source_change = outputs.split(self.output_channels, dim=1)

        means = torch.cat([a + _neighbour(a, step) for step in self.families], dim=1) / 2
        learned = (_LARGEST_LOG * torch.tanh(log_factors / _LARGEST_LOG)).exp()
        walls = self.walls * self.wall_change.exp()
        conductances = means * (self._uniform_conductances(is_stored, walls) * learned)
        return Medium(
            Stencils.set_up(conductances, self.families),
            source_weights=1 + source_change,
            slope_weights=slope_weights * _wall_damping(is_stored, walls),
            dtype=torch.promote_types(coefficient.dtype, self.dtype),
        )

    def start(self, medium: Medium, source: Tensor | None) -> States:
        load = medium.source_weights
        if source is not None:
            source = _padded(self.units.source.normalise(source, self.dtype))
            load = source * load.repeat_interleave(len(source) // len(load), dim=0)
        return _SOLVER.start(medium.stencils, load)

    def step(self, medium: Medium, state: States) -> States:
        return _SOLVER.step(medium.stencils, state)

    def read(self, medium: Medium, state: States) -> Tensor:
        u, weights = _SOLVER.read(medium.stencils, state), medium.slope_weights
        # The fine solution at a point differs from the coarse one by a multiple of the local
        # gradient, like the first-order corrector of homogenisation theory.
        slopes = torch.cat([_neighbour(u, step) - u for step in self.sides], dim=1)
        weights = weights.repeat_interleave(len(u) // len(weights), dim=0)
        u = u + (weights * slopes).sum(dim=1, keepdim=True)
        stored_points = u[:, :, *[slice(1, -1)] * (u.ndim - 2)]
        return self.units.solution.restore(self.gain * stored_points, medium.dtype)

    @torch.no_grad()
    def calibrate(self, coefficient: Tensor, source: Tensor | None, target: Tensor) -> None:
        """Find the walls, the cells' shape and the solution's scale that suit these pairs."""
        # A wall lies where the line through the two outermost layers of the target reaches zero.
        for axis, walls in enumerate(self.walls, start=2):
            for side, layers in enumerate([(0, 1), (-1, -2)]):
                outer, inner = (target.select(axis, i).abs().mean() for i in layers)
                distance = (outer / (inner - outer).clamp(min=0)).nan_to_num(0)
                walls[side] = distance.clamp(_NEAREST_WALL, _FARTHEST_WALL)
        # On an oblong grid, either the cells are square or the domain is. Keep the better fit.
        cells = self.walls.new_tensor(target.shape[2:]) - 1 + self.walls.sum(dim=1)
        square_cells, square_domain = torch.zeros_like(cells), 2 * (cells / cells.max()).log()
        fits = []
        for stretch in (square_cells, square_domain):
            self.stretch, self.gain = stretch, torch.ones_like(self.gain)
            u = self(coefficient, source)
            gain = (u * target).sum() / u.square().sum()
            error = l2_norm(gain * u - target).norm() / l2_norm(target).norm()
            fits.append((error.item(), gain, stretch))
        least_error, self.gain, self.stretch = min(fits, key=lambda fit: fit[0])
        if not least_error < _HOPELESS_ERROR:
            raise misfit(least_error)

    @torch.no_grad()
    def forget(self) -> None:
        """Drop the learned corrections, but keep the scale and walls that `calibrate` found."""
        for weight in (*self.net[-1].parameters(), self.stretch_change, self.wall_change):
            weight.zero_()

    def _features(self, a: Tensor, is_stored: Tensor) -> Tensor:
        """The network's input: the slope of log a along each axis, and a mask of the walls.

        Slopes of the logarithm make the corrections independent of the coefficient's scale.
        """
        log = a.log().to(self.dtype)
        slopes = [(_neighbour(log, step) - log) * is_stored for step in self.families[: a.ndim - 2]]
        channels = [field[:, 0] for field in (*slopes, 1 - is_stored.expand_as(log))]
        # Convolutions on the CPU are fastest when the channels are the last axis in memory.
        return torch.stack(channels, dim=-1).movedim(-1, 1)

    def _uniform_conductances(self, is_stored: Tensor, walls: Tensor) -> Tensor:
        """Each edge's conductance where a = 1, before the network scales it."""
        dims, families = is_stored.ndim - 2, []
        stretch = (self.stretch + _STRETCH_RATE * self.stretch_change).exp()
        diagonal = _DIAGONAL_SHARE * self.stretch.min().exp()
        for axis, (low, high) in enumerate(walls):
            # The diagonals carry some of the flow along this axis, so its own edges carry less.
            inner = (stretch[axis] - 2 * (dims - 1) * diagonal).expand(
                is_stored.shape[2 + axis] - 3
            )
            # The first edge reaches one wall and the last but one the other. The last is unused.
            along = torch.cat([stretch[axis, None] / low, inner, (stretch[axis] / high).expand(2)])
            families.append(_along_axis(along, axis, dims).expand_as(is_stored))
        # No diagonal reaches a wall.
        for step in self.families[dims:]:
            families.append(diagonal * is_stored * _neighbour(is_stored, step))
        return torch.cat(families, dim=1)


def _convolutions(dims: int, inputs: int, width: int, layers: int, outputs: int) -> nn.Sequential:
    """A plain convolutional network. Its outputs start at zero, which means no correction."""
    hidden = [Convolution(dims, width, width, bias=True) for _ in range(layers)]
    first, last = Convolution(dims, inputs, width, bias=True), Readout(dims, width, outputs)
    network = nn.Sequential()
    for layer in (first, *hidden):
        nn.init.kaiming_normal_(layer.weight)
        network.extend([layer, nn.GELU()])
    for weight in last.parameters():
        nn.init.zeros_(weight)
    return network.append(last)


def _wall_damping(is_stored: Tensor, walls: Tensor) -> Tensor:
    """One, but less for points within a cell of a wall, where the result must stay near zero."""
    dims, damping = is_stored.ndim - 2, is_stored
    for axis, (low, high) in enumerate(walls):
        inner = is_stored.new_ones(is_stored.shape[2 + axis] - 4)
        distances = torch.cat([low.expand(2), inner, high.expand(2)])
        damping = damping * _along_axis(distances.clamp(max=1), axis, dims)
    return damping


def _along_axis(values: Tensor, axis: int, dims: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of a field."""
    return values.view(-1, *[1] * (dims - 1 - axis))


def _padded(fields: Tensor, mode: str = "constant") -> Tensor:
    """With one more layer of nodes on every side, for the walls."""
    return functional.pad(fields, [1, 1] * (fields.ndim - 2), mode)


def _neighbour(fields: Tensor, step: Sequence[int]) -> Tensor:
    """Each node's value one step on. It wraps around, but only from one fixed node to another."""
    axes = [axis - len(step) for axis, offset in enumerate(step) if offset]
    return fields.roll([-step[axis] for axis in axes], axes)
