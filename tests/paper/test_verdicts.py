import pytest

from selfcompose.paper import figure2, table1, table2
from selfcompose.paper.published import TABLE_2, TWINS


def seeds(row, errors, column="set"):
    """Results whose errors are in per cent of the trivial one. None stands for a diverged run."""
    run = {"row": row, "column": column}
    return [
        run
        | ({"failed": "diverged"} if e is None else {"test": {"relative_l2": e}, "trivial": 100})
        for e in errors
    ]


def sharing(shared, unshared):
    def verdict(ours, theirs):
        # This claim allows 1.25 times the error.
        theirs = [e and e / 1.25 for e in theirs]
        (found,) = table1.verdicts(seeds(shared, ours) + seeds(unshared, theirs), ["set"])
        return found

    return verdict


def beating(baseline):
    def verdict(ours, theirs):
        (found,) = table2.verdicts(seeds("adaconv-mg", ours) + seeds(baseline, theirs), ["set"])
        return found

    return verdict


def unrolling(way, number):
    def verdict(ours, theirs):
        errors = {"default": [9], "half": [9], "direct": theirs, way: ours}
        by_way = {name: seeds(name, found) for name, found in errors.items()}
        return figure2.verdicts("set", by_way, [{1: 2, 2: 1, 8: 1}], 2)[number]

    return verdict


@pytest.mark.parametrize(
    "verdict",
    [
        *(sharing(*pair) for pair in TWINS.items()),
        *(beating(row) for row in TABLE_2 if row != "adaconv-mg"),
        unrolling("default", 1),
        unrolling("half", 2),
    ],
)
def test_each_comparison_of_trainings_can_come_out_all_three_ways(verdict):
    cases = [
        ([1], [1.3], True, "Holds"),
        ([1.3], [1], False, "Fails"),
        ([1], [1.1], None, "Undecided"),  # Within the margin of one seed.
        ([1.1], [1], None, "Undecided"),
        ([1, 1.01, 1.02], [1.1, 1.11, 1.12], True, "Holds"),  # Seeds settle the same gap.
        ([1.1, 1.11, 1.12], [1, 1.01, 1.02], False, "Fails"),
        ([1, 1, 3], [2, 2, 2], None, "Undecided"),  # Within the scatter.
        ([1], [80], None, "stayed on the first plateau"),
        ([80], [1], None, "first plateau"),
        ([1], [None], None, "diverged"),
        ([None], [None], None, "diverged"),
    ]
    for ours, theirs, holds, words in cases:
        found = verdict(ours, theirs)
        assert found.holds is holds, found
        assert words in str(found)


@pytest.mark.parametrize(
    ("second", "holds"), [(1, True), (2, None), (4, False)], ids=["wins", "ties", "loses"]
)
def test_a_claim_holds_only_if_it_does_on_every_set(second, holds):
    results = seeds("adaconv-mg", [1], "a") + seeds("adaconv-mg", [second], "b")
    results += seeds("fno", [2], "a") + seeds("fno", [2], "b")
    assert table2.verdicts(results, ["a", "b"])[0].holds is holds


@pytest.mark.parametrize(
    ("error", "by_seed", "falls", "stays"),
    [
        (1, [(2, 1, 1.05)], True, True),
        (1, [(2, 1, float("inf"))], True, False),
        (1, [(1, 1.05, 1.05)], False, True),
        (1, [(2, 1, 1), (1, 1.05, 1.2)], None, None),
        (80, [(90, 80, 80)], None, None),
    ],
)
def test_each_claim_on_depth_can_come_out_all_three_ways(error, by_seed, falls, stays):
    by_way = {way: seeds(way, [error] * len(by_seed)) for way in ("default", "half", "direct")}
    by_depth = [dict(zip((1, 2, 8), errors, strict=True)) for errors in by_seed]
    first, *_, last = figure2.verdicts("set", by_way, by_depth, 2)
    assert (first.holds, last.holds) == (falls, stays)
