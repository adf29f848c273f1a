"""What every experiment has: a folder, a scale, data, and a way to plan and run trainings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from selfcompose.catalogue import model_class
from selfcompose.core.errors import InputError
from selfcompose.core.progress import Progress
from selfcompose.generation import generate
from selfcompose.paper.published import FREQUENCIES
from selfcompose.paper.runs import Pairs, Result, Run, complete
from selfcompose.paper.scales import Scale, Size
from selfcompose.training.distributed import ProcessGroup

_TRAINING_SEED, _TEST_SEED = 0, 1


@dataclass(frozen=True)
class Study:
    folder: Path
    scale: Scale
    files: Mapping[str, Path]
    """The user's, by set. `SET-test` names its test samples; else they are the last."""
    only: Sequence[str]
    minutes: float | None
    group: ProcessGroup
    progress: Progress
    _shapes: dict[Path, tuple[int, ...]] = field(default_factory=dict)

    def rows(self, usual: Iterable[str]) -> list[str]:
        return list(self.only or usual)

    def size(self, column: str) -> Size:
        return self.scale.waves if column in FREQUENCIES else self.scale.darcy[column]

    def budget(self, column: str) -> Mapping[str, Any]:
        if self.minutes is not None:
            return {"minutes": self.minutes}
        return self.scale.wave_budget if column in FREQUENCIES else self.scale.darcy_budget

    def plan(self, row: str, column: str, model: str, **settings: Any) -> Run:
        """A training on the set `column`, with the scale's budget."""
        size, (training, test) = self.size(column), self.pairs(column)
        options = dict(model_class(model).tiny if self.scale.tiny else {})
        count, *_, side = self._shape(training.path, training.many_sources)
        count = min(count, training.stop or count)
        common = {
            "model": model,
            "options": options | settings.pop("options", {}),
            "many_sources": training.many_sources,
            "subsample": max(1, round(side / size.resolution)) if column in self.scale.darcy else 1,
            "validation_share": min(0.5, size.validation / count),
            "max_validation": size.validation,
        }
        settings = common | dict(self.budget(column)) | settings
        return Run(row=row, column=column, training=training, test=test, settings=settings)

    def complete(self, planned: Sequence[Run]) -> list[Result]:
        results = []
        for result in complete(planned, self.folder, self.group):
            results.append(result)
            self.progress(len(results) / len(planned), f"{result['row']} on {result['column']}")
        return results

    def pairs(self, column: str) -> tuple[Pairs, Pairs]:
        """For training and for testing."""
        size, many = self.size(column), column in FREQUENCIES or None
        if column not in self.files:
            training = self._generated(column, size.training, _TRAINING_SEED)
            unseen = self._generated(column, size.test, _TEST_SEED)
            return Pairs(path=training, many_sources=many), Pairs(path=unseen, many_sources=many)
        whole = Pairs(path=self.files[column], many_sources=many)
        if test_file := self.files.get(f"{column}-test"):
            test = whole.model_copy(update={"path": test_file, "stop": size.test})
            return whole.model_copy(update={"stop": size.training}), test
        count = self._shape(whole.path, many)[0]
        if count < size.test + 2:
            raise InputError(f"{whole.path}: {count} samples are too few to test on {size.test}")
        return (
            whole.model_copy(update={"stop": min(size.training, count - size.test)}),
            whole.model_copy(update={"start": count - size.test}),
        )

    def _shape(self, path: Path, many_sources: bool | None) -> tuple[int, ...]:
        """Of a file's media. It is kept, since opening a .mat file reads all of it."""
        if path not in self._shapes:
            media, *_ = Pairs(path=path, many_sources=many_sources).open().arrays.values()
            self._shapes[path] = media.shape
        return self._shapes[path]

    def _generated(self, column: str, samples: int, seed: int) -> Path:
        resolution = self.size(column).resolution
        path = self.folder / "data" / f"{column}-{resolution}-{samples}-{seed}.h5"
        if self.group.is_main and not path.exists():
            name, options = column, dict[str, Any](resolution=resolution, seed=seed)
            if column in FREQUENCIES:
                name = "usct"
                options |= {"frequency": FREQUENCIES[column], "sources": self.scale.sources}
            generate(name, path, samples, progress=self.progress, **options)
        self.group.wait()
        return path
