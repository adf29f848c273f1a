"""Table 2 and Figure 4: wave fields in breast phantoms, at three frequencies."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from selfcompose.core.errors import ConvergenceError
from selfcompose.io.arrays import Values
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.prediction import predict
from selfcompose.paper import protocol
from selfcompose.paper.pictures import draw_fields
from selfcompose.paper.published import FREQUENCIES, TABLE_2, WAVE_MODEL
from selfcompose.paper.report import Report, budget_in_words, matching, per_cent
from selfcompose.paper.runs import Result, Run
from selfcompose.paper.search import find_rates
from selfcompose.paper.study import Study
from selfcompose.paper.tables import Errors, train_table
from selfcompose.paper.verdicts import Verdict, between_runs, judge
from selfcompose.paper.waves import Predictor, cases, field_errors, in_water
from selfcompose.ultrasound.datasets import Ultrasound
from selfcompose.ultrasound.simulation import simulate

_OURS = (WAVE_MODEL + protocol.LITERAL, "unet-self")
"""Rows that the paper does not have."""
_SHOWN_SAMPLES = 3
"""The rows of Figure 4."""
_SOLVERS: dict[str, dict[str, Any]] = {
    "`simulate --depth 2`, **knows the equation**": {"depth": 2},
    "the same, untrained": {"depth": 2, "model": "untrained"},
    "`simulate --method reference`, classical": {"method": "reference", "tolerance": 1e-3},
}
"""Rows that solve the equation, each with its keywords for `simulate`."""


def run(study: Study) -> Report | None:
    """Train each model at each frequency, and set its errors beside the published ones."""
    rows, columns = study.rows([*TABLE_2, *_OURS]), study.columns(FREQUENCIES)
    table = train_table(study, rows, columns, TABLE_2, repeated=TABLE_2)
    if not study.group.is_main:
        return None

    def errors(planned: Run, result: Result) -> list[float]:
        if "failed" in result:
            return [np.inf] * 3
        return field_errors(study.pairs(planned.column)[1], _trained(study, planned))

    unlearned: Errors = {}
    for column in columns:
        for name, predictor in _unlearned(study, column):
            unlearned.setdefault(name, []).append(field_errors(study.pairs(column)[1], predictor))
    table.draw(study.folder / "table2.png")
    return table.report(
        "Table 2: ultrasound",
        "Test errors in %, as RRMSE / the worst field / RRMSE in the tissue's bounding box, on "
        f"grids of {study.scale.waves.resolution}² at 0.5 mm. In brackets are the first two as "
        "**published**, which are for OpenBreastUS at 480². A model in the **scattering form** is "
        "told that the problem is scattering, though not the equation: it sees the contrast, and "
        "its product with the field in water, and learns the scattered field.",
        "table2.png",
        errors,
        _published,
        unlearned,
        {"published": TABLE_2},
        verdicts(matching(table.results, way="tuned"), columns),
    )


def verdicts(results: Sequence[Result], columns: Sequence[str]) -> list[Verdict]:
    """The claim that the paper's model has a lower error than each baseline at every frequency."""
    rows = {result["row"] for result in results}
    return [
        judge(
            f"the AdaConv V-cycle beats `{baseline}`",
            {
                column: between_runs(
                    *(matching(results, row=row, column=column) for row in (WAVE_MODEL, baseline))
                )
                for column in columns
            },
        )
        for baseline in TABLE_2
        if baseline != WAVE_MODEL and {baseline, WAVE_MODEL} <= rows
    ]


def figure(study: Study) -> Report | None:
    """Figure 4. In a folder that holds Table 2, it uses the model that was trained for that."""
    row, column = study.rows([WAVE_MODEL])[0], study.columns(FREQUENCIES)[-1]
    searched = protocol.searched_set(study, column)
    rates = find_rates(study, [row], lambda name: protocol.tuned(study, name, searched))
    planned = protocol.tuned(study, row, column).with_settings(learning_rate=rates[row].best)
    (result,) = study.complete([planned])
    if not study.group.is_main:
        return None
    if "failed" in result:
        raise ConvergenceError(result["failed"])
    predictor, panels, test = _trained(study, planned), [], study.pairs(column)[1]
    for number, (speed, water, truth) in zip(range(_SHOWN_SAMPLES), cases(test), strict=False):
        source = number % len(truth)
        panels.append((speed, truth[source], predictor(speed, water[[source]])[0]))
    spacing = None if column in study.files else Ultrasound.model_validate({}).spacing
    draw_fields(study.folder / "figure4.png", panels, spacing)
    error = result["test"]["relative_l2"]
    published = TABLE_2[WAVE_MODEL][list(FREQUENCIES).index(column)][0]
    return Report(
        "Figure 4: wave fields",
        [
            f"{protocol.label(result)}, at {column} on the first test phantoms, after "
            f"{budget_in_words([result])}. Its RRMSE is {per_cent(error)} %; the **published** "
            f"one, on OpenBreastUS at 480², is {per_cent(published)} %.",
            "![Speed, true field, prediction and error](figure4.png)",
        ],
        {"rrmse": error, "published": published, "runs": [result]},
    )


def _published(row: str, column: str) -> str | None:
    figures = TABLE_2.get(protocol.model_of(row))
    return per_cent(*figures[list(FREQUENCIES).index(column)]) if figures else None


def _trained(study: Study, planned: Run) -> Predictor:
    """The saved model of a finished run."""
    model = load_operator(planned.folder(study.folder), str(study.group.device))
    keys = [field.key for field in model.layout.inputs]
    return lambda *given: np.asarray(predict(model, dict(zip(keys, given, strict=True))))


def _unlearned(study: Study, column: str) -> Iterator[tuple[str, Predictor]]:
    """The rows that need no training, each with its label."""
    yield "the field in water", in_water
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
