"""The part of a file that a run trains or is tested on."""

from pathlib import Path

from selfcompose.core.config import Config
from selfcompose.io.reading import Collection, open_data
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading, serves_every_medium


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
            arrays[array.key] = array.along(0, rows)
        return Collection(str(self.path), arrays)
