"""Each model's own learning rate, from short trials that are judged on validation samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

from selfcompose.paper.runs import Run
from selfcompose.paper.study import Study

_FACTOR = 3
"""Between neighbouring rates. It is the customary half of a decade."""
_TRIAL_SHARE = 1 / 6
"""Of the budget, for each trial. So the first three cost half a training together."""
_BAR_SHARE = 0.1
"""Of what is left of the progress bar, for each round of trials."""


@dataclass(frozen=True)
class Rate:
    """A row's learning rate, and how it was found."""

    best: float
    tried: dict[float, float]
    """The validation error at each rate, from the lowest up. It is empty if the user gave one."""

    def __str__(self) -> str:
        if not self.tried:
            return f"{self.best:g}, given"
        is_at_end = self.best in (min(self.tried), max(self.tried))
        return f"{self.best:g}, the last tried" if is_at_end else f"{self.best:g}"


def find_rates(study: Study, rows: Sequence[str], plan: Callable[[str], Run]) -> dict[str, Rate]:
    """The rate for each row: the user's, or else the best for the training that `plan` gives.

    A search tries the model's default and its two neighbours, and goes on while the best rate is
    the lowest or the highest. The trials of all rows go together, so that every core has work.
    """
    searched = {row: plan(row) for row in rows if row not in study.rates}
    errors: dict[str, dict[int, float]] = {row: {} for row in searched}
    while wanted := [
        (row, step) for row in searched for step in _next(errors[row], study.scale.search_steps)
    ]:
        results = study.complete([_trial(searched[row], step) for row, step in wanted], _BAR_SHARE)
        for (row, step), result in zip(wanted, results, strict=True):
            errors[row][step] = result.get("validation_l2", inf)
    rates = {row: Rate(study.rates[row], {}) for row in rows if row in study.rates}
    for row, run in searched.items():
        tried = {_rate(run, step): error for step, error in sorted(errors[row].items())}
        rates[row] = Rate(_rate(run, _best(errors[row])), tried)
    return rates


def _best(errors: dict[int, float]) -> int:
    """If all trials diverged, that is the lowest."""
    return min(sorted(errors), key=errors.__getitem__)


def _next(errors: dict[int, float], farthest: int) -> list[int]:
    """The steps from the default rate that are still to be tried, given the errors at others."""
    best = _best(errors) if errors else 0
    return [
        step for step in range(best - 1, best + 2) if step not in errors and abs(step) <= farthest
    ]


def _rate(run: Run, step: int) -> float:
    """It has two digits, so that it can be copied from a report."""
    return float(f"{run.defaults().learning_rate * _FACTOR**step:.2g}")


def _trial(run: Run, step: int) -> Run:
    rate = _rate(run, step)
    trial = run.shortened(f"trial-{rate:g}", _TRIAL_SHARE).with_settings(learning_rate=rate)
    return trial.model_copy(update={"test": None})
