from itertools import islice

import numpy as np
import pytest

from selfcompose import ConvergenceError, InputError
from selfcompose.core import loop
from selfcompose.core.spelling import command_line_spelling, keyword


class GeometricSeries:
    """Sums f / (1 - r). After n steps the relative error is exactly r ** n."""

    def start(self, ratios, source):
        return 0 * ratios, source + 0 * ratios, 0

    def step(self, ratios, state):
        total, term, depth = state
        return total + term, ratios * term, depth + 1

    def read(self, ratios, state):
        return state[0]

    def error(self, ratios, state):
        return ratios ** state[2]


SERIES, RATIOS = GeometricSeries(), np.array([0.1, 0.5])


def test_states_come_in_order_and_at_the_depths_asked():
    totals = [SERIES.read(RATIOS, state)[1] for state in islice(loop.states(SERIES, RATIOS, 1), 3)]
    assert totals == [1, 1.5, 1.75]
    assert [state[2] for state in loop.states_at(SERIES, RATIOS, 1, [2, 5])] == [2, 5]
    with pytest.raises(InputError, match="at least 1"):
        loop.state_at(SERIES, RATIOS, 1, 0)


def test_converging_waits_for_the_slowest_sample_or_fails():
    state, depth = loop.converge(SERIES, RATIOS, 3, tolerance=1e-3, max_depth=10)
    assert depth == 10
    np.testing.assert_allclose(SERIES.read(RATIOS, state), 3 / (1 - RATIOS), rtol=1e-3)
    for ratios in (RATIOS, np.array([0, np.nan])):
        with pytest.raises(ConvergenceError, match="did not reach"):
            loop.converge(SERIES, ratios, 3, tolerance=1e-3, max_depth=9)


def test_an_option_is_spelt_as_the_user_would_type_it():
    def spellings():
        return [keyword("sample_axis", "last"), keyword("overwrite", True), keyword("inputs")]

    with command_line_spelling():
        assert spellings() == ["--sample-axis last", "--overwrite", "--input"]
    assert spellings() == ["sample_axis='last'", "overwrite=True", "`inputs`"]
