"""Stepping through time, which is one more use of the loop. All fields here are packed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from selfcompose.core import loop
from selfcompose.core.errors import ConvergenceError, InputError, keyword
from selfcompose.operators.codec import Codec
from selfcompose.operators.ranges import InputRange, extremes

MAX_STEPS = 10**6


@dataclass(frozen=True)
class TimeStepping:
    """A `loop.Iteration` with no context. Its state is the history and the fixed inputs."""

    codec: Codec
    advance: Callable[[Tensor], Tensor]
    """From a state to the next frame."""

    def start(self, context: None, state: Tensor) -> Tensor:
        return state

    def step(self, context: None, state: Tensor) -> Tensor:
        return self.codec.shifted(state, self.advance(state))

    def read(self, context: None, state: Tensor) -> Tensor:
        return state[:, self.codec.last_frame]

    def frames(
        self, state: Tensor, steps: int, ranges: Mapping[str, InputRange] | None = None
    ) -> Iterator[Tensor]:
        """Yield the next frames. Given `ranges`, a frame that is far outside them is an error."""
        for step, later in enumerate(islice(loop.states(self, None, state), steps), start=1):
            if ranges is not None:
                self._require_bounded(later, step, ranges)
            yield self.read(None, later)

    def _require_bounded(self, state: Tensor, step: int, ranges: Mapping[str, InputRange]) -> None:
        found = extremes(state)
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
