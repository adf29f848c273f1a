"""Figure 2: Train-and-Unroll against direct training, and the error against depth."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from math import inf
from statistics import median
from typing import Any

from selfcompose.catalogue import DEFAULT_MODEL, model_class
from selfcompose.core.errors import ConvergenceError, InputError
from selfcompose.operators.checkpoint import load_operator
from selfcompose.operators.evaluation import evaluate
from selfcompose.operators.registry import build
from selfcompose.paper import protocol
from selfcompose.paper.pairs import Pairs
from selfcompose.paper.pictures import draw_unrolling
from selfcompose.paper.published import FREQUENCIES, TWINS, WAVE_MODEL
from selfcompose.paper.report import Report, budget_in_words, matching, per_cent, table, typical
from selfcompose.paper.runs import Result, Run, scores
from selfcompose.paper.search import Rate, find_rates
from selfcompose.paper.study import Study
from selfcompose.paper.verdicts import Verdict, between_runs, judge, within_runs
from selfcompose.training.launch import BUDGETED_DEPTHS
from selfcompose.training.settings import MAX_DEPTH

_WAYS = {
    "direct": "directly at the last depth",
    "paper": "the last three depths, as in the paper",
    "default": "Train-and-Unroll, the default",
    "half": "the same in half the budget",
}
_PAPERS_DEPTH = 5
"""The paper shows the error falling up to this depth."""
_BEYOND, _TOLERATED_RISE = 4, 1.1
"""Our claim: at so many times the trained depth, the error is within this factor of the best."""

type ByDepth = dict[int, float]


@dataclass(frozen=True)
class _Plan:
    """The trainings on one set."""

    column: str
    depth: int
    """That of the last stage."""
    rates: Mapping[str, Rate]
    runs: Mapping[str, Sequence[Run]]
    """Each way's seeds."""


def run(study: Study) -> Report | None:
    """On each set, train one model in each way with every seed, and compare the errors."""
    # A model that the user names need not suit waves.
    columns = study.columns(["darcy-rough"] if study.only else ["darcy-rough", "500kHz"])
    plans = [_plan(study, column) for column in columns]
    runs = [run for plan in plans for seeds in plan.runs.values() for run in seeds]
    results = study.complete(runs)
    if not study.group.is_main:
        return None
    paragraphs = [
        "The paper **publishes** curves without figures; its journal version reports a gain of "
        "1.34 in time. Direct training has gradients through every composition, and a loss on the "
        "last alone. Past the trained depth, each sample stops once it has settled. With several "
        "seeds, the median is shown."
    ]
    figures: dict[str, dict[str, Any]] = {}
    drawn, judged = {}, []
    for plan in plans:
        by_way = {
            way: matching(results, column=plan.column, row=seeds[0].row, way=seeds[0].way)
            for way, seeds in plan.runs.items()
        }
        if failed := next((result for result in by_way["default"] if "failed" in result), None):
            raise ConvergenceError(failed["failed"])
        training, test = _by_depth(study, plan)
        name, side = protocol.label(by_way["default"][0]), study.size(plan.column).resolution
        paragraphs += [
            f"{name}, on {plan.column} at {side}², to depth {plan.depth}, in a budget of "
            f"{budget_in_words([result for seeds in by_way.values() for result in seeds])}:",
            table(
                ["Training", "Rate", "Seconds", "Test error, %", "Of each seed"],
                [_line(way, plan.rates, seeds) for way, seeds in by_way.items()],
            ),
        ]
        figures[plan.column] = {
            "errors": {way: typical(seeds) for way, seeds in by_way.items()},
            "by_depth": {"training": _medians(training), "test": _medians(test)},
            "rates": {row: asdict(rate) for row, rate in plan.rates.items()},
        }
        title = f"{plan.runs['default'][0].settings['model']} on {plan.column}"
        drawn[title] = {_WAYS[way]: seeds[0] for way, seeds in by_way.items()}
        judged += verdicts(plan.column, by_way, test, plan.depth)
    draw_unrolling(study.folder / "figure2.png", drawn, [f["by_depth"] for f in figures.values()])
    return Report(
        "Figure 2: Train-and-Unroll",
        [*paragraphs, "![The error against time, and against depth](figure2.png)"],
        figures[columns[0]] | {"by_set": figures, "runs": results},
        judged,
    )


def verdicts(
    column: str, by_way: Mapping[str, Sequence[Result]], by_depth: Sequence[ByDepth], depth: int
) -> list[Verdict]:
    """`by_depth` has the test errors of each seed of the default way, which trains to `depth`."""
    default = by_way["default"]
    falls = {
        f"depth {d} over {d - 1}": within_runs(default, [e[d] / e[d - 1] for e in by_depth])
        for d in range(2, min(depth, _PAPERS_DEPTH) + 1)
    }
    far = _BEYOND * depth
    rise = within_runs(default, [errors[far] / min(errors.values()) for errors in by_depth])
    return [
        judge(f"the error falls with depth on {column}", falls),
        *(
            judge(
                f"Train-and-Unroll matches direct training {budget}",
                {column: between_runs(by_way[way], by_way["direct"])},
            )
            for way, budget in (("default", "in the same budget"), ("half", "in half the budget"))
        ),
        judge(
            f"at {_BEYOND} times the trained depth, the error on {column} stays near its best",
            {f"depth {far}": rise},
            _TOLERATED_RISE,
        ),
    ]


def _plan(study: Study, column: str) -> _Plan:
    """The default way is the table's own training, so a folder that holds the table has it."""
    row = study.rows([WAVE_MODEL if column in FREQUENCIES else DEFAULT_MODEL])[0]
    kind = model_class(protocol.model_of(row))
    small = build(kind.name, (16, 16), sources=int(kind.separate_source), options=kind.tiny)
    if small.fixed_depth:
        raise InputError(f"{row} shares no weights, so it cannot be unrolled")
    usual = protocol.tuned(study, row, column).defaults(study.size(column).resolution)
    depth = max(usual.depths or BUDGETED_DEPTHS)
    # Table 1 trains the twins at one depth, so here they are another row.
    unrolled, direct = row + protocol.UNROLLED * (row in TWINS), row + protocol.DIRECT

    def planned(name: str, on: str) -> Run:
        run = protocol.tuned(study, name, on)
        if name == unrolled:
            return run
        return run.with_settings(depths=[depth], every_depth=False, gradient_depth=MAX_DEPTH)

    searched = protocol.searched_set(study, column)
    rates = find_rates(study, [unrolled, direct], partial(planned, on=searched))
    plain, default = (
        planned(name, column).with_settings(learning_rate=rates[name].best)
        for name in (direct, unrolled)
    )
    ways = {"direct": plain}
    if study.recipe:
        stages = list(range(1, depth + 1))[-3:]
        ways["paper"] = plain.with_settings(depths=stages).model_copy(update={"way": "paper"})
    ways |= {"default": default, "half": default.shortened("half", 0.5)}
    seeds = range(study.scale.seeds)
    runs = {way: [run.with_settings(seed=seed) for seed in seeds] for way, run in ways.items()}
    return _Plan(column, depth, rates, runs)


def _by_depth(study: Study, plan: _Plan) -> tuple[list[ByDepth], list[ByDepth]]:
    """For each seed of the default way, its errors on training samples and on the test set."""
    training, test = study.pairs(plan.column)
    seen = training.model_copy(update={"stop": study.size(plan.column).test})
    # Each depth costs a pass of its own, so only some of the deepest are scored.
    far = {*range(1, plan.depth + 3), *(n * plan.depth // 2 for n in range(3, 2 * _BEYOND + 1))}

    def errors(run: Run, pairs: Pairs, depths: Iterable[int]) -> ByDepth:
        model = load_operator(run.folder(study.folder), str(study.group.device))
        found = dict.fromkeys(sorted(depths), inf)
        for depth in found:
            # Far beyond its trained depth a model may overflow, which is a finding.
            with suppress(ConvergenceError):
                found[depth] = evaluate(model, pairs.open(), depth=depth).relative_l2
        return found

    runs, trained = plan.runs["default"], range(1, plan.depth + 1)
    return [errors(run, seen, trained) for run in runs], [errors(run, test, far) for run in runs]


def _medians(by_seed: Sequence[ByDepth]) -> ByDepth:
    return {depth: median(errors[depth] for errors in by_seed) for depth in by_seed[0]}


def _line(way: str, rates: Mapping[str, Rate], seeds: Sequence[Result]) -> list[str]:
    spent = [result["seconds"] for result in seeds if "failed" not in result]
    errors = [per_cent(typical(seeds)), per_cent(*scores(seeds))]
    return [
        _WAYS[way],
        str(rates[seeds[0]["row"]]),
        f"{median(spent):.0f}" if spent else "",
        *errors,
    ]
