"""Training the cycle with no solutions.

For a Jacobian A, any field e is the error of the problem whose residual is A e. So the error after
each cycle is known exactly. A few cycles without gradients leave the errors that the cycle is worst
at, as a power iteration would, and the loss is the factor by which the next two shrink those. It so
estimates the spectral radius (Katrutsa, Daulbaev and Oseledets, 2020).
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.resampling import resize
from selfcompose.equations.cycle import LearnedCycle
from selfcompose.equations.jacobians import Jacobians
from selfcompose.equations.stencil import Stencil
from selfcompose.operators.backbones.adaconv_mg import Level
from selfcompose.training.distributed import Shard
from selfcompose.training.record import Record
from selfcompose.training.schedule import gradient_window

# These were set by trial on training samples of the gallery.
_GRADIENT_DEPTH = 2
_WHOLE_SHARE = 0.25
"""The share of steps on the whole grid. The others take a part of it, of a random size, so that the
cycle meets every way in which a side can fall between coarse points."""
_MOST_POINTS, _LONGEST = 2**14, 512
"""A larger grid is always cut down to about this size, to keep the steps short."""
_COARSEST = (32, 64, 256)
"""The unknowns that are solved directly. With few, training meets the depth of larger grids."""
_FLOOR = 3e-3
"""A factor below this saves hardly another composition, so the loss levels off there."""
_GROWTH_DEPTH, _TOLERATED_GROWTH = 6, 1.1
"""A smoother is applied so often, to find the errors that grow, and may multiply them by this."""
_ERROR_FLOOR = 0.02
"""Added to the validation error. If the classical cycle is all but exact, the trainer would
otherwise take any harmless rise for divergence."""
_STEPS_PER_EPOCH = 100
"""Cases are drawn at random, so an epoch is only a unit for budgets and for validation."""
_EXACT = 1e-7
"""The rounding of single precision."""
_SINGULAR = 1e-6
"""Rows of size one that all sum to less than this leave a constant free."""


class Shrinking(NamedTuple):
    error: Tensor
    residual: Tensor
    logs: tuple[Tensor, ...] = ()
    """The logarithm of the factor by which each cycle shrank them."""


class Cycling(NamedTuple):
    """The context of `PowerIteration`."""

    level: Level
    free: Tensor
    """For each channel, whether its constant is free, and so is no error."""
    warm_up: int
    """The cycles that go without gradients."""


class PowerIteration:
    """A `loop.Iteration` that cycles on A e = 0, whose iterate is its own error."""

    def start(self, cycling: Cycling, error: Tensor) -> Shrinking:
        return _rescaled(cycling, error, ())._replace(logs=())

    def step(self, cycling: Cycling, state: Shrinking) -> Shrinking:
        level, is_warm = cycling.level, len(state.logs) >= cycling.warm_up
        with torch.set_grad_enabled(torch.is_grad_enabled() and is_warm):
            return _rescaled(cycling, state.error - level.cycle(None, state.residual), state.logs)

    def read(self, cycling: Cycling, state: Shrinking) -> Tensor:
        """The mean factor of the last cycles."""
        return torch.stack(state.logs[-_GRADIENT_DEPTH:]).mean().exp()


class Lesson:
    """The trainer's `Task`. Its validation error is one cycle's factor on the slowest errors."""

    steps_per_epoch = _STEPS_PER_EPOCH

    def __init__(self, jacobians: Jacobians, seed: int, fingerprint: str) -> None:
        self.jacobians, self.seed, self.fingerprint = jacobians, seed, fingerprint

    def losses(
        self, network: LearnedCycle, step: int, depths: Sequence[int], shard: Shard
    ) -> list[Tensor]:
        """Each shard draws a case of its own."""
        rng = np.random.default_rng([self.seed, step, shard.index])
        part = _part(self.jacobians.draw(rng), rng, is_whole=rng.random() < _WHOLE_SHARE)
        warm_up, ends = gradient_window(depths, _GRADIENT_DEPTH, rng)
        level = network.prepare(part, int(rng.choice(_COARSEST)))
        (factor,) = _factors(level, rng, ends[-1:], warm_up)
        return [((factor / _FLOOR).log1p() + _growth(level, rng)) / shard.count]

    def errors(self, network: LearnedCycle, depths: Sequence[int], shard: Shard) -> list[float]:
        """These are geometric means, which do not add up, so every process takes all cases."""
        rng, factors = np.random.default_rng(0), []
        for matrix in self.jacobians.validation():
            part = _part(matrix, rng, is_whole=True)
            level = network.prepare(part, int(rng.choice(_COARSEST)))
            factors.append(torch.stack(_factors(level, rng, depths, 0)))
        means = torch.stack(factors).log().mean(dim=0).exp()
        return ((means + _ERROR_FLOOR) / shard.count).tolist()

    def review(self, network: LearnedCycle, record: Record, done: float) -> None:
        """The cases are drawn in the same way throughout."""


def _factors(
    level: Level, rng: np.random.Generator, depths: Sequence[int], warm_up: int
) -> list[Tensor]:
    """By how much the last cycles before each depth shrink a random error."""
    matrix = cast("Stencil", level.operator)
    row_sums = matrix.weights.sum(dim=1).abs().flatten(3).amax(dim=(1, 3))
    free = (row_sums < _SINGULAR).view(1, -1, *[1] * len(matrix.footprint.grid))
    iteration, cycling = PowerIteration(), Cycling(level, free, warm_up)
    states = loop.states_at(iteration, cycling, _random_error(matrix, rng), depths)
    return [iteration.read(cycling, state) for state in states]


def _growth(level: Level, rng: np.random.Generator) -> Tensor | float:
    """A penalty if the smoother of a random coarse level makes some error grow.

    The finer levels can learn to make up for that, but the balance fails on larger grids. Without
    this, smoothers for anisotropic diffusion came to multiply some errors by ten.
    """
    smoothers = []
    while level.coarse and (level := level.coarse[1]).coarse:
        smoothers.append(Level(level.operator, level.before))
    if not smoothers:
        return 0.0
    chosen = smoothers[rng.integers(len(smoothers))]
    (factor,) = _factors(chosen, rng, [_GROWTH_DEPTH], _GROWTH_DEPTH - _GRADIENT_DEPTH)
    return (factor / _TOLERATED_GROWTH).log().relu()


def _part(matrix: Stencil, rng: np.random.Generator, is_whole: bool) -> Stencil:
    grid = matrix.footprint.grid
    share = min(1, (_MOST_POINTS / prod(grid)) ** (1 / len(grid)), _LONGEST / max(grid))
    parts = []
    for size in grid:
        length = min(size, max(3, round(size * share * (1 if is_whole else rng.uniform(0.3, 0.8)))))
        # Most parts keep one of the true sides.
        start = rng.choice([0, size - length, rng.integers(size - length + 1)])
        parts.append(slice(start, start + length))
    return matrix.cropped(parts)


def _random_error(matrix: Stencil, rng: np.random.Generator) -> Tensor:
    """Noise on every level, the smoother the stronger, as in an elliptic equation's solution."""
    grid = matrix.footprint.grid
    error = matrix.weights.new_zeros(1, matrix.channels, *grid)
    for level in range(max(grid).bit_length() - 1):
        noise = rng.standard_normal((1, matrix.channels, *(-(-n // 2**level) for n in grid)))
        error += 2**level * resize(error.new_tensor(noise), grid)
    return error


def _rescaled(cycling: Cycling, error: Tensor, logs: tuple[Tensor, ...]) -> Shrinking:
    """Scale to a size of one, so that nothing sinks into rounding, and log the size that it had.

    The size is the geometric mean of the norms of the error and of its residual. The first alone
    would miss rough errors that grow, and the second smooth ones that stay.
    """
    error = error - cycling.free * error.mean(dim=tuple(range(2, error.ndim)), keepdim=True)
    residual = cycling.level.operator(error)
    # A cycle may be exact, and leave no error at all.
    squares = torch.stack([error, residual]).double().square().flatten(1).sum(dim=1)
    log = (squares + _EXACT**2).log().mean() / 2
    scale = (-log).exp().to(error.dtype)
    return Shrinking(error * scale, residual * scale, (*logs, log))
