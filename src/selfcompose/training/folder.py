"""A run's folder, written so that a kill at any moment loses only the last seconds."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import reading
from selfcompose.io.checkpoint import read_tensors, write_tensors
from selfcompose.io.files import write_text
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.optimizers import from_json, to_json
from selfcompose.training.record import Record
from selfcompose.training.settings import BUDGETS, Settings
from selfcompose.training.trainer import Trainer, Weights

STATE_FILE = "state.safetensors"
LOG_FILE = "log.jsonl"

_SECONDS_BETWEEN_SAVES = 2.0
"""Small models reach a check many times a second, and would otherwise spend their time saving."""
_FREE_ON_RESUME = ("recompute", "accumulate")
"""Settings that change the memory that a step needs, and not its result."""
_FREE_ON_EXTENSION = (*BUDGETS, "depths", "target_error", "min_gain", "learning_rate")
"""Settings that may change when a finished run is given deeper stages."""


class RunFolder:
    def __init__(self, path: Path, resume: bool, kind: type[Settings]) -> None:
        """Refuses a folder with contents, unless they are a run that is to be resumed.

        `kind` is the class of the run's settings.
        """
        self.path, self.saved_at = path, -_SECONDS_BETWEEN_SAVES
        self.record: Record | None = None
        if path.is_file():
            raise InputError(f"{path} is a file; a run needs a folder")
        self.found = self._contents()
        if resume and STATE_FILE in self.found:
            self.tensors, self.header = read_tensors(path / STATE_FILE)
            with reading(str(path / STATE_FILE)):
                fields = self.header["record"]
                settings = kind.stored(fields["settings"], self.header["format"])
                self.record = Record.model_validate(fields | {"settings": settings})
        elif self.found:
            cure = f"pass {keyword('resume', True)} to go on"
            raise InputError(
                f"{path} is not empty; choose another folder "
                f"({f'it has no {STATE_FILE} to resume' if resume else cure})"
            )

    @contextmanager
    def claimed(self, group: ProcessGroup) -> Iterator[None]:
        """Keep other runs out. One may have come and gone while this run was reading its data."""
        with group.claim(self.path):
            if group.is_main and self._contents() != self.found:
                raise InputError(f"another run has just written to {self.path}; choose another")
            yield

    def settings[Kind: Settings](self, asked: Kind) -> tuple[Kind, list[int]]:
        """The settings to run with, and the depths by which they extend a finished run."""
        if self.record is None:
            return asked, []
        saved = cast("Kind", self.record.settings)
        changes = asked.changes_from(saved)
        deeper = []
        if self.record.finished and "depths" in changes:
            deeper = [depth for depth in asked.depths or () if depth > max(self.record.errors)]
        for key, value in changes.items():
            if key not in _FREE_ON_RESUME and not (deeper and key in _FREE_ON_EXTENSION):
                raise InputError(
                    f"{self.path} was started with {key} = {getattr(saved, key)}, not {value}. "
                    "A resumed run keeps its settings; a finished one can be given greater "
                    + keyword("depths")
                )
        if deeper:
            changes["min_gain"] = asked.min_gain
            if asked.has_budget:
                changes |= {key: getattr(asked, key) for key in BUDGETS}
        return saved.model_copy(update=changes), deeper

    def restore(self, trainer: Trainer[Any]) -> None:
        """Give a new trainer the weights and the optimiser's state of the saved run, if any."""
        if self.record is None:
            return
        if self.record.fingerprint != trainer.task.fingerprint:
            raise InputError(f"{self.path} was trained on other data, so it cannot be resumed")
        with reading(str(self.path / STATE_FILE)):
            trainer.network.load_state_dict(self._weights("current"))
            trainer.average.module.load_state_dict(self._weights("average"))
            trainer.optimizer.load_state_dict(from_json(self.header["optimizer"], self.tensors))
        trainer.best = self._weights("best")
        trainer.kept = [self._weights(f"kept{i}") for i in range(len(self.record.served))]

    def save(self, trainer: Trainer[Any], save_model: Callable[[], None]) -> None:
        """The state is written first, since the model and the log can be made again from it."""
        record = trainer.record
        if not record.finished and time.perf_counter() - self.saved_at < _SECONDS_BETWEEN_SAVES:
            return
        sets = {
            "current": trainer.network.state_dict(),
            "average": trainer.average.module.state_dict(),
            "best": trainer.best,
        } | {f"kept{i}": weights for i, weights in enumerate(trainer.kept)}
        tensors = {
            f"{name}.{key}": tensor
            for name, weights in sets.items()
            for key, tensor in weights.items()
        }
        optimizer = to_json(trainer.optimizer.state_dict(), tensors)
        header = {"record": record.model_dump(mode="json"), "optimizer": optimizer}
        write_tensors(self.path / STATE_FILE, tensors, header)
        save_model()
        lines = (check.model_dump_json() + "\n" for check in record.checks)
        write_text(self.path / LOG_FILE, "".join(lines))
        self.saved_at = time.perf_counter()

    def _contents(self) -> dict[str, int]:
        """When each file was last changed. Hidden files are locks, or the remains of a kill."""
        return {file.name: file.lstat().st_mtime_ns for file in self.path.glob("[!.]*")}

    def _weights(self, name: str) -> Weights:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}
