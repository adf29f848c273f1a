"""From settings to a finished trainer: plan the stages, resume if asked, and run."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from selfcompose.core.devices import has_fast_bfloat16
from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.training.distributed import Team
from selfcompose.training.folder import RunFolder
from selfcompose.training.record import Check, Record
from selfcompose.training.settings import Settings
from selfcompose.training.task import Task
from selfcompose.training.trainer import Trainer

_BUDGETED_DEPTHS = range(1, 6)
_OPEN_ENDED_DEPTHS = range(1, 9)
_DEFAULT_MIN_GAIN = 0.05


def train[Model: nn.Module](
    network: Model,
    task: Task[Model],
    settings: Settings,
    team: Team,
    *,
    folder: RunFolder | None,
    deeper: Sequence[int],
    inherited: Sequence[int] = (),
    save_model: Callable[[Trainer[Model]], None],
    callbacks: Sequence[Callable[[Check], None]] = (),
    progress: Progress,
) -> Trainer[Model]:
    if folder and folder.record:
        record = folder.record
        record.settings = settings
    else:
        record = _new_record(settings, task, team)
        record.inherited = [depth for depth in inherited if depth < record.planned[0]]
    if not team.agrees(record.now.step):
        raise InputError("to resume, every process must see the run's folder")
    if not team.agrees(task.fingerprint):
        raise InputError("the processes were given different data; each needs all of it")
    trainer = Trainer(network, task, record, team)
    if folder:
        folder.restore(trainer)
    if deeper:
        trainer.extend(deeper)

    def save() -> None:
        if folder and team.leads:
            folder.save(trainer, lambda: save_model(trainer))

    def on_check(check: Check) -> None:
        save()
        for callback in callbacks if team.leads else ():
            callback(check)

    if record.finished:
        # A kill may have come between the last state and the files made from it.
        save()
    trainer.run(on_check, progress if team.leads else silent)
    return trainer


def _new_record(settings: Settings, task: Task[Any], team: Team) -> Record:
    if settings.depths is None and not settings.has_budget and settings.min_gain is None:
        settings = settings.model_copy(update={"min_gain": _DEFAULT_MIN_GAIN})
    default = _BUDGETED_DEPTHS if settings.has_budget else _OPEN_ENDED_DEPTHS
    return Record(
        settings=settings,
        fingerprint=task.fingerprint,
        planned=list(settings.depths or default),
        bfloat16=settings.precision == "bfloat16"
        or (
            settings.precision == "auto"
            and team.sum([has_fast_bfloat16(team.device)]) == [team.size]
        ),
    )
