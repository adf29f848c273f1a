"""Train-and-Unroll (the paper's Algorithm 1), for any task and any network.

Training runs in stages. Each stage composes the network to a greater depth, and starts from the
best weights of the stage before.
"""

import time
from collections.abc import Callable, Sequence
from math import isfinite
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from selfcompose.core.errors import ConvergenceError
from selfcompose.core.progress import Progress, silent
from selfcompose.training.distributed import Backpropagation, ProcessGroup, Shard
from selfcompose.training.optimizers import make_optimizer
from selfcompose.training.record import Check, Record, StageResult
from selfcompose.training.schedule import Schedule, schedule_for
from selfcompose.training.task import Task

type Weights = dict[str, Tensor]

_SHALLOW_WEIGHT = 0.1
"""The weight of each shallower depth's loss, when one set of weights is to serve all depths.

It was set by trial on validation samples of generated Darcy data. Lighter weights spoil the
shallow depths, and heavier ones the deepest.
"""
_AVERAGED_SHARE = 0.03
"""The weights that we check and keep are an average over about this share of the stage's steps.

Averaging (Polyak and Juditsky, 1992) removes the noise of single steps. The share is a rule of
thumb: short enough to follow the learning, and long enough to span many batches.
"""
_STEPS_BETWEEN_CHECKS = (50, 500)
"""The validation error is checked once an epoch, but within these bounds on its cost and delay."""
_EARLY_CHECK = 20
"""A set of a few batches can be overfit within 50 steps, so it is also checked after so many."""
_SPIKE, _SPIKE_MEMORY = 2, 0.05
"""A gradient is clipped at so many times the running mean of the norms, which moves by that share.

One huge gradient would otherwise steer the next twenty steps. Both are rules of thumb.
"""
_DIVERGED = 100
"""Training has diverged if the validation error is this many times the untrained network's."""
_BFLOAT16_SAFE_ERROR = 0.01
"""bfloat16 carries between two and three digits, so a greater error cannot be its doing."""
_BFLOAT16_TOLERATED_RISE = 1.1
"""Training changes to float32 once bfloat16's rounding raises the error by this factor."""


class Trainer[Model: nn.Module]:
    def __init__(
        self, network: Model, task: Task[Model], record: Record, group: ProcessGroup
    ) -> None:
        self.network, self.task, self.record, self.group = network, task, record, group
        self.device = group.device
        self.optimizer = make_optimizer(network.parameters(), record.settings)
        self.average = AveragedModel(network, multi_avg_fn=self._blend).eval()
        # The first weights count as averaged, so that a resumed run blends and does not copy.
        self.average.n_averaged += 1
        self.kept: list[Weights] = []
        """The finished stages' weights: one set for each entry of `record.served`."""
        self.best: Weights = {}
        """The weights at the best check of the current stage."""
        self.best_errors: list[float] = []
        """Their error at each trained depth, unless the run has been resumed since."""

    def run(
        self, on_check: Callable[[Check], None] | None = None, progress: Progress = silent
    ) -> None:
        """Train until the record says finished. The run can be resumed from any `on_check`."""
        record, epoch = self.record, self.task.steps_per_epoch
        schedule = schedule_for(record.settings, epoch)
        interval = min(max(epoch, _STEPS_BETWEEN_CHECKS[0]), _STEPS_BETWEEN_CHECKS[1])
        self.network.train()
        backpropagate = Backpropagation(self.group, self.network, record.settings.accumulate)
        clock = time.process_time if record.settings.clock == "processor" else time.perf_counter
        origin = clock() - record.now.seconds
        with torch.random.fork_rng(devices=[self.device] * (self.device.type == "cuda")):
            if record.untrained_error is None:
                record.untrained_error = self._errors([record.depth])[0]
            self._review(schedule)
            while record.finished is None:
                self._step(backpropagate, record.settings.learning_rate * schedule.rate(record))
                record.now.step += 1
                record.now.seconds = self.group.sum([clock() - origin])[0] / self.group.world_size
                over = schedule.stage_is_over(record)
                progress(min(schedule.fraction_done(record), 1.0), self._status())
                is_early = record.stage_steps == _EARLY_CHECK > 2 * epoch
                if over or is_early or record.stage_steps % interval == 0:
                    check = self._check()
                    schedule.observe(record)
                    if over or check.validation_error <= (record.settings.target_error or 0):
                        self._end_stage()
                    self._review(schedule)
                    if on_check:
                        on_check(check)

    def extend(self, depths: Sequence[int]) -> None:
        """Plan deeper stages for a finished run. What it has kept stays as it is."""
        record = self.record
        record.planned, record.inherited, record.finished = list(depths), [], None
        record.leg_start = record.now.model_copy()

    def publishable(self) -> tuple[list[list[int]], list[Weights], dict[int, float]]:
        """What a model saved now would hold: lists of depths, weights for each list, and errors.

        The stage in progress is included if it has already beaten the finished ones.
        """
        record = self.record
        if self.best:
            error = min(check.validation_error for check in record.stage_checks)
            if all(error < other for other in record.errors.values()):
                errors = record.errors | {record.depth: error}
                return [*record.served, [record.depth]], [*self.kept, self.best], errors
        return record.served, self.kept, record.errors

    def _step(self, backpropagate: Backpropagation, rate: float) -> None:
        record, parts = self.record, []

        def objective(shard: Shard) -> Tensor:
            with torch.autocast(self.device.type, torch.bfloat16, record.bfloat16):
                *shallow, deepest = self.task.losses(
                    self.network, record.now.step, record.trained_depths, shard
                )
            parts.append(deepest.item())
            return deepest + _SHALLOW_WEIGHT * sum(shallow)

        self._seed_step()
        self.optimizer.zero_grad()
        backpropagate(objective)
        (loss,) = self.group.sum([sum(parts)])
        gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
        size = torch.nn.utils.get_total_norm(gradients).item()
        if not isfinite(size + loss):
            raise self._diverged("the loss or its gradient is not finite")
        # Dividing by the first gradient's norm makes the optimiser's epsilon negligible for any
        # loss. Plain Adam is left alone, since it adds its weight decay to the gradient.
        if record.settings.optimizer != "adam":
            record.gradient_scale = record.gradient_scale or size
            torch._foreach_div_(gradients, (record.gradient_scale or 1.0) * self._excess(size))
        for parameters in self.optimizer.param_groups:
            parameters["lr"] = rate
        self.optimizer.step()
        record.loss_sum += loss
        self.average.update_parameters(self.network)

    def _excess(self, size: float) -> float:
        """The factor by which a gradient of this norm is clipped (Pascanu et al., 2013)."""
        usual = self.record.usual_gradient or size
        allowed = min(size, _SPIKE * usual)
        self.record.usual_gradient = usual + _SPIKE_MEMORY * (allowed - usual)
        return size / allowed if allowed else 1.0

    def _seed_step(self) -> None:
        """Make random layers like dropout depend on the seed, the step and the rank alone."""
        entropy = [self.record.settings.seed, self.record.now.step, self.group.rank]
        # The CPU's generator uses only 32 bits of its seed, so the three are hashed into those.
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)

    def _blend(self, averaged: Sequence[Tensor], current: Sequence[Tensor], _: object) -> None:
        """Move the averaged weights towards the current ones, by less as the stage goes on."""
        weight = 1 / (1 + _AVERAGED_SHARE * self.record.stage_steps)
        torch._foreach_lerp_(list(averaged), list(current), weight)

    @torch.no_grad()
    def _errors(self, depths: Sequence[int], bfloat16: bool = False) -> list[float]:
        averaged = cast("Model", self.average.module)
        with torch.autocast(self.device.type, torch.bfloat16, bfloat16):
            return self.group.sum(self.task.errors(averaged, depths, *self.group.shards()))

    @torch.no_grad()
    def _review(self, schedule: Schedule) -> None:
        if self.record.finished is None:
            averaged = cast("Model", self.average.module)
            self.task.review(averaged, self.record, schedule.fraction_done(self.record))

    def _check(self) -> Check:
        """Measure the validation error, keep the weights if they are the best, and log it."""
        record = self.record
        errors = self._errors(record.trained_depths)
        error = errors[-1]
        if not isfinite(error) or error > _DIVERGED * (record.untrained_error or 1):
            raise self._diverged(f"the validation error rose to {error:.3g}")
        if all(error < check.validation_error for check in record.stage_checks):
            self.best = {k: v.detach().clone() for k, v in self.average.module.state_dict().items()}
            self.best_errors = errors
        steps = record.now.step - (record.checks[-1].step if record.checks else 0)
        check = Check(
            **record.now.model_dump(),
            depth=record.depth,
            epoch=record.now.step / self.task.steps_per_epoch,
            loss=record.loss_sum / steps,
            validation_error=error,
            learning_rate=self.optimizer.param_groups[0]["lr"],
            precision="bfloat16" if record.bfloat16 else "float32",
        )
        record.checks.append(check)
        record.loss_sum = 0.0
        if record.bfloat16 and record.settings.precision == "auto" and error < _BFLOAT16_SAFE_ERROR:
            (rounded,) = self._errors([record.depth], bfloat16=True)
            record.bfloat16 = rounded < _BFLOAT16_TOLERATED_RISE * error
        return check

    def _end_stage(self) -> None:
        record, settings, depths = self.record, self.record.settings, self.record.trained_depths
        before = min(record.errors.values(), default=None)
        self.network.load_state_dict(self.best)
        self.average.module.load_state_dict(self.best)
        errors = self.best_errors or self._errors(depths)
        if record.served and record.served[-1][0] == depths[0]:
            # These weights serve all the depths of the last set, and so replace it.
            del record.served[-1], self.kept[-1]
        record.served.append(depths)
        self.kept.append(self.best)
        record.errors.update(zip(depths, errors, strict=True))
        record.stages.append(
            StageResult(**record.now.model_dump(), depth=depths[-1], validation_error=errors[-1])
        )
        self.best, self.best_errors, record.cooldown = {}, [], None
        if errors[-1] <= (settings.target_error or 0):
            record.finished = "the target error was met"
        elif record.stage == len(record.planned):
            record.finished = "the last depth was trained"
        elif (
            before
            and settings.min_gain is not None
            and errors[-1] > (1 - settings.min_gain) * before
        ):
            record.finished = "depth stopped paying"

    def _status(self) -> str:
        checks = self.record.checks
        error = f", validation error {checks[-1].validation_error:.4f}" if checks else ""
        return f"depth {self.record.depth}{error}"

    def _diverged(self, cause: str) -> ConvergenceError:
        return ConvergenceError(
            f"training diverged at step {self.record.now.step + 1}, depth {self.record.depth}: "
            f"{cause}. What was saved before is intact; try a lower learning_rate"
        )
