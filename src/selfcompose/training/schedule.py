"""When a stage ends, and the learning rate on the way there."""

from collections.abc import Sequence
from math import cos, pi
from typing import Protocol

import numpy as np

from selfcompose.training.record import Record
from selfcompose.training.settings import Settings

_WARMUP_STEPS = 20
"""The rate rises over this many steps, while the optimiser gathers its first statistics."""
_STEPS_AT_PEAK = 500
"""After so many steps the rate falls as their inverse square root (Vaswani et al., 2017).

A rate that suits a run of a minute makes a long one unstable. On generated Darcy data, the default
model's loss stopped falling at about 1000 steps at its peak rate, and then began to spike.
"""
_DECAY_SHARE = 0.7
"""The rate falls linearly to zero over this last share of a budget (Hägele et al., 2024)."""
_STAGE_POWER = 5
"""Stage i of n ends when the share (i / n) ** power of the budget is spent.

So the deepest stage gets most. This and the next were set by trial on generated Darcy data.
"""
_KEPT_STAGE_POWER = 2
"""The same, when each stage keeps weights of its own and so must train them fully."""

_PLATEAU_CHECKS, _PLATEAU_GAIN = 3, 0.05
"""With no budget, the error has levelled off when so many checks gain less than this share."""
_MOST_STEPS, _MOST_EPOCHS = 3000, 10
"""With no budget, a stage is taken to have levelled off after the longer of these."""
_COOLDOWN_SHARE = 0.5
"""A stage that has levelled off lowers its rate to zero over this share of its steps so far."""


def gradient_window(
    depths: Sequence[int], gradient_depth: int | None, rng: np.random.Generator
) -> tuple[int, Sequence[int]]:
    """How many compositions of one step go without gradients, and the depths that get a loss.

    The window of compositions with gradients ends at a random one of `depths`. So the block learns
    to improve every state that it will meet, at the cost of a shallow network.
    """
    if gradient_depth is None or gradient_depth >= depths[-1]:
        return 0, depths
    ends = [depth for depth in depths if depth >= gradient_depth]
    end = ends[rng.integers(len(ends))]
    return end - gradient_depth, [depth for depth in depths if end - gradient_depth < depth <= end]


class Schedule(Protocol):
    def rate(self, record: Record) -> float:
        """The share of the peak learning rate for the next step."""

    def stage_is_over(self, record: Record) -> bool: ...

    def observe(self, record: Record) -> None:
        """Called after each check on the validation samples."""

    def fraction_done(self, record: Record) -> float: ...


def schedule_for(settings: Settings, steps_per_epoch: int) -> Schedule:
    return (Budget if settings.has_budget else Convergence)(steps_per_epoch)


class Budget:
    """A number of steps or seconds, shared out over the stages."""

    def __init__(self, steps_per_epoch: int) -> None:
        self.steps_per_epoch = steps_per_epoch

    def fraction_done(self, record: Record) -> float:
        now, start, settings = record.now, record.leg_start, record.settings
        if settings.minutes is not None:
            return (now.seconds - start.seconds) / (60 * settings.minutes)
        assert settings.epochs is not None
        return (now.step - start.step) / (settings.epochs * self.steps_per_epoch)

    def rate(self, record: Record) -> float:
        done = self.fraction_done(record)
        if record.settings.every_depth:
            # The last stage trains all depths again, so one schedule spans the stages.
            steps = record.now.step - record.leg_start.step
        else:
            begin, end = _boundary(record, 0), _boundary(record, 1)
            done, steps = (done - begin) / (end - begin), record.stage_steps
        if record.settings.schedule == "one-cycle":
            return _one_cycle(done)
        warmup = max((steps + 1) / _WARMUP_STEPS, done / (1 - _DECAY_SHARE))
        return _aged(steps) * max(0.0, min(warmup, 1.0, (1 - done) / _DECAY_SHARE))

    def stage_is_over(self, record: Record) -> bool:
        return self.fraction_done(record) >= _boundary(record, 1)

    def observe(self, record: Record) -> None:
        """A budget takes no notice of the errors."""


def _aged(steps: int) -> float:
    return float((_STEPS_AT_PEAK / max(steps, _STEPS_AT_PEAK)) ** 0.5)


def _one_cycle(done: float) -> float:
    """The one-cycle policy (Smith and Topin, 2019), with the defaults of torch's OneCycleLR."""
    start, peak, end = 1 / 25, 0.3, 1 / 25e4
    if done < peak:
        low, away = start, 1 - done / peak
    else:
        low, away = end, (done - peak) / (1 - peak)
    return low + (1 - low) * (1 + cos(pi * min(away, 1))) / 2


def _boundary(record: Record, offset: int) -> float:
    """The share of the budget at which the current stage begins (0) or ends (1)."""
    power = _STAGE_POWER if record.settings.every_depth else _KEPT_STAGE_POWER
    return float(((record.stage + offset) / len(record.planned)) ** power)


class Convergence:
    """A slowly falling rate until the validation error levels off, then a fall to zero."""

    def __init__(self, steps_per_epoch: int) -> None:
        self.most_steps = max(_MOST_STEPS, _MOST_EPOCHS * steps_per_epoch)

    def rate(self, record: Record) -> float:
        peak = _aged(record.stage_steps)
        if record.cooldown is None:
            return peak * min(1.0, (record.stage_steps + 1) / _WARMUP_STEPS)
        first, last = record.cooldown
        return peak * (last - record.now.step) / (last - first)

    def stage_is_over(self, record: Record) -> bool:
        return record.cooldown is not None and record.now.step >= record.cooldown[1]

    def observe(self, record: Record) -> None:
        errors = [check.validation_error for check in record.stage_checks]
        earlier, recent = errors[:-_PLATEAU_CHECKS], errors[-_PLATEAU_CHECKS:]
        level = bool(earlier) and min(recent) >= (1 - _PLATEAU_GAIN) * min(earlier)
        if record.cooldown is None and (level or record.stage_steps >= self.most_steps):
            steps = 1 + int(_COOLDOWN_SHARE * record.stage_steps)
            record.cooldown = (record.now.step, record.now.step + steps)

    def fraction_done(self, record: Record) -> float:
        """Stages count alike: a deeper one has slower steps, but levels off in fewer."""
        length = self.most_steps * (1 + _COOLDOWN_SHARE)
        if record.cooldown:
            length = record.stage_steps + record.cooldown[1] - record.now.step
        return (record.stage + min(record.stage_steps / length, 1.0)) / len(record.planned)
