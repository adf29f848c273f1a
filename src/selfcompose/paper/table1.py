"""Table 1: the errors of the paper's models, and of ours, on the three Darcy sets."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor

from selfcompose.catalogue import data_set_class
from selfcompose.core.metrics import banded_h1_norm, l2_norm, relative_errors
from selfcompose.darcy.datasets import DarcySet
from selfcompose.darcy.learned_stencil import LearnedDarcy
from selfcompose.darcy.solving import solve
from selfcompose.io.checkpoint import MODEL_FILE
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.data.inference import infer_layout
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.prediction import predict
from selfcompose.paper import protocol
from selfcompose.paper.published import DARCY_SETS, TABLE_1, TWINS
from selfcompose.paper.report import Report, matching, typical
from selfcompose.paper.runs import Result
from selfcompose.paper.study import Study
from selfcompose.paper.tables import Errors, train_table
from selfcompose.paper.verdicts import Verdict, between_runs, judge

_OURS = ("unet-self", "transformer-self", "darcy-mg")
"""Rows that the paper does not have."""
_LITTLE_COST = 1.25
"""The ratio of shared to unshared error up to which sharing weights is said to cost little. The
paper's own ratios lie between 1.09 and 1.23."""
_SCORES = ("relative_l2", "banded_h1")


def run(study: Study) -> Report | None:
    """Train each model on each set, and set its errors beside the published ones."""
    rows, columns = study.rows([*TABLE_1, *_OURS]), study.columns(DARCY_SETS)
    table = train_table(study, rows, columns, TABLE_1, repeated=[*TWINS, *TWINS.values()])
    if not study.group.is_main:
        return None
    table.draw(study.folder / "table1.png")
    sizes = ", ".join(f"{study.size(column).resolution}²" for column in columns)
    return table.report(
        "Table 1: Darcy flow",
        f"Test errors in %, as relative L2 / the paper's H1, on grids of {sizes}. In brackets are "
        "the **published** figures, which are for 500 epochs on the authors' own data at full "
        "size.",
        "table1.png",
        lambda planned, result: [typical([result], score) for score in _SCORES],
        _published,
        _without_learning(study, columns) if "darcy-mg" in rows else {},
        {"published": {row: entry._asdict() for row, entry in TABLE_1.items()}},
        verdicts(matching(table.results, way="tuned"), columns),
    )


def verdicts(results: Sequence[Result], columns: Sequence[str]) -> list[Verdict]:
    """The claim that sharing weights costs little, for each pair of twins that was trained."""
    rows = {result["row"] for result in results}
    return [
        judge(
            f"sharing the weights of `{unshared}` costs little accuracy",
            {
                column: between_runs(
                    *(matching(results, row=row, column=column) for row in (shared, unshared))
                )
                for column in columns
            },
            _LITTLE_COST,
        )
        for shared, unshared in TWINS.items()
        if {shared, unshared} <= rows
    ]


def _published(row: str, column: str) -> str | None:
    pair = TABLE_1[row].errors[DARCY_SETS.index(column)] if row in TABLE_1 else None
    return f"{pair[0]} / {pair[1]}" if pair else None


def _without_learning(study: Study, columns: Sequence[str]) -> Errors:
    """What a model that knows the equation must beat: itself untrained, and a plain solve."""
    untrained, plain = [], []
    for column in columns:
        run, recipe = protocol.tuned(study, "darcy-mg", column), data_set_class(column)
        assert issubclass(recipe, DarcySet)
        reading = Reading(subsample=run.settings["subsample"])
        inputs, targets = choose_keys(study.pairs(column)[1].open(), reading)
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
