"""What every experiment has: a folder, a scale, data, and a way to plan and run trainings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from selfcompose.catalogue import model_class
from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress
from selfcompose.generation import generate
from selfcompose.io.arrays import fingerprint
from selfcompose.paper.pairs import Pairs
from selfcompose.paper.published import FREQUENCIES
from selfcompose.paper.runs import Result, Run, complete
from selfcompose.paper.scales import Scale, Size
from selfcompose.training.distributed import ProcessGroup

_TRAINING_SEED, _TEST_SEED = 0, 1
"""Of the generated sets. They differ, so that no test sample is trained on."""

_MOST_VALIDATION = 0.5
"""The share of a user's file that may go to validation, if it is smaller than the scale's set."""


@dataclass
class Study:
    """One call of `reproduce`. A table has a row for each model, and a column for each set."""

    folder: Path
    scale: Scale
    files: Mapping[str, Path]
    """The user's own data, by set. `SET-test` names a set's test samples."""
    only: Sequence[str]
    """The models that the user asked for, or none for the experiment's usual ones."""
    sets: Sequence[str]
    """Likewise, the sets that the user asked for."""
    rates: Mapping[str, float]
    """The learning rates that the user gave, by row. They need no search."""
    minutes: float | None
    """The budget of each training, if the user gave one."""
    recipe: bool
    """Whether to train by the paper's recipe too."""
    all_cores: bool
    """Whether timed runs on a CPU take all cores in turn, and not one each."""
    group: ProcessGroup
    progress: Progress
    _inspected: dict[Path, tuple[tuple[int, ...], str | None]] = field(default_factory=dict)
    _done: float = 0.0
    """Where the progress bar stands."""

    def rows(self, usual: Iterable[str]) -> list[str]:
        """The models to train."""
        return list(self.only or usual)

    def columns(self, usual: Iterable[str]) -> list[str]:
        """The sets to train on."""
        return list(self.sets or usual)

    def size(self, column: str) -> Size:
        """Of the set `column`, at this scale."""
        return self.scale.waves if column in FREQUENCIES else self.scale.darcy[column]

    def budget(self, column: str) -> Mapping[str, Any]:
        """Of one training on the set `column`, as the keyword `epochs` or `minutes` of `fit`."""
        if self.minutes is not None:
            return {"minutes": self.minutes}
        return self.scale.wave_budget if column in FREQUENCIES else self.scale.darcy_budget

    def plan(self, row: str, column: str, way: str, model: str, **settings: Any) -> Run:
        """A training on the set `column`, with the scale's budget. `settings` go to `fit`."""
        size, (training, test) = self.size(column), self.pairs(column)
        options = dict(model_class(model).tiny if self.scale.tiny else {})
        (count, *_, side), _ = self._inspect(training)
        count = min(count, training.stop or count)
        # The original Darcy files are finer than any scale. Waves cannot be thinned.
        subsample = max(1, round(side / size.resolution)) if column in self.scale.darcy else 1
        common = {
            "model": model,
            "seed": 0,
            "options": options | settings.pop("options", {}),
            "many_sources": training.many_sources,
            "subsample": subsample,
            "validation_share": min(_MOST_VALIDATION, size.validation / count),
            "max_validation": size.validation,
        }
        settings = common | dict(self.budget(column)) | settings
        return Run(row=row, column=column, way=way, training=training, test=test, settings=settings)

    def complete(self, planned: Sequence[Run], share: float = 1.0) -> list[Result]:
        """Carry out the runs that are not finished, and return the result of each.

        They fill `share` of what is left of the progress bar.
        """
        left = 1 - self._done

        def report(fraction: float, status: str = "") -> None:
            self._done = max(self._done, 1 - left * (1 - share * fraction))
            self.progress(self._done, status)

        return complete(planned, self.folder, self.group, self.all_cores, report)

    def pairs(self, column: str) -> tuple[Pairs, Pairs]:
        """The samples of a set for training, and those for testing."""
        size = self.size(column)
        many_sources = True if column in FREQUENCIES else None

        def part(path: Path, start: int | None = None, stop: int | None = None) -> Pairs:
            pairs = Pairs(path=path, start=start, stop=stop, many_sources=many_sources)
            return pairs.model_copy(update={"fingerprint": self._inspect(pairs)[1]})

        if column not in self.files:
            training = self._generated(column, size.training, _TRAINING_SEED)
            return part(training), part(self._generated(column, size.test, _TEST_SEED))
        file = self.files[column]
        if test_file := self.files.get(f"{column}-test"):
            return part(file, stop=size.training), part(test_file, stop=size.test)
        (count, *_), _ = self._inspect(part(file))
        first_test = count - size.test
        if first_test < 2:  # One sample to train on, and one to validate with.
            raise InputError(f"{file}: {count} samples are too few to test on {size.test}")
        return part(file, stop=min(size.training, first_test)), part(file, start=first_test)

    def _inspect(self, pairs: Pairs) -> tuple[tuple[int, ...], str | None]:
        """The shape of all the media in a file, and its fingerprint if it is the user's.

        They are kept, since finding them reads the whole file.
        """
        path = pairs.path
        if path not in self._inspected:
            arrays = list(Pairs(path=path, many_sources=pairs.many_sources).open().arrays.values())
            is_users = path in self.files.values()
            self._inspected[path] = arrays[0].shape, fingerprint(*arrays) if is_users else None
        return self._inspected[path]

    def _generated(self, column: str, samples: int, seed: int) -> Path:
        """The file of a generated set. The main process writes it, unless it is there."""
        resolution = self.size(column).resolution
        count = f"{samples}x{self.scale.sources}" if column in FREQUENCIES else samples
        path = self.folder / "data" / f"{column}-{resolution}-{count}-{seed}.h5"
        if self.group.is_main and not path.exists():
            name, options = column, dict[str, Any](resolution=resolution, seed=seed)
            if column in FREQUENCIES:
                name = "usct"
                options |= {"frequency": FREQUENCIES[column], "sources": self.scale.sources}

            def report(fraction: float, status: str) -> None:
                # The bar counts trainings, which take far longer, so it stays where it is.
                self.progress(self._done, f"generating {column}: {status}")

            generate(name, path, samples, progress=report, **options)
        self.group.wait()
        return path
