"""How far each sample is composed, and how wrong it may then be.

Both rest on the change that a composition makes to a sample's solution. It is large while the
solution is far from right, and stays large on an input unlike the training data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import exp, log
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from selfcompose.core import loop
from selfcompose.core.config import Config
from selfcompose.core.metrics import l2_norm
from selfcompose.core.network import Prepared

_ROUNDING = 1e-7
"""A relative change counts as at least this, since single precision cannot show a smaller one."""
_MOST_EXPONENT = 50
"""Keeps an extrapolated bound finite."""
_MOST_DEPTH = 1024
"""No sample is composed further, whatever the limit that the user gives."""


class Calibration(Config):
    """What the validation samples showed of a trained model."""

    scales: dict[int, float]
    """By depth, the error bound over the change."""
    settled_change: float | None = None
    """Past the trained depths, samples go on while their change is greater than this and shrinks.

    It is None if going on did not lower the validation error.
    """
    step_scales: Sequence[float] = ()
    """For each step of a rollout, the error bound over the sum of the single steps' bounds."""

    def step_scale(self, step: int) -> float:
        """Past the calibrated steps, it grows as fast as it did over their second half."""
        scales, half = self.step_scales, len(self.step_scales) // 2
        if step <= len(scales):
            return scales[step - 1]
        growth = max(1, scales[-1] / scales[half - 1]) ** (1 / (len(scales) - half)) if half else 1
        return float(scales[-1] * exp(min(log(growth) * (step - len(scales)), _MOST_EXPONENT)))


class Answer(NamedTuple):
    """Each entry has the samples along its first axis."""

    solution: Tensor
    bound: Tensor
    """On the relative L2 error."""
    depth: Tensor


@dataclass(frozen=True)
class Settling:
    """Composes one set of weights.

    Attributes:
        depths: Those that the weights were trained for.
        targets: The channels of each target.
        gaps: Whether NaN stands for a point with no value.
        calibration: Without it, a bound is the change itself.
        has_changes: Whether changes tell of the error. If not, all samples get the same bound.
        can_drop: Whether a state is all there is of a sample, so that finished ones can leave.
    """

    depths: Sequence[int]
    targets: Sequence[list[int]]
    gaps: bool
    calibration: Calibration | None
    has_changes: bool
    can_drop: bool

    def relative(self, difference: Tensor, fields: Tensor) -> Tensor:
        """Each sample's relative L2 difference, in the target in which it is greatest."""
        norm = partial(l2_norm, gaps=self.gaps)
        ratios = [
            norm(difference[:, channels]) / norm(fields[:, channels]) for channels in self.targets
        ]
        return torch.stack(ratios).nan_to_num(0, torch.inf).amax(dim=0).detach().double()

    def at(self, medium: Prepared[Any, Any], source: Tensor | None, depth: int) -> Answer:
        """At a trained depth. The change is from the one before, or else to the next."""
        needed = sorted({depth, self.neighbour(depth)})
        solutions = dict(zip(needed, medium.at_depths(source, needed), strict=True))
        change = self.change(solutions[depth], solutions[self.neighbour(depth)])
        return Answer(
            solutions[depth], self.bound(depth, change), torch.full_like(change, depth).long()
        )

    def within(self, medium: Prepared[Any, Any], source: Tensor | None, tolerance: float) -> Answer:
        """Each sample at the first trained depth at which its bound is within `tolerance`."""
        walk = _Walk(self, medium.iteration, self.depths, lambda _, __, bound: bound > tolerance)
        return walk.answer(medium.context, source)

    def beyond(self, medium: Prepared[Any, Any], source: Tensor | None, depth: int) -> Answer:
        """Past the trained depths, each sample until it has settled, and at most to `depth`."""
        deepest, settled = self.depths[-1], self.calibration and self.calibration.settled_change
        if not settled:
            return self.at(medium, source, deepest)
        stops = [*self.depths[-2:], *range(deepest + 1, min(depth, _MOST_DEPTH) + 1)]
        walk = _Walk(
            self, medium.iteration, stops, lambda at, change, _: (change > settled) | (at < deepest)
        )
        return walk.answer(medium.context, source)

    def neighbour(self, depth: int) -> int:
        if not self.has_changes:
            return depth
        place = self.depths.index(depth)
        return self.depths[place - 1 if place else 1]

    def change(self, solution: Tensor, other: Tensor) -> Tensor:
        change = self.relative(solution - other, solution).clamp(min=_ROUNDING)
        return change if self.has_changes else torch.ones_like(change)

    def bound(self, depth: int, change: Tensor) -> Tensor:
        return change * (self.calibration.scales[depth] if self.calibration else 1.0)


class _State(NamedTuple):
    inner: Any
    depth: int
    rows: Tensor
    """The samples that `inner` still holds."""
    is_open: Tensor
    """Which of those go on."""
    change: Tensor
    answer: Answer
    """Of all samples, so far."""


@dataclass(frozen=True)
class _Walk:
    """A `loop.Iteration` in which each sample ends at one of `stops`. It starts at the first."""

    settling: Settling
    inner: loop.Iteration[Any, Tensor | None, Any, Tensor]
    stops: Sequence[int]
    goes_on: Callable[[int, Tensor, Tensor], Tensor]
    """Which samples do, given the depth, their changes and their bounds."""

    def answer(self, context: Any, source: Tensor | None) -> Answer:
        states = loop.states(self, context, source)
        return self.read(context, next(state for state in states if not state.is_open.any()))

    def start(self, context: Any, source: Tensor | None) -> _State:
        depth = self.stops[0]
        inner = loop.state_at(self.inner, context, source, depth)
        solution = self.inner.read(context, inner)
        rows = torch.arange(len(solution), device=solution.device)
        change = self.settling.change(solution, solution)
        # There is no change yet, so only a model that does without one has a bound.
        bounds = self.settling.bound(
            depth, change * (torch.inf if self.settling.has_changes else 1)
        )
        answer = Answer(solution, bounds, torch.full_like(rows, depth))
        return self._closed(_State(inner, depth, rows, rows >= 0, change, answer))

    def step(self, context: Any, state: _State) -> _State:
        inner, depth, rows, is_open, last_change, answer = state
        if not is_open.any():
            return state
        inner, depth = self.inner.step(context, inner), depth + 1
        if depth not in self.stops:
            return state._replace(inner=inner, depth=depth)
        solution, bound = self.inner.read(context, inner), answer.bound[rows]
        change = self.settling.change(solution, answer.solution[rows])
        if depth in self.settling.depths:
            bound = self.settling.bound(depth, change)
        else:
            # A change that grows is drift, so that composition is discarded.
            is_open = is_open & (change < last_change)
        latest = zip(answer, (solution, bound, torch.full_like(rows, depth)), strict=True)
        answer = Answer(*(old.index_copy(0, rows[is_open], new[is_open]) for old, new in latest))
        return self._closed(_State(inner, depth, rows, is_open, change, answer))

    def read(self, context: Any, state: _State) -> Answer:
        return state.answer

    def _closed(self, state: _State) -> _State:
        """Without the samples that end at this stop."""
        inner, depth, rows, is_open, change, answer = state
        is_open = is_open & self.goes_on(depth, change, answer.bound[rows])
        held = inner, rows, is_open & (depth < self.stops[-1]), change
        if self.settling.can_drop and not is_open.all():
            held = tree_map_only(Tensor, lambda values: values[is_open], held)
        return _State(held[0], depth, *held[1:], answer)
