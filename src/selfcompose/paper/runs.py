"""Carry out the trainings of an experiment.

Each has a folder of its own. One that was cut short is resumed, and one that is finished is not
repeated: its `result.json` is read instead, if it came from the same settings and data.
"""

import json
import multiprocessing
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from math import inf
from pathlib import Path
from threading import Thread
from typing import Any

import torch

from selfcompose.core.config import Config
from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.core.progress import Progress, silent
from selfcompose.io.files import write_text
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.fitting import fit
from selfcompose.operators.registry import architecture
from selfcompose.operators.settings import FitSettings
from selfcompose.paper.pairs import Pairs
from selfcompose.paper.waves import field_errors, in_water
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.folder import STATE_FILE

_RESULT_FILE = "result.json"

type Result = dict[str, Any]
"""A run's `row`, `column`, `way` and `settings`, with `fit`'s summary or else why it `failed`.

Its `history` has the seconds, the depth, the loss and the validation error of each check. Its
`trivial` is the test error of the field in water for waves, and else that of the training mean.
"""


class Run(Config):
    """One training, and the cell of a table that it fills."""

    row: str
    """The model's name, with a suffix for a variant."""
    column: str
    """The data set's name."""
    way: str
    """How it is trained, such as `tuned` or `recipe`."""
    training: Pairs
    test: Pairs | None
    """None for a trial of a learning rate, which must not see the test samples."""
    settings: dict[str, Any]
    """Keywords for `fit`."""

    def folder(self, root: Path) -> Path:
        return root / "runs" / f"{self.column}.{self.row}.{self.way}.{self.settings['seed']}"

    def defaults(self, side: int | None = None) -> FitSettings:
        """What `fit` would choose for this model in this form. Its stages may depend on `side`."""
        kind = architecture(self.settings["model"], self.settings["options"])
        if side is not None:
            kind = kind.settled(Problem((side, side), coefficients=1, sources=0, outputs=1))
        return FitSettings.checked({}).with_defaults(kind.defaults())

    def with_settings(self, **settings: Any) -> Run:
        return self.model_copy(update={"settings": self.settings | settings})

    def shortened(self, way: str, share: float) -> Run:
        """The same training in a share of the budget."""
        if "minutes" in self.settings:
            short = self.with_settings(minutes=share * self.settings["minutes"])
        else:
            short = self.with_settings(epochs=max(1, round(share * self.settings["epochs"])))
        return short.model_copy(update={"way": way})


def complete(
    runs: Sequence[Run], root: Path, group: ProcessGroup, all_cores: bool, progress: Progress
) -> list[Result]:
    """The result of each run, in order.

    On a CPU, runs with a budget of time go side by side, one to a core. They count processor time,
    so that other work on the machine does not make the comparison unfair. With `all_cores` they go
    one after another, and count the time on the wall.
    """
    results: list[Result] = []

    def report(fraction: float, status: str = "") -> None:
        """From the progress of the first unfinished run to that of all."""
        run = runs[len(results)]
        progress((len(results) + fraction) / len(runs), f"{run.row} on {run.column}, {run.way}")

    is_timed = all("minutes" in run.settings for run in runs)
    has_one_core = is_timed and not all_cores and group.world_size == 1
    has_one_core &= group.device.type == "cpu"
    if has_one_core:
        runs = [run.with_settings(clock="processor") for run in runs]
    # Starting processes takes seconds, which are wasted if there are only results to read.
    if not has_one_core or all((run.folder(root) / _RESULT_FILE).exists() for run in runs):
        for run in runs:
            result = _result(run, root, group, report)
            report(1)
            results.append(result)
        return results
    cores = torch.get_num_threads()
    pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _become_worker)
    try:
        for result in pool.map(_result, runs, [root] * len(runs), [group] * len(runs)):
            report(1)
            results.append(result)
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def scores(results: Iterable[Result], score: str = "relative_l2") -> list[float]:
    """A test score of each result. A run that failed is infinitely wrong."""
    return [inf if "failed" in result else result["test"][score] for result in results]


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
    folder, data = run.folder(root), [pairs for pairs in (run.training, run.test) if pairs]
    settings = _as_json(run.settings) | {"data": [pairs.path.name for pairs in data]}
    settings["samples"] = [pairs.stop for pairs in data]
    fingerprints = [pairs.fingerprint for pairs in data]
    if (folder / _RESULT_FILE).exists():
        result = json.loads((folder / _RESULT_FILE).read_text())
        if result["settings"] != settings:
            raise InputError(f"{folder} was trained with other settings; choose another folder")
        if result["fingerprints"] != fingerprints:
            raise InputError(
                f"{folder} was trained or tested on other data, from a file of the same name; "
                "choose another folder"
            )
        return result
    result = {"row": run.row, "column": run.column, "way": run.way, "settings": settings}
    result |= {"fingerprints": fingerprints, "hardware": _hardware(group)}
    result |= _train(run, folder, group, progress)
    if group.is_main:
        write_text(folder / _RESULT_FILE, json.dumps(result, indent=1) + "\n")
        # The optimiser's state is several times the model's size, and of no further use.
        (folder / STATE_FILE).unlink(missing_ok=True)
    return _as_json(result)


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    """As they would be read from a file, with lists for tuples and with strings for keys."""
    return json.loads(json.dumps(values))


def _hardware(group: ProcessGroup) -> str:
    """What a run has to itself, for a sentence such as "60 s of one core"."""
    if group.device.type == "cuda":
        return f"{group.world_size} {torch.cuda.get_device_name(group.device)}"
    cores = group.world_size * torch.get_num_threads()
    return "one core" if cores == 1 else f"{cores} cores"


def _train(run: Run, folder: Path, group: ProcessGroup, progress: Progress) -> Result:
    try:
        fitted = fit(
            data=run.training.open(),
            output=folder,
            test=run.test.open() if run.test else None,
            resume=True,
            device=str(group.device),
            progress=progress,
            **run.settings,
        )
    except ConvergenceError as error:
        # A baseline that diverges is a finding, and must not end the whole table.
        return {"failed": str(error)}
    checks = fitted.record.checks
    result = fitted.summary() | {
        "epochs": checks[-1].epoch,
        "untrained_error": fitted.record.untrained_error,
        "history": [[c.seconds, c.depth, c.loss, c.validation_error] for c in checks],
    }
    if run.test and run.test.many_sources:
        result["trivial"] = field_errors(run.test, in_water)[0]
    elif fitted.test:
        (result["trivial"],) = (field.baseline_l2 for field in fitted.test.fields.values())
    return result
