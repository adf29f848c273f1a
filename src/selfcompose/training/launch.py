"""From settings to a finished trainer: plan the stages, resume if asked, and run."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from selfcompose.core.devices import has_fast_bfloat16
from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.folder import RunFolder
from selfcompose.training.record import Check, Record
from selfcompose.training.settings import Settings
from selfcompose.training.task import Task
from selfcompose.training.trainer import Trainer

BUDGETED_DEPTHS = range(1, 6)
"""The default stages within a budget. The paper's Figure 2 also goes to depth 5."""
_OPEN_ENDED_DEPTHS = range(1, 9)
"""The default stages with no budget, where training usually stops earlier for lack of gain."""
_DEFAULT_MIN_GAIN = 0.05
"""With no budget, deepening stops when a stage lowers the error by less than this share."""


def train[Model: nn.Module](
    network: Model,
    task: Task[Model],
    settings: Settings,
    group: ProcessGroup,
    *,
    folder: RunFolder | None,
    deeper: Sequence[int],
    inherited: Sequence[int] = (),
    save_model: Callable[[Trainer[Model]], None],
    callbacks: Sequence[Callable[[Check], None]] = (),
    progress: Progress,
) -> Trainer[Model]:
    """Train `network` in place.

    Args:
        network: What is trained.
        task: Its losses and validation errors.
        settings: The stages, the budget and the optimiser.
        group: The processes that share each batch.
        folder: Where the run is saved. If it holds a run, training goes on from there.
        deeper: Depths that are to extend the finished run in `folder`.
        inherited: Depths that the starting weights serve, and are to go on serving.
        save_model: Writes the best model so far into `folder`.
        callbacks: Each is called with every line of the log.
        progress: Called after every step.
    """
    if folder and folder.record:
        record = folder.record
        record.settings = settings
    else:
        record = _new_record(settings, task, group)
        record.inherited = [depth for depth in inherited if depth < record.planned[0]]
    if not group.agrees(record.now.step):
        raise InputError("to resume, every process must see the run's folder")
    if not group.agrees(task.fingerprint):
        raise InputError("the processes were given different data; each needs all of it")
    trainer = Trainer(network, task, record, group)
    if folder:
        folder.restore(trainer)
    if deeper:
        trainer.extend(deeper)

    def save() -> None:
        if folder and group.is_main:
            folder.save(trainer, lambda: save_model(trainer))

    def on_check(check: Check) -> None:
        save()
        for callback in callbacks if group.is_main else ():
            callback(check)

    if record.finished:
        # A kill may have come between the last state and the files made from it.
        save()
    progress = progress if group.is_main else silent
    trainer.run(on_check, progress)
    progress(1.0, record.finished or "")
    return trainer


def _new_record(settings: Settings, task: Task[Any], group: ProcessGroup) -> Record:
    if settings.depths is None and not settings.has_budget and settings.min_gain is None:
        settings = settings.model_copy(update={"min_gain": _DEFAULT_MIN_GAIN})
    default = BUDGETED_DEPTHS if settings.has_budget else _OPEN_ENDED_DEPTHS
    all_have_bfloat16 = group.sum([has_fast_bfloat16(group.device)]) == [group.world_size]
    return Record(
        settings=settings,
        fingerprint=task.fingerprint,
        planned=list(settings.depths or default),
        bfloat16=settings.precision == "bfloat16"
        or (settings.precision == "auto" and all_have_bfloat16),
    )
