"""Train-and-Unroll (the paper's Algorithm 1), for any task and any backbone."""

import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from math import isfinite

import torch
from torch import Tensor, nn

from selfcompose.core.errors import ConvergenceError
from selfcompose.core.progress import Progress, silent
from selfcompose.training.distributed import Gradients, Share, Team
from selfcompose.training.optimizers import make_optimizer
from selfcompose.training.record import Check, Record, StageResult
from selfcompose.training.schedule import schedule_for
from selfcompose.training.task import Task

Weights = dict[str, Tensor]

_SHALLOW_WEIGHT = 0.1
"""Of the loss at each shallower depth, when one set of weights is to serve them all."""
_AVERAGED_SHARE = 0.03
"""Checks use a running average over this share of the stage's steps, as steps are noisy."""
_CHECK_STEPS = (50, 500)
_DIVERGED = 100
"""Times the untrained error."""
_ROUNDING_MATTERS = 1.1
"""Leave bfloat16 once it raises the validation error by this factor."""


class Trainer[Model: nn.Module]:
    def __init__(self, network: Model, task: Task[Model], record: Record, team: Team) -> None:
        self.network, self.task, self.record, self.team = network, task, record, team
        self.device = team.device
        self.optimizer = make_optimizer(network.parameters(), record.settings)
        self.average = deepcopy(network).eval()
        self.kept: list[Weights] = []
        """One set for each entry of `record.served`."""
        self.best: Weights = {}
        """Those of the best check in the current stage."""
        self.best_errors: list[float] = []
        """Theirs at each trained depth, if measured since the run was last resumed."""

    def run(
        self, on_check: Callable[[Check], None] | None = None, progress: Progress = silent
    ) -> None:
        """`on_check` is called at moments from which the run can be resumed."""
        record, epoch = self.record, self.task.steps_per_epoch
        schedule = schedule_for(record.settings, epoch)
        interval = min(max(epoch, _CHECK_STEPS[0]), _CHECK_STEPS[1])
        self.network.train()
        gradients = Gradients(self.team, self.network, record.settings.accumulate)
        clock = time.process_time if record.settings.clock == "processor" else time.perf_counter
        origin = clock() - record.now.seconds
        with torch.random.fork_rng(devices=[self.device] * (self.device.type == "cuda")):
            if record.untrained_error is None:
                record.untrained_error = self._errors([record.depth])[0]
            while record.finished is None:
                self._step(gradients, record.settings.learning_rate * schedule.rate(record))
                record.now.step += 1
                record.now.seconds = self.team.sum([clock() - origin])[0] / self.team.size
                over = schedule.stage_is_over(record)
                progress(min(schedule.fraction_done(record), 1.0), self._status())
                if over or record.stage_steps % interval == 0:
                    check = self._check()
                    schedule.observe(record)
                    if over or check.validation_error <= (record.settings.target_error or 0):
                        self._end_stage()
                    if on_check:
                        on_check(check)

    def extend(self, depths: Sequence[int]) -> None:
        """Plan deeper stages for a finished run. What it has kept stays as it is."""
        record = self.record
        record.planned, record.inherited, record.finished = list(depths), [], None
        record.leg_start = record.now.model_copy()

    def publishable(self) -> tuple[list[list[int]], list[Weights], dict[int, float]]:
        """Depths served, their weights and their errors, with an unfinished stage's if it leads."""
        record = self.record
        if self.best:
            error = min(check.validation_error for check in record.stage_checks)
            if all(error < other for other in record.errors.values()):
                errors = record.errors | {record.depth: error}
                return [*record.served, [record.depth]], [*self.kept, self.best], errors
        return record.served, self.kept, record.errors

    def _step(self, backward: Gradients, rate: float) -> None:
        record, parts = self.record, []

        def objective(share: Share) -> Tensor:
            with torch.autocast(self.device.type, torch.bfloat16, record.bfloat16):
                *shallow, deepest = self.task.losses(
                    self.network, record.now.step, record.trained_depths, share
                )
            parts.append(deepest.item())
            return deepest + _SHALLOW_WEIGHT * sum(shallow)

        torch.manual_seed(record.settings.seed * 2**32 + record.now.step + (self.team.rank << 24))
        self.optimizer.zero_grad()
        backward.of(objective)
        (loss,) = self.team.sum([sum(parts)])
        gradients = [p.grad for p in self.network.parameters() if p.grad is not None]
        size = torch.nn.utils.get_total_norm(gradients).item()
        if not isfinite(size + loss):
            raise self._diverged("the loss or its gradient is not finite")
        # Adam's weight decay is added to the gradient, so there the gradient's scale matters.
        if record.settings.optimizer != "adam":
            # Measuring against the first gradient keeps the optimiser's epsilon out of the result.
            record.gradient_scale = record.gradient_scale or size
            torch._foreach_div_(gradients, record.gradient_scale or 1.0)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        record.loss_sum += loss
        self._update_average(1 / (1 + _AVERAGED_SHARE * record.stage_steps))

    @torch.no_grad()
    def _update_average(self, weight: float) -> None:
        torch._foreach_lerp_(
            list(self.average.parameters()), list(self.network.parameters()), weight
        )
        torch._foreach_copy_(list(self.average.buffers()), list(self.network.buffers()))

    @torch.no_grad()
    def _errors(self, depths: Sequence[int], bfloat16: bool = False) -> list[float]:
        with torch.autocast(self.device.type, torch.bfloat16, bfloat16):
            return self.team.sum(self.task.errors(self.average, depths, *self.team.shares()))

    def _check(self) -> Check:
        record = self.record
        errors = self._errors(record.trained_depths)
        error = errors[-1]
        if not isfinite(error) or error > _DIVERGED * (record.untrained_error or 1):
            raise self._diverged(f"the validation error rose to {error:.3g}")
        if all(error < check.validation_error for check in record.stage_checks):
            self.best = {k: v.detach().clone() for k, v in self.average.state_dict().items()}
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
        # bfloat16 carries about three digits, so larger errors cannot be its doing.
        if record.bfloat16 and record.settings.precision == "auto" and error < 0.01:
            record.bfloat16 = self._errors([record.depth], True)[0] < _ROUNDING_MATTERS * error
        return check

    def _end_stage(self) -> None:
        record, settings, depths = self.record, self.record.settings, self.record.trained_depths
        before = min(record.errors.values(), default=None)
        self.network.load_state_dict(self.best)
        self.average.load_state_dict(self.best)
        errors = self.best_errors or self._errors(depths)
        if record.served and record.served[-1][0] == depths[0]:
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
