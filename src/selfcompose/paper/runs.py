"""Carry out the trainings of an experiment.

Each has a folder of its own. One that was cut short is resumed, and one that is finished is not
repeated: its `result.json` is read instead, if it came from the same settings and data.
"""

import json
import multiprocessing
import os
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from math import isclose
from pathlib import Path
from threading import Thread
from typing import Any

import torch

from selfcompose.core.config import Config
from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.core.progress import Progress, silent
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
"""The training error is that of so many samples, which is about the size of a test set."""

_SAME_SCORE = 1e-3
"""Scores of one model on one test set agree to this share, whatever the device and its rounding."""

type Result = dict[str, Any]
"""A run's `row`, `column` and `settings`, with either `fit`'s summary or why it `failed`."""


class Pairs(Config):
    """The samples from `start` to `stop` of a file."""

    path: Path
    start: int | None = None
    stop: int | None = None
    many_sources: bool | None = None
    fingerprint: str | None = None
    """A hash of a user's file. A generated file needs none, since its name says all about it."""

    def open(self) -> Collection:
        """The inputs and then the target, with the file's other arrays left out."""
        inputs, (target,) = choose_keys(
            open_data(self.path), Reading(many_sources=self.many_sources)
        )
        arrays = {}
        for array in (*inputs, target):
            # Sources that are the same for every medium have no axis of samples to cut.
            is_shared = array is not inputs[0] and serves_every_medium(array, target)
            rows = slice(None) if is_shared else slice(self.start, self.stop)
            arrays[array.key] = array.indexed([rows, *[slice(None)] * (len(array.shape) - 1)])
        return Collection(str(self.path), arrays)


class Run(Config):
    """One training, and the cell of a table that it fills."""

    row: str
    """The model's name, or that of a way to train it."""
    column: str
    """The data set's name."""
    training: Pairs
    test: Pairs
    settings: dict[str, Any]
    """Keywords for `fit`."""
    every_score: bool = False
    """Whether to score each depth, on training samples as well as on the test set."""

    def folder(self, root: Path) -> Path:
        return root / "runs" / f"{self.column}.{self.row}.{self.settings.get('seed', 0)}"


def complete(
    runs: Sequence[Run], root: Path, group: ProcessGroup, progress: Progress
) -> list[Result]:
    """The result of each run, in order.

    On a CPU, runs with a budget of time go side by side, one to a core. They count processor time,
    so that other work on the machine does not make the comparison unfair.
    """
    results: list[Result] = []

    def report(fraction: float, status: str = "") -> None:
        """From the progress of the first unfinished run to that of all."""
        run = runs[len(results)]
        progress((len(results) + fraction) / len(runs), f"{run.row} on {run.column}")

    is_timed = all("minutes" in run.settings for run in runs)
    if not is_timed or group.world_size > 1 or group.device.type != "cpu":
        for run in runs:
            result = _result(run, root, group, report)
            report(1)
            results.append(result)
        return results
    runs = [
        run.model_copy(update={"settings": run.settings | {"clock": "processor"}}) for run in runs
    ]
    cores = torch.get_num_threads()
    pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _become_worker)
    try:
        for result in pool.map(_result, runs, [root] * len(runs), [group] * len(runs)):
            report(1)
            results.append(result)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def _become_worker() -> None:
    """Use one core, and do not outlive a parent that is killed."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    torch.set_num_threads(1)
    Thread(target=end_with_parent, daemon=True).start()


def _result(run: Run, root: Path, group: ProcessGroup, progress: Progress = silent) -> Result:
    """The stored result if there is one, and else that of training."""
    folder, data = run.folder(root), (run.training, run.test)
    settings = _as_json(run.settings) | {"data": [pairs.path.name for pairs in data]}
    fingerprints = [pairs.fingerprint for pairs in data]
    if (folder / _RESULT_FILE).exists():
        result = json.loads((folder / _RESULT_FILE).read_text())
        if result["settings"] != settings:
            raise InputError(f"{folder} was trained with other settings; choose another folder")
        if "fingerprints" in result:
            has_same_data = result["fingerprints"] == fingerprints
        else:
            has_same_data = _scores_as_stored(run, folder, result)
        if not has_same_data:
            raise InputError(
                f"{folder} was trained or tested on other data, from a file of the same name; "
                "choose another folder"
            )
        return result
    result = {"row": run.row, "column": run.column, "settings": settings}
    result |= {"fingerprints": fingerprints} | _train(run, folder, group, progress)
    if group.is_main:
        write_text(folder / _RESULT_FILE, json.dumps(result, indent=1) + "\n")
        # The optimiser's state is several times the model's size, and of no further use.
        (folder / STATE_FILE).unlink(missing_ok=True)
    return _as_json(result)


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    """As they would be read from a file, with lists for tuples and with strings for keys."""
    return json.loads(json.dumps(values))


def _scores_as_stored(run: Run, folder: Path, result: Result) -> bool:
    """Older results have no fingerprints. Their model's score shows whether the file is theirs."""
    if run.test.fingerprint is None or "failed" in result:
        return True
    score = evaluate(folder, run.test.open()).relative_l2
    return isclose(score, result["test"]["relative_l2"], rel_tol=_SAME_SCORE)


def _train(run: Run, folder: Path, group: ProcessGroup, progress: Progress) -> Result:
    try:
        fitted = fit(
            data=run.training.open(),
            output=folder,
            test=run.test.open(),
            resume=True,
            device=str(group.device),
            progress=progress,
            **run.settings,
        )
    except ConvergenceError as error:
        # A baseline that diverges is a finding, and must not end the whole table.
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
