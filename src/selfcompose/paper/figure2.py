"""Figure 2: Train-and-Unroll against direct training, and the error against depth."""

from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple

from selfcompose.catalogue import DEFAULT_MODEL
from selfcompose.core.errors import ConvergenceError
from selfcompose.paper.pictures import draw_unrolling
from selfcompose.paper.report import (
    Report,
    Verdict,
    budget_in_words,
    over_seeds,
    per_cent,
    table,
    typical,
)
from selfcompose.paper.runs import Result, Run
from selfcompose.paper.study import Study

_SET = "darcy-rough"


class _Way(NamedTuple):
    """A way to train the model."""

    words: str
    """For the report."""
    budget_share: float
    settings: dict[str, Any]


_WAYS = {
    "direct": _Way("directly at depth 5", 1.0, {"depths": [5]}),
    "paper": _Way(
        "depths 3, 4, 5, as in the paper", 1.0, {"depths": [3, 4, 5], "every_depth": False}
    ),
    "default": _Way("depths 1 to 5, the default schedule", 1.0, {"depths": [1, 2, 3, 4, 5]}),
    "half": _Way("the same in half the budget", 0.5, {"depths": [1, 2, 3, 4, 5]}),
}


def run(study: Study) -> Report | None:
    """Train one model in each way with every seed, and compare the median errors."""
    model = study.rows([DEFAULT_MODEL])[0]
    seeds = range(study.scale.seeds)
    results = study.complete([_plan(study, model, way, seed) for seed in seeds for way in _WAYS])
    if not study.group.is_main:
        return None
    if failed := next((result for result in results if "failed" in result), None):
        raise ConvergenceError(failed["failed"])
    by_way = {way: [r for r in results if r["row"] == f"{model}-{way}"] for way in _WAYS}
    errors = {way: typical(results, f"{model}-{way}", _SET) for way in _WAYS}
    by_depth = {name: _by_depth(by_way["default"], name) for name in ("training", "test")}
    histories = {
        _WAYS[way].words: by_way[way][0]["history"] for way in ("direct", "paper", "default")
    }
    draw_unrolling(study.folder / "figure2.png", histories, by_depth)
    lines = [
        [
            _WAYS[way].words,
            f"{median(result['seconds'] for result in by_way[way]):.0f}",
            per_cent(errors[way]),
            per_cent(*over_seeds(results, f"{model}-{way}", _SET, "relative_l2")),
        ]
        for way in _WAYS
    ]
    return Report(
        "Figure 2: Train-and-Unroll",
        [
            f"`{model}` on {_SET} at {study.size(_SET).resolution}², with one optimiser and a "
            f"budget of {budget_in_words(study.budget(_SET), results)}. The paper **publishes** "
            "curves without figures; its journal version reports a gain of 1.34 in time.",
            table(["Training", "Seconds", "Test error, %", "Of each seed"], lines),
            "![The loss over time, and the error against depth](figure2.png)",
        ],
        {"errors": errors, "by_depth": by_depth, "runs": results},
        _verdicts(errors, by_depth["test"]),
    )


def _verdicts(errors: dict[str, float], by_depth: dict[int, float]) -> list[Verdict]:
    verdicts = [
        Verdict(
            "the error falls with depth",
            all(deeper < error for error, deeper in pairwise(by_depth.values())),
            f"At depths 1 to 5 it is {per_cent(*by_depth.values())} %",
        )
    ]
    for way, budget in (("default", "in the same budget"), ("half", "in half of it")):
        verdicts.append(
            Verdict(
                f"Train-and-Unroll matches direct training {budget}",
                errors[way] <= errors["direct"],
                f"It has {errors[way] / errors['direct']:.2f} times that error",
            )
        )
    return verdicts


def _plan(study: Study, model: str, way: str, seed: int) -> Run:
    _, share, settings = _WAYS[way]
    ((unit, whole),) = study.budget(_SET).items()
    budget = {unit: max(1, round(share * whole)) if unit == "epochs" else share * whole}
    planned = study.plan(f"{model}-{way}", _SET, model, seed=seed, **budget | settings)
    return planned.model_copy(update={"every_score": way == "default"})


def _by_depth(results: list[Result], name: str) -> dict[int, float]:
    """The median error over the seeds at each depth, on the `training` or the `test` samples."""
    scores = [result[f"{name}_by_depth"] for result in results]
    return {int(depth): median(score[depth] for score in scores) for depth in scores[0]}
