"""Table 2 and Figure 4: ultrasound."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from selfcompose.core.errors import ConvergenceError
from selfcompose.io.arrays import Values
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.layout import serves_every_medium
from selfcompose.operators.prediction import predict
from selfcompose.paper.pictures import draw_bars, draw_fields
from selfcompose.paper.published import FREQUENCIES, TABLE_2
from selfcompose.paper.report import Report, Verdict, budget_in_words, over_seeds, per_cent, table
from selfcompose.paper.runs import Result, Run
from selfcompose.paper.study import Study
from selfcompose.ultrasound.datasets import Ultrasound
from selfcompose.ultrasound.simulation import simulate
from selfcompose.ultrasound.waves.acoustics import WATER

_PAPERS_MODEL = "adaconv-mg"
_OURS = ("unet-self",)
_CLOSE, _HIGHEST = (_PAPERS_MODEL, "afno", "bfno"), "500kHz"
"""These are trained with every seed, at this frequency."""
_SHOWN_SAMPLES = 3
_TISSUE = 1.0
"""Metres a second away from water."""
_KNOWN: dict[str, dict[str, Any]] = {
    "`simulate --depth 2`, **knows the equation**": {"depth": 2},
    "the same, untrained": {"depth": 2, "model": "untrained"},
    "`simulate --method reference`, classical": {"method": "reference", "tolerance": 1e-3},
}

Predictor = Callable[[Values, Values], Values]
"""From a medium and its sources' fields in water to their total fields."""


def run(study: Study) -> Report | None:
    rows = study.rows([*TABLE_2, *_OURS])
    runs = [
        _plan(study, row, column, seed)
        for seed in range(study.scale.seeds)
        for row in rows
        for column in FREQUENCIES
        if seed == 0 or (row in _CLOSE and column == _HIGHEST)
    ]
    results = study.complete(runs)
    if not study.group.is_main:
        return None
    by_seed: dict[tuple[str, str], list[list[float]]] = {}
    for planned, result in zip(runs, results, strict=True):
        found = [np.inf] * 3 if "failed" in result else _errors(planned, _trained(study, planned))
        by_seed.setdefault((planned.row, planned.column), []).append(found)
    errors = {
        row: [np.median(by_seed[row, column], axis=0).tolist() for column in FREQUENCIES]
        for row in rows
    }
    for planned in runs[: len(FREQUENCIES)]:
        for name, predictor in _unlearned(study, planned.column):
            errors.setdefault(name, []).append(_errors(planned, predictor))
    draw_bars(
        study.folder / "table2.png", FREQUENCIES, {r: [e[0] for e in errors[r]] for r in rows}
    )
    return Report(
        "Table 2: ultrasound",
        [
            f"Test errors in %, as RRMSE / the worst field / RRMSE in the tissue's bounding box, "
            f"on grids of {study.scale.waves.resolution}² at 0.5 mm, after "
            f"{budget_in_words(study.budget(runs[0].column), results)}. With several seeds, the "
            "median. In brackets are the first "
            "two as **published**, which are for OpenBreastUS at 480².",
            table(["Model", *FREQUENCIES], [_line(row, errors[row]) for row in errors]),
            "![RRMSE](table2.png)",
        ],
        {"errors": errors, "published": TABLE_2, "runs": results},
        [
            _beats(errors, results, row)
            for row in TABLE_2
            if row != _PAPERS_MODEL and {row, _PAPERS_MODEL} <= set(rows)
        ],
    )


def figure(study: Study) -> Report | None:
    """In the folder of `table2`, this uses the model that was trained there."""
    planned = _plan(study, study.rows([_PAPERS_MODEL])[0], _HIGHEST)
    (result,) = study.complete([planned])
    if not study.group.is_main:
        return None
    if "failed" in result:
        raise ConvergenceError(result["failed"])
    predictor, panels = _trained(study, planned), []
    for row, (speed, water, truth) in zip(range(_SHOWN_SAMPLES), _cases(planned), strict=False):
        source = row % len(truth)
        panels.append((speed, truth[source], predictor(speed, water[[source]])[0]))
    draw_fields(study.folder / "figure4.png", panels)
    error, published = result["test"]["relative_l2"], TABLE_2[_PAPERS_MODEL][-1][0]
    return Report(
        "Figure 4: wave fields",
        [
            f"`{planned.row}` at {planned.column} on the first test phantoms, after "
            f"{budget_in_words(study.budget(planned.column), [result])}. Its RRMSE is "
            f"{per_cent(error)} %; the **published** one, on OpenBreastUS at 480², is "
            f"{per_cent(published)} %.",
            "![Speed, true field, prediction and error](figure4.png)",
        ],
        {"rrmse": error, "published": published, "runs": [result]},
    )


def _plan(study: Study, row: str, column: str, seed: int = 0) -> Run:
    settings = dict(study.scale.recipe) if row in TABLE_2 else {}
    if row == _PAPERS_MODEL:
        settings |= {"depths": [1, 2, 3, 4], "options": {"add_source": True}}
    return study.plan(row, column, row, **settings | {"loss": "l2"}, seed=seed)


def _trained(study: Study, planned: Run) -> Predictor:
    model = load_operator(planned.folder(study.folder), str(study.group.device))
    keys = [field.key for field in model.layout.inputs]
    return lambda *given: np.asarray(predict(model, dict(zip(keys, given, strict=True))))


def _unlearned(study: Study, column: str) -> Iterator[tuple[str, Predictor]]:
    yield "the field in water", lambda speed, water: water
    # The solvers need the sources' places, which only our own sets state.
    if not study.files:
        shape = {"resolution": study.scale.waves.resolution, "sources": study.scale.sources}
        recipe = Ultrasound.model_validate(shape | {"frequency": FREQUENCIES[column]})
        yield from ((name, partial(_simulated, recipe, given)) for name, given in _KNOWN.items())


def _simulated(recipe: Ultrasound, given: dict[str, Any], speed: Values, water: Values) -> Values:
    scan: dict[str, Any] = {
        "spacing": recipe.spacing,
        "frequency": recipe.frequency,
        "radius": recipe.radius,
    }
    return simulate(speed, ring=recipe.sources, fields=True, **scan | given).arrays["field"][0]


def _cases(planned: Run) -> Iterator[tuple[Values, ...]]:
    speeds, waters, fields = planned.test.open().arrays.values()
    if serves_every_medium(waters, fields):
        waters = waters.repeated(len(speeds))
    for row in range(len(speeds)):
        yield tuple(array.read(slice(row, row + 1))[0] for array in (speeds, waters, fields))


def _errors(planned: Run, predictor: Predictor) -> list[float]:
    whole: list[float] = []
    inside: list[float] = []
    for speed, water, truth in _cases(planned):
        error = predictor(speed, water) - truth
        (box,) = ndimage.find_objects((abs(speed - WATER) > _TISSUE).astype(int)) or [()]
        for found, part in ((whole, ()), (inside, box)):
            sizes = (np.linalg.norm(x[:, *part], axis=(1, 2)) for x in (error, truth))
            found.extend(np.divide(*sizes))
    return [float(np.mean(whole)), float(np.max(whole)), float(np.mean(inside))]


def _line(row: str, errors: list[list[float]]) -> list[str]:
    cells = [per_cent(*found) for found in errors]
    if row not in TABLE_2:
        return [f"`{row}`, our recipe" if " " not in row else row, *cells]
    pairs = zip(cells, TABLE_2[row], strict=True)
    return [f"`{row}`", *(f"{cell} ({per_cent(*published)})" for cell, published in pairs)]


def _beats(errors: dict[str, list[list[float]]], results: list[Result], row: str) -> Verdict:
    ratios = np.array(errors[_PAPERS_MODEL])[:, 0] / np.array(errors[row])[:, 0]
    ours, theirs = (
        per_cent(*over_seeds(results, name, _HIGHEST, "relative_l2"))
        for name in (_PAPERS_MODEL, row)
    )
    return Verdict(
        f"the AdaConv V-cycle beats `{row}`",
        bool((ratios < 1).all()),
        f"It has {', '.join(f'{ratio:.2f}' for ratio in ratios)} times that model's RRMSE; at "
        f"{_HIGHEST} its seeds give {ours} %, and that model's {theirs} %",
    )
