"""Table 1: the errors of the paper's models, and of ours, on the three Darcy sets."""

from collections.abc import Sequence
from math import inf
from statistics import geometric_mean

import torch
from torch import Tensor

from selfcompose.catalogue import data_set_class, model_class
from selfcompose.core.metrics import banded_h1_norm, l2_norm, relative_errors
from selfcompose.darcy.datasets import DarcySet
from selfcompose.darcy.learned_stencil import LearnedDarcy
from selfcompose.darcy.solving import solve
from selfcompose.io.checkpoint import MODEL_FILE
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading, infer_layout
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.prediction import predict
from selfcompose.paper.pictures import draw_bars
from selfcompose.paper.published import DARCY_SETS, TABLE_1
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

_OURS = ("unet-self", "transformer-self", "darcy-mg")
"""Rows that the paper does not have."""
_TWINS = {"mgno-self": "mgno", "fno-self": "fno"}
"""Each self-composing model, and the same network with weights of its own in every layer."""
_PAPER_FORMS = {"mgno-self": {"feed_input": False}}
"""The options that give the paper's form of a model, where our default differs from it."""
_REPEATED = "darcy-rough"
"""The set on which twins, whose errors are close, are trained with every seed."""
_SHARED_DEPTH = 4
"""Of the self-composing twins. It is the number of layers of the others."""
_LITTLE_COST = 1.25
"""The ratio of shared to unshared error up to which sharing weights is said to cost little. The
paper's own ratios lie between 1.09 and 1.23."""
_SCORES = ("relative_l2", "banded_h1")


def run(study: Study) -> Report | None:
    """Train each model on each set, and set its errors beside the published ones."""
    rows = study.rows([*TABLE_1, *_OURS])
    twins = {*_TWINS, *_TWINS.values()}
    results = study.complete(
        [
            _plan(study, row, column, seed)
            for seed in range(study.scale.seeds)
            for row in rows
            for column in DARCY_SETS
            if seed == 0 or (row in twins and column == _REPEATED)
        ]
    )
    if not study.group.is_main:
        return None
    errors = {
        row: [[typical(results, row, column, score) for score in _SCORES] for column in DARCY_SETS]
        for row in rows
    }
    bars = {}
    for row in rows:
        label = f"{row}, knows the equation" if model_class(row).knows_equation else row
        bars[label] = [relative_l2 for relative_l2, _ in errors[row]]
    draw_bars(study.folder / "table1.png", DARCY_SETS, bars)
    lines = [_line(row, errors[row], results) for row in rows]
    unlearned = {}
    if "darcy-mg" in rows:
        unlearned = _without_learning(study)
        for name, by_set in unlearned.items():
            lines.append([name, "0", "0", *(per_cent(*scores) for scores in by_set)])
    sizes = ", ".join(f"{study.size(column).resolution}²" for column in DARCY_SETS)
    return Report(
        "Table 1: Darcy flow",
        [
            f"Test errors in %, as relative L2 / the paper's H1, on grids of {sizes}, after "
            f"{budget_in_words(study.budget(DARCY_SETS[0]), results)}. With several seeds, the "
            "median. In brackets are the **published** figures, which are for 500 epochs on the "
            "authors' own data at full size.",
            table(["Model", "Parameters, M", "Epochs", *DARCY_SETS], lines),
            "![Relative L2 errors](table1.png)",
        ],
        {
            "errors": errors | unlearned,
            "published": {row: entry._asdict() for row, entry in TABLE_1.items()},
            "runs": results,
        },
        [_sharing(results, *pair) for pair in _TWINS.items() if set(pair) <= set(rows)],
    )


def _plan(study: Study, row: str, column: str, seed: int) -> Run:
    settings = dict(study.scale.recipe) if row in TABLE_1 else {}
    if row in _TWINS:
        settings |= {"depths": [_SHARED_DEPTH], "options": _PAPER_FORMS.get(row, {})}
    return study.plan(row, column, row, seed=seed, **settings)


def _line(row: str, errors: list[list[float]], results: Sequence[Result]) -> list[str]:
    """The cells of a model's row, with the published figures in brackets."""
    trained = [r for r in results if r["row"] == row and "failed" not in r]
    millions = f"{trained[0]['parameters'] / 1e6:.2f}" if trained else ""
    epochs = f"{trained[0]['epochs']:.1f}" if trained else ""
    cells = [per_cent(*pair) for pair in errors]
    if row not in TABLE_1:
        label = "**knows the equation**" if model_class(row).knows_equation else "our recipe"
        return [f"`{row}`, {label}", millions, epochs, *cells]
    published = TABLE_1[row]
    cells = [
        f"{cell} ({pair[0]} / {pair[1]})" if pair else cell
        for cell, pair in zip(cells, published.errors, strict=True)
    ]
    return [f"`{row}`", f"{millions} ({published.millions})", epochs, *cells]


def _sharing(results: Sequence[Result], shared: str, unshared: str) -> Verdict:
    """The claim that sharing weights costs little, beside the scatter between seeds."""
    ratios = [typical(results, shared, c) / typical(results, unshared, c) for c in DARCY_SETS]
    repeats = [over_seeds(results, row, _REPEATED, "relative_l2") for row in (shared, unshared)]
    spread = max(max(errors) / min(errors) for errors in repeats)
    return Verdict(
        f"sharing the weights of `{unshared}` costs little accuracy",
        geometric_mean(ratios) <= _LITTLE_COST,
        f"`{shared}` has {', '.join(f'{ratio:.2f}' for ratio in ratios)} times its error, where "
        f"little is at most {_LITTLE_COST} on average; seeds differ by up to {spread:.2f} times",
    )


def _without_learning(study: Study) -> dict[str, list[list[float]]]:
    """What a model that knows the equation must beat: itself untrained, and a plain solve."""
    untrained, plain = [], []
    for column in DARCY_SETS:
        run, recipe = study.plan("darcy-mg", column, "darcy-mg"), data_set_class(column)
        assert issubclass(recipe, DarcySet)
        reading = Reading(subsample=run.settings["subsample"])
        inputs, targets = choose_keys(run.test.open(), reading)
        samples = Samples.of([*inputs, *targets], infer_layout(inputs, targets, reading))
        a, u = (
            array.read().reshape(len(array), 1, *samples.layout.grid) for array in samples.arrays
        )
        truth = torch.tensor(u).double()
        plain.append(_errors(solve(a, recipe.side**2, dims=2).solution, truth))
        # The untrained model keeps the scale and walls of the trained one, unless that run failed.
        untrained.append([inf, inf])
        if (run.folder(study.folder) / MODEL_FILE).exists():
            model = load_operator(run.folder(study.folder), "cpu")
            network = model.network(model.depth)
            assert isinstance(network, LearnedDarcy)
            network.forget()
            untrained[-1] = _errors(torch.tensor(predict(model, a)), truth)
    return {"`darcy-mg`, untrained": untrained, "`solve`, classical": plain}


def _errors(prediction: Tensor, truth: Tensor) -> list[float]:
    """The mean over the samples of each of `_SCORES`."""
    fields, norms = prediction.view_as(truth), (l2_norm, banded_h1_norm)
    return [relative_errors(fields, truth, norm).mean().item() for norm in norms]
