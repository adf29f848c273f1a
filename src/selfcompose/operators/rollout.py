"""Stepping through time, which is one more use of the loop. All fields here are packed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.errors import ConvergenceError, InputError, keyword
from selfcompose.operators.codec import Codec
from selfcompose.operators.ranges import InputRange, extremes

MAX_STEPS = 10**6


@dataclass(frozen=True)
class TimeStepping[Result: tuple[Tensor, *tuple[Any, ...]]]:
    """A `loop.Iteration` with no context. Its state is a step's input, and what led to it."""

    codec: Codec
    advance: Callable[[Tensor], Result]
    """From the history and the fixed inputs to a result, which starts with the next frame."""

    def start(self, context: None, given: Tensor) -> tuple[Tensor, Result | None]:
        return given, None

    def step(self, context: None, state: tuple[Tensor, Result | None]) -> tuple[Tensor, Result]:
        result = self.advance(state[0])
        return self.codec.shifted(state[0], result[0]), result

    def read(self, context: None, state: tuple[Tensor, Result | None]) -> Result:
        assert state[1] is not None
        return state[1]

    def results(
        self, given: Tensor, steps: int, ranges: Mapping[str, InputRange] | None = None
    ) -> Iterator[Result]:
        """Yield those of the next steps. Given `ranges`, a frame far outside them is an error."""
        for step, state in enumerate(islice(loop.states(self, None, given), steps), start=1):
            if ranges is not None:
                self._require_bounded(state[0], step, ranges)
            yield self.read(None, state)

    def _require_bounded(self, state: Tensor, step: int, ranges: Mapping[str, InputRange]) -> None:
        found = extremes(state, self.codec.layout.has_gaps)
        if not torch.isfinite(found).all():
            raise ConvergenceError(f"the rollout blew up at step {step}: its values are not finite")
        for field, channels in zip(
            self.codec.layout.inputs, self.codec.input_channels, strict=True
        ):
            if field.key in ranges and not ranges[field.key].is_near(found[:, channels]):
                raise ConvergenceError(
                    f"the rollout blew up at step {step}: '{field.key}' reached "
                    f"{found[:, channels].abs().max():.4g}, far outside the training data. If the "
                    f"field truly grows so, pass {keyword('extrapolate', True)}"
                )


def require_steps(steps: int) -> None:
    if not 1 <= steps <= MAX_STEPS:
        raise InputError(f"{keyword('steps')} must lie between 1 and {MAX_STEPS:,}")


def require_no_steps(steps: int | None, trajectory: object) -> None:
    """For a model of pairs."""
    if steps is not None or trajectory:
        raise InputError(
            f"{keyword('steps')} and {keyword('trajectory')} are for models of trajectories, and "
            "this one was trained on pairs"
        )
