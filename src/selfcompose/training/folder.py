"""A run's folder, kept so that a kill at any moment loses only the last seconds."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import reading
from selfcompose.io.checkpoint import read_tensors, write_tensors
from selfcompose.io.files import write_text
from selfcompose.training.optimizers import from_json, to_json
from selfcompose.training.record import Record
from selfcompose.training.settings import BUDGETS, Settings
from selfcompose.training.trainer import Trainer, Weights

STATE_FILE = "state.safetensors"
LOG_FILE = "log.jsonl"
_SECONDS_BETWEEN_SAVES = 2.0
_FREE_ON_RESUME = ("recompute", "accumulate")
_FREE_ON_EXTENSION = (*BUDGETS, "depths", "target_error", "min_gain", "learning_rate")


class RunFolder:
    def __init__(self, path: Path, resume: bool, kind: type[Settings]) -> None:
        """Refuses a folder with contents, unless they are a run that is to be resumed."""
        self.path, self.saved_at = path, -_SECONDS_BETWEEN_SAVES
        self.record: Record | None = None
        if path.is_file():
            raise InputError(f"{path} is a file; a run needs a folder")
        if resume and (path / STATE_FILE).exists():
            self.tensors, self.header = read_tensors(path / STATE_FILE)
            with reading(str(path / STATE_FILE)):
                fields = self.header["record"]
                # In version 1, every kind of run stored the settings of all kinds.
                known = {k: v for k, v in fields["settings"].items() if k in kind.model_fields}
                self.record = Record.model_validate(fields | {"settings": kind(**known)})
        elif any(path.glob("[!.]*")):
            cure = f"it has no {STATE_FILE} to resume" if resume else "pass --resume to go on"
            raise InputError(f"{path} is not empty; choose another folder ({cure})")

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
                    f"{self.path} was started with {key} = {getattr(saved, key)}, not {value}; "
                    "a resumed run keeps its settings, and a finished one takes deeper --depths"
                )
        if deeper and asked.has_budget:
            changes |= {key: getattr(asked, key) for key in BUDGETS}
        if deeper:
            changes["min_gain"] = asked.min_gain
        return saved.model_copy(update=changes), deeper

    def restore(self, trainer: Trainer[Any]) -> None:
        if self.record is None:
            return
        if self.record.fingerprint != trainer.task.fingerprint:
            raise InputError(f"{self.path} was trained on other data, so it cannot be resumed")
        with reading(str(self.path / STATE_FILE)):
            trainer.network.load_state_dict(self._weights("current"))
            trainer.average.load_state_dict(self._weights("average"))
            trainer.optimizer.load_state_dict(from_json(self.header["optimizer"], self.tensors))
        trainer.best = self._weights("best")
        trainer.kept = [self._weights(f"kept{i}") for i in range(len(self.record.served))]

    def save(self, trainer: Trainer[Any], save_model: Callable[[], None]) -> None:
        """The state goes first: the model and the log can be made again from it."""
        record = trainer.record
        if record.finished or time.perf_counter() - self.saved_at >= _SECONDS_BETWEEN_SAVES:
            sets = {"current": trainer.network.state_dict(), "best": trainer.best}
            sets["average"] = trainer.average.state_dict()
            sets |= {f"kept{i}": weights for i, weights in enumerate(trainer.kept)}
            tensors = {f"{name}.{k}": v for name, set_ in sets.items() for k, v in set_.items()}
            optimizer = to_json(trainer.optimizer.state_dict(), tensors)
            header = {"record": record.model_dump(mode="json"), "optimizer": optimizer}
            write_tensors(self.path / STATE_FILE, tensors, header)
            save_model()
            lines = (check.model_dump_json() + "\n" for check in record.checks)
            write_text(self.path / LOG_FILE, "".join(lines))
            self.saved_at = time.perf_counter()

    def _weights(self, name: str) -> Weights:
        prefix = f"{name}."
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}
