"""The trainings of an experiment: each in a folder, resumed if cut short, and kept once done."""

import json
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Thread
from typing import Any

import torch

from selfcompose.core.config import Config
from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.io.files import write_text
from selfcompose.io.reading import Collection, open_data
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading, serves_every_medium
from selfcompose.operators.evaluation import evaluate
from selfcompose.operators.fitting import fit
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.folder import STATE_FILE

_RESULT_FILE = "result.json"
_SCORED_TRAINING_SAMPLES = 100

Result = dict[str, Any]


class Pairs(Config):
    """A run of the samples in a file."""

    path: Path
    start: int | None = None
    stop: int | None = None
    many_sources: bool | None = None

    def open(self) -> Collection:
        inputs, (target,) = choose_keys(
            open_data(self.path), Reading(many_sources=self.many_sources)
        )
        arrays = {}
        for array in (*inputs, target):
            is_shared = array is not inputs[0] and serves_every_medium(array, target)
            rows = slice(None) if is_shared else slice(self.start, self.stop)
            arrays[array.key] = array.indexed([rows, *[slice(None)] * (len(array.shape) - 1)])
        return Collection(str(self.path), arrays)


class Run(Config):
    row: str
    column: str
    training: Pairs
    test: Pairs
    settings: dict[str, Any]
    every_score: bool = False
    """Score each depth, and the training samples too."""

    def folder(self, root: Path) -> Path:
        return root / "runs" / f"{self.column}.{self.row}.{self.settings.get('seed', 0)}"


def complete(runs: Sequence[Run], root: Path, group: ProcessGroup) -> Iterator[Result]:
    """In order. Runs with a time budget get a core each, and count processor time to be fair."""
    cores = torch.get_num_threads()
    timed = all("minutes" in run.settings for run in runs)
    if not timed or group.world_size > 1 or group.device.type != "cpu":
        yield from (_result(run, root, group) for run in runs)
        return
    runs = [
        run.model_copy(update={"settings": run.settings | {"clock": "processor"}}) for run in runs
    ]
    pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _become_worker)
    try:
        yield from pool.map(_result, runs, [root] * len(runs), [group] * len(runs))
    finally:
        pool.shutdown(cancel_futures=True)


def _become_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    torch.set_num_threads(1)
    Thread(target=end_with_parent, daemon=True).start()


def _result(run: Run, root: Path, group: ProcessGroup) -> Result:
    folder = run.folder(root)
    asked = json.loads(json.dumps(run.settings)) | {
        "data": [run.training.path.name, run.test.path.name]
    }
    if (folder / _RESULT_FILE).exists():
        result = json.loads((folder / _RESULT_FILE).read_text())
        if result["settings"] != asked:
            raise InputError(f"{folder} was trained with other settings; choose another folder")
        return result
    result = {"row": run.row, "column": run.column, "settings": asked} | _train(run, folder, group)
    if group.is_main:
        write_text(folder / _RESULT_FILE, json.dumps(result, indent=1) + "\n")
        # The optimiser's state is several times the model's size, and of no further use.
        (folder / STATE_FILE).unlink(missing_ok=True)
    return json.loads(json.dumps(result))


def _train(run: Run, folder: Path, group: ProcessGroup) -> Result:
    try:
        fitted = fit(
            data=run.training.open(),
            output=folder,
            test=run.test.open(),
            resume=True,
            device=str(group.device),
            **run.settings,
        )
    except ConvergenceError as error:
        return {"failed": str(error)}
    record, model = fitted.record, fitted.model
    result = fitted.summary() | {
        "epochs": record.checks[-1].epoch,
        "history": [[check.seconds, check.depth, check.loss] for check in record.checks],
    }
    if run.every_score:
        seen = run.training.model_copy(update={"stop": _SCORED_TRAINING_SAMPLES})
        for name, pairs in (("training", seen), ("test", run.test)):
            errors = (evaluate(model, pairs.open(), depth=d).relative_l2 for d in model.depths)
            result[f"{name}_by_depth"] = dict(zip(model.depths, errors, strict=True))
    return result
