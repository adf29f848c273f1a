"""One solve on several cores gives the result of one core."""

import numpy as np
import pytest
from conftest import relative_error
from scipy.ndimage import gaussian_filter

import selfcompose
from selfcompose.core import threads
from selfcompose.darcy import tasks


@pytest.mark.slow
@pytest.mark.parametrize("solid", [0.2, 0], ids=["geometric", "algebraic"])
@pytest.mark.parametrize("shape", [(260, 250), (40, 41, 39)])
def test_three_threads_take_the_same_steps_as_one(solid, shape, monkeypatch):
    field = gaussian_filter(np.random.default_rng(0).standard_normal(shape), 3)
    k = np.where(field > -0.6 * field.std(), np.exp(3 * field / field.std()), solid)

    def solve():
        return selfcompose.solve(k, cells=True, boundary={"x-": 1, "x+": 0}, tolerance=1e-3)

    alone = solve()
    monkeypatch.setattr(tasks, "_LEAST_SHARE", 1000)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    assert threads.core_count() == 3
    shared = solve()
    assert shared.depth == alone.depth
    assert relative_error(shared.arrays["flux_x"], alone.arrays["flux_x"]) < 1e-6


def test_sources_side_by_side_in_one_medium(monkeypatch):
    rng = np.random.default_rng(0)
    k, sources = np.exp(rng.standard_normal((30, 20))), rng.standard_normal((7, 30, 20))
    sources -= sources.mean(axis=(1, 2), keepdims=True)
    alone = selfcompose.solve(k, sources, cells=True)
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    assert relative_error(selfcompose.solve(k, sources, cells=True), alone) < 1e-5
