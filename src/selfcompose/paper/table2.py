"""Table 2 and Figure 4: wave fields in breast phantoms, at three frequencies."""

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
"""The AdaConv V-cycle, which the paper's Table 2 calls MgNO-self."""
_OURS = ("unet-self",)
"""Rows that the paper does not have."""
_CLOSE = (_PAPERS_MODEL, "afno", "bfno")
"""The best three in the paper. They are trained with every seed, at the highest frequency."""
_HIGHEST = "500kHz"
_SHOWN_SAMPLES = 3
"""The rows of Figure 4."""
_TISSUE_CONTRAST = 1.0
"""A point is tissue if its speed differs from water's by this many m/s, far above any rounding."""
_SOLVERS: dict[str, dict[str, Any]] = {
    "`simulate --depth 2`, **knows the equation**": {"depth": 2},
    "the same, untrained": {"depth": 2, "model": "untrained"},
    "`simulate --method reference`, classical": {"method": "reference", "tolerance": 1e-3},
}
"""Rows that solve the equation, each with its keywords for `simulate`."""

type Predictor = Callable[[Values, Values], Values]
"""From a medium and its sources' fields in water to their total fields."""


def run(study: Study) -> Report | None:
    """Train each model at each frequency, and set its errors beside the published ones."""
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
    # The first model's runs give the test set at each frequency.
    for planned in runs[: len(FREQUENCIES)]:
        for name, predictor in _unlearned(study, planned.column):
            errors.setdefault(name, []).append(_errors(planned, predictor))
    bars = {row: [rrmse for rrmse, *_ in errors[row]] for row in rows}
    draw_bars(study.folder / "table2.png", FREQUENCIES, bars)
    return Report(
        "Table 2: ultrasound",
        [
            f"Test errors in %, as RRMSE / the worst field / RRMSE in the tissue's bounding box, "
            f"on grids of {study.scale.waves.resolution}² at 0.5 mm, after "
            f"{budget_in_words(study.budget(runs[0].column), results)}. With several seeds, the "
            "median. In brackets are the first two as **published**, which are for OpenBreastUS "
            "at 480².",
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
    """Figure 4. In a folder that holds Table 2, it uses the model that was trained for that."""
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
    spacing = None if planned.column in study.files else Ultrasound.model_validate({}).spacing
    draw_fields(study.folder / "figure4.png", panels, spacing)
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
        # As in the authors' code, it learns the difference from the field in water.
        settings |= {"depths": [1, 2, 3, 4], "options": {"add_source": True}}
    return study.plan(row, column, row, **settings | {"loss": "l2"}, seed=seed)


def _trained(study: Study, planned: Run) -> Predictor:
    """The saved model of a finished run."""
    model = load_operator(planned.folder(study.folder), str(study.group.device))
    keys = [field.key for field in model.layout.inputs]
    return lambda *given: np.asarray(predict(model, dict(zip(keys, given, strict=True))))


def _unlearned(study: Study, column: str) -> Iterator[tuple[str, Predictor]]:
    """The rows that need no training, each with its label."""
    yield "the field in water", lambda speed, water: water
    # The solvers need the sources' places, which only our own sets state.
    if not study.files:
        shape = {"resolution": study.scale.waves.resolution, "sources": study.scale.sources}
        recipe = Ultrasound.model_validate(shape | {"frequency": FREQUENCIES[column]})
        yield from ((name, partial(_simulated, recipe, given)) for name, given in _SOLVERS.items())


def _simulated(recipe: Ultrasound, given: dict[str, Any], speed: Values, water: Values) -> Values:
    scan: dict[str, Any] = {
        "spacing": recipe.spacing,
        "frequency": recipe.frequency,
        "radius": recipe.radius,
    }
    return simulate(speed, ring=recipe.sources, fields=True, **scan | given).arrays["field"][0]


def _cases(planned: Run) -> Iterator[tuple[Values, ...]]:
    """Each test phantom's speed, with its sources' fields in water and their total fields."""
    speeds, waters, fields = planned.test.open().arrays.values()
    if serves_every_medium(waters, fields):
        waters = waters.repeated(len(speeds))
    for row in range(len(speeds)):
        yield tuple(array.read(slice(row, row + 1))[0] for array in (speeds, waters, fields))


def _errors(planned: Run, predictor: Predictor) -> list[float]:
    """The mean and the worst relative error of a field, and the mean in the tissue's box."""
    whole: list[float] = []
    inside: list[float] = []
    for speed, water, truth in _cases(planned):
        error = predictor(speed, water) - truth
        is_tissue = abs(speed - WATER) > _TISSUE_CONTRAST
        # A map without tissue has no box, and counts whole.
        (box,) = ndimage.find_objects(is_tissue.astype(int)) or [()]
        for found, part in ((whole, ()), (inside, box)):
            wrong, right = (np.linalg.norm(x[:, *part], axis=(1, 2)) for x in (error, truth))
            found.extend(wrong / right)
    return [float(np.mean(whole)), float(np.max(whole)), float(np.mean(inside))]


def _line(row: str, errors: list[list[float]]) -> list[str]:
    """The cells of a row, with the published figures in brackets."""
    cells = [per_cent(*found) for found in errors]
    if row not in TABLE_2:
        # The rows without training have a phrase for a label, and models have their name.
        return [row if " " in row else f"`{row}`, our recipe", *cells]
    pairs = zip(cells, TABLE_2[row], strict=True)
    return [f"`{row}`", *(f"{cell} ({per_cent(*published)})" for cell, published in pairs)]


def _beats(errors: dict[str, list[list[float]]], results: list[Result], row: str) -> Verdict:
    """The claim that the paper's model has a lower error than `row` at every frequency."""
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
