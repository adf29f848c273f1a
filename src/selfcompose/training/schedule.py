"""When a stage ends, and the learning rate on the way there."""

from math import cos, pi
from typing import Protocol

from selfcompose.training.record import Record
from selfcompose.training.settings import Settings

_WARMUP_STEPS = 20
_DECAY_SHARE = 0.7
# Stage i of n ends at (i / n) ** this. Shallow stages get little, unless their weights are kept.
_STAGE_POWER, _KEPT_STAGE_POWER = 5, 2

_PLATEAU_GAIN = 0.05
_PLATEAU_CHECKS = 3
_MOST_STEPS, _MOST_EPOCHS = 3000, 10
_COOLDOWN_SHARE = 0.5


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
            # The last stage retrains all depths, so earlier ones need not settle.
            steps = record.now.step - record.leg_start.step
        else:
            begin, end = _boundary(record, 0), _boundary(record, 1)
            done, steps = (done - begin) / (end - begin), record.stage_steps
        if record.settings.schedule == "one-cycle":
            return _one_cycle(done)
        warmup = max((steps + 1) / _WARMUP_STEPS, done / (1 - _DECAY_SHARE))
        return max(0.0, min(warmup, 1.0, (1 - done) / _DECAY_SHARE))

    def stage_is_over(self, record: Record) -> bool:
        return self.fraction_done(record) >= _boundary(record, 1)

    def observe(self, record: Record) -> None:
        """A budget takes no notice of the errors."""


def _one_cycle(done: float) -> float:
    """The rates of torch's OneCycleLR with its defaults."""
    start, peak, end = 1 / 25, 0.3, 1 / 25e4
    low, away = (start, 1 - done / peak) if done < peak else (end, (done - peak) / (1 - peak))
    return low + (1 - low) * (1 + cos(pi * min(away, 1))) / 2


def _boundary(record: Record, offset: int) -> float:
    power = _STAGE_POWER if record.settings.every_depth else _KEPT_STAGE_POWER
    return float(((record.stage + offset) / len(record.planned)) ** power)


class Convergence:
    """A constant rate until the validation error levels off, then a fall to zero."""

    def __init__(self, steps_per_epoch: int) -> None:
        self.most_steps = max(_MOST_STEPS, _MOST_EPOCHS * steps_per_epoch)

    def rate(self, record: Record) -> float:
        if record.cooldown is None:
            return min(1.0, (record.stage_steps + 1) / _WARMUP_STEPS)
        first, last = record.cooldown
        return (last - record.now.step) / (last - first)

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
        """As if every planned stage ran to its limit, so the time left is an upper bound."""
        limit = record.cooldown[1] - record.now.step + record.stage_steps if record.cooldown else 0
        within = record.stage_steps / (limit or self.most_steps * (1 + _COOLDOWN_SHARE))
        done = sum(record.planned[: record.stage]) + min(within, 1.0) * record.depth
        return done / sum(record.planned)
