"""What Tables 1 and 2 have in common: which trainings they take, and how they show them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from selfcompose.paper import protocol
from selfcompose.paper.pictures import draw_table
from selfcompose.paper.report import Report, budget_in_words, matching, per_cent, table
from selfcompose.paper.runs import Result, Run
from selfcompose.paper.search import Rate, find_rates
from selfcompose.paper.study import Study
from selfcompose.paper.verdicts import Verdict

type Errors = dict[str, list[list[float]]]
"""For each row, the scores on each set."""
type Scorer = Callable[[Run, Result], list[float]]
"""The scores that a cell shows, for one finished run."""
type Published = Callable[[str, str], str | None]
"""The published figures of a row and a column, if there are any."""


@dataclass(frozen=True)
class Table:
    """The finished trainings of a table."""

    columns: Sequence[str]
    runs: Sequence[Run]
    results: Sequence[Result]
    rates: Mapping[str, Rate]

    def draw(self, path: Path) -> None:
        tuned = matching(self.results, way="tuned")
        labels = {r["row"]: protocol.label(r).replace("`", "").replace("*", "") for r in tuned}
        draw_table(path, self.columns, labels, tuned)

    def report(
        self,
        title: str,
        caption: str,
        picture: str,
        scorer: Scorer,
        published: Published,
        unlearned: Errors,
        figures: dict[str, Any],
        verdicts: list[Verdict],
    ) -> Report:
        """`unlearned` has the rows that need no training, and `figures` more for the JSON file."""
        tuned, by_recipe = (self._errors(way, scorer) for way in ("tuned", "recipe"))
        header = ["Model", "Parameters, M", "Epochs", "Rate", *self.columns]
        lines = [self._line(row, "tuned", tuned[row], published) for row in tuned]
        for name, errors in unlearned.items():
            lines.append([name, "", "", "", *(per_cent(*scores) for scores in errors)])
        settings = self.runs[0].settings
        paragraphs = [
            caption,
            f"Every model has {budget_in_words(self.results)}, SOAP, the loss "
            f"`{settings['loss']}`, the same augmentation, and its own learning rate. With several "
            "seeds, the median is shown. The verdicts are on this table.",
            table(header, lines),
            f"![Test errors, and the first seed's validation error against time]({picture})",
        ]
        if by_recipe:
            lines = [self._line(row, "recipe", by_recipe[row], published) for row in by_recipe]
            recipe = self.runs[-1].settings
            words = (
                "The paper's models in the paper's form and by its recipe, in the same budget, "
                f"with `{recipe['optimizer']}` and batches of {recipe['batch_size']}:"
            )
            paragraphs += [words, table(header, lines)]
        found = {
            "sets": self.columns,
            "errors": tuned | unlearned,
            "recipe_errors": by_recipe,
            "rates": {row: asdict(rate) for row, rate in self.rates.items()},
        }
        return Report(title, paragraphs, found | figures | {"runs": self.results}, verdicts)

    def _errors(self, way: str, scorer: Scorer) -> Errors:
        """The medians over the seeds."""
        found: dict[str, dict[str, list[list[float]]]] = {}
        for run, result in zip(self.runs, self.results, strict=True):
            if run.way == way:
                found.setdefault(run.row, {}).setdefault(run.column, []).append(scorer(run, result))
        return {
            row: [np.median(by_set[column], axis=0).tolist() for column in self.columns]
            for row, by_set in found.items()
        }

    def _line(
        self, row: str, way: str, errors: list[list[float]], published: Published
    ) -> list[str]:
        results = matching(self.results, row=row, way=way)
        first = next((result for result in results if "failed" not in result), None)
        sizes = (
            [f"{first['parameters'] / 1e6:.2f}", f"{first['epochs']:.1f}"] if first else [""] * 2
        )
        rate = self.rates[row] if way == "tuned" else results[0]["settings"]["learning_rate"]
        cells = []
        for column, scores in zip(self.columns, errors, strict=True):
            theirs = published(row, column)
            cells.append(f"{per_cent(*scores)} ({theirs})" if theirs else per_cent(*scores))
        return [protocol.label(results[0]), *sizes, str(rate), *cells]


def train_table(
    study: Study,
    rows: Sequence[str],
    columns: Sequence[str],
    in_paper: Collection[str],
    repeated: Collection[str],
) -> Table:
    """Find each row's rate, and then fill each cell.

    Args:
        study: The request.
        rows: The models.
        columns: The sets.
        in_paper: The models that are trained by the paper's recipe too.
        repeated: The models that are trained with every seed, on one set, unless the user named
            others.
    """
    searched = protocol.searched_set(study, columns[0])
    rates = find_rates(study, rows, lambda row: protocol.tuned(study, row, searched))
    repeated_set = searched if searched in columns else columns[-1]
    runs = [
        protocol.tuned(study, row, column).with_settings(learning_rate=rates[row].best, seed=seed)
        for seed in range(study.scale.seeds)
        for row in rows
        for column in columns
        if seed == 0 or (row in (study.only or repeated) and column == repeated_set)
    ]
    if study.recipe:
        runs += [protocol.by_recipe(study, r, c) for r in rows if r in in_paper for c in columns]
    return Table(columns, runs, study.complete(runs), rates)
