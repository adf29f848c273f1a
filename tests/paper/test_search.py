from math import log
from types import SimpleNamespace

import pytest

from selfcompose.paper.pairs import Pairs
from selfcompose.paper.runs import Run
from selfcompose.paper.search import find_rates


@pytest.mark.parametrize(
    ("ideal", "diverges_from", "words", "tried"),
    [
        (0.004, 1, "0.004", [0.0013, 0.004, 0.012]),
        (0.03, 1, "0.036", [0.0013, 0.004, 0.012, 0.036, 0.11]),
        (0.03, 0.01, "0.004", [0.0013, 0.004, 0.012]),
        (0.004, 0.001, "0.00044", [0.00015, 0.00044, 0.0013, 0.004, 0.012]),
        (10, 100, "0.11, the last tried", [0.0013, 0.004, 0.012, 0.036, 0.11]),
    ],
)
def test_a_search_goes_on_while_the_best_rate_is_at_an_end(ideal, diverges_from, words, tried):
    def complete(trials, share):
        assert all(trial.test is None and trial.settings["minutes"] == 1 for trial in trials)
        return [
            {"failed": ""} if rate >= diverges_from else {"validation_l2": abs(log(rate / ideal))}
            for rate in (trial.settings["learning_rate"] for trial in trials)
        ]

    pairs, settings = Pairs(path="set.h5"), {"model": "fno", "options": {}, "minutes": 6}
    run = Run(row="fno", column="set", way="tuned", training=pairs, test=pairs, settings=settings)
    study = SimpleNamespace(rates={}, scale=SimpleNamespace(search_steps=3), complete=complete)
    rate = find_rates(study, ["fno"], lambda row: run)["fno"]
    assert (str(rate), list(rate.tried)) == (words, tried)
