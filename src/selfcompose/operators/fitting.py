"""`fit`: from data to a trained, saved, scored and pictured model."""

import json
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.core.progress import Progress, silent
from selfcompose.io.checkpoint import MODEL_FILE
from selfcompose.io.files import PathLike, write_text
from selfcompose.io.reading import Data, open_data
from selfcompose.operators.checkpoint import load_operator, save_operator
from selfcompose.operators.data.keys import choose_keys, recall_pairs
from selfcompose.operators.data.layout import infer_layout
from selfcompose.operators.evaluation import Scores, score
from selfcompose.operators.operator import Operator, codec_for
from selfcompose.operators.origin import origin
from selfcompose.operators.settings import FitSettings
from selfcompose.operators.supervised import Supervised
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.folder import RunFolder
from selfcompose.training.launch import train
from selfcompose.training.record import Check, Record
from selfcompose.training.tensorboard import logging_to_tensorboard
from selfcompose.training.trainer import Trainer

_STEADY_BATCH = 8
"""From this many samples on, gradients are steady enough for twice the default rate."""


@dataclass(frozen=True)
class Fit:
    model: Operator
    record: Record
    test: Scores | None
    """Under torchrun, only the first process has it."""

    @property
    def errors(self) -> dict[int, float]:
        """The relative L2 error on the validation samples, at each depth."""
        return self.record.errors

    def summary(self) -> dict[str, Any]:
        kind, depth = self.model.architecture, self.model.depth
        return {
            "model": kind.name if kind else None,
            "parameters": sum(p.numel() for p in self.model.network(depth).parameters()),
            "depth": depth,
            "validation_l2": self.errors[depth],
            "validation_l2_by_depth": self.errors,
            "test": asdict(self.test) if self.test else None,
            "steps": self.record.now.step,
            "seconds": self.record.now.seconds,
            "finished": self.record.finished,
        }


def fit(
    model: str | Network[Any, Any] | None,
    data: Data,
    output: PathLike | None = None,
    *,
    test: Data | None = None,
    resume: bool = False,
    device: str = "auto",
    callback: Callable[[Check], None] | None = None,
    tensorboard: bool = False,
    progress: Progress = silent,
    **given: Any,
) -> Fit:
    """Train a named model, or in place a network of your own, by Train-and-Unroll.

    `given` are the fields of `FitSettings`.
    """
    group = ProcessGroup.join(device)
    own = None if model is None or isinstance(model, str) else model
    if own is not None and not isinstance(own, Network):
        raise InputError("fit takes a name or a SelfComposing(lift, backbone, project)")
    if isinstance(model, str):
        given["model"] = model.lower()
    path = None if output is None else Path(output)
    if tensorboard and path is None:
        raise InputError("tensorboard needs an output folder")
    folder = RunFolder(path, resume, FitSettings) if path else None
    asked = FitSettings.checked(given)
    settings, deeper = folder.settings(asked) if folder else (asked, [])

    inputs, targets = choose_keys(open_data(data), settings)
    layout = infer_layout(inputs, targets, settings)
    first = origin(own, settings, layout, resumed=bool(folder and folder.record))
    kind, network, settings = first.kind, first.network, first.complete(settings)
    codec = codec_for(layout, kind, network)
    samples = codec.samples([*inputs, *targets])
    held_out = None if test is None else codec.samples(recall_pairs(open_data(test), layout))
    task = Supervised(samples, codec, settings, group)
    if task.batch >= _STEADY_BATCH:
        settings = settings.with_defaults({"learning_rate": 2 * settings.learning_rate})
    # Stated, so that a run resumed on another number of processes keeps its batch.
    batch_size = settings.batch_size or task.batch * task.run
    settings = settings.model_copy(update={"batch_size": batch_size})
    network.recompute = settings.recompute
    task.calibrate(network.to(group.device), first.served)

    def assemble(trainer: Trainer[Any]) -> Operator:
        served, weights, errors = trainer.publishable()
        networks = [deepcopy(network) for _ in served]
        for copy, state, depths in zip(networks, weights, served, strict=True):
            copy.load_state_dict(state)
            copy.depth = depths[-1]
        return Operator(layout, kind, networks, served, min(errors, key=errors.__getitem__)).eval()

    with folder.claimed(group) if folder else nullcontext(), ExitStack() as stack:
        callbacks = [callback] if callback else []
        if path and tensorboard:
            callbacks.append(stack.enter_context(logging_to_tensorboard(path / "tensorboard")))
        trainer = train(
            network,
            task,
            settings,
            group,
            folder=folder,
            deeper=deeper,
            inherited=first.served,
            save_model=lambda trainer: save_operator(
                assemble(trainer), Path(path or "") / MODEL_FILE
            ),
            callbacks=callbacks,
            progress=progress,
        )
        network.depth = max(trainer.record.errors)
        path, held_out = (path, held_out) if group.is_main else (None, None)
        trained = load_operator(path, str(group.device), own) if path else assemble(trainer)
        result = Fit(trained, trainer.record, score(trained, held_out) if held_out else None)
        if path:
            write_text(path / "summary.json", json.dumps(result.summary(), indent=2) + "\n")
            _draw(result, task, path)
    if kind is not None:
        kind.review(result.errors[trained.depth])
    return result


@torch.no_grad()
def _draw(result: Fit, task: Supervised, folder: Path) -> None:
    # Imported here because matplotlib is slow to load.
    from selfcompose.operators.pictures import draw_sample
    from selfcompose.training.pictures import draw_history

    coefficient, source, truth = task.read([(task.split.validation[0], slice(0, 1))])
    depth = result.model.depth
    prediction = result.model.network(depth)(coefficient, source, depth=depth)
    draw_history(result.record, folder)
    fields = (field[0, 0].numpy(force=True) for field in (coefficient, truth, prediction))
    draw_sample(folder / "sample.png", *fields)
