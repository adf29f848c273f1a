"""Regions that barriers cut off, against an elimination that is exact at any contrast."""

import numpy as np
import pytest
import torch
from conftest import relative_error
from darcy.direct import solve_directly, solve_without_cancellation
from darcy.pockets import random_case, worst_error

import selfcompose
from selfcompose.darcy import refinement

INSIDE = np.s_[9:14, 20:27]


def walled(wall):
    """A pocket within walls three nodes thick, and a source everywhere but there."""
    a, f = np.ones((30, 41)), np.ones((30, 41))
    a[6:17, 17:30], f[6:17, 17:30] = wall, 0
    a[INSIDE] = 1
    return a, f


@pytest.mark.parametrize("shape", [(9, 14), (6, 7, 5)])
@pytest.mark.parametrize("harmonic", [False, True])
def test_the_two_direct_solvers_agree_at_low_contrast(shape, harmonic):
    rng = np.random.default_rng(0)
    a, f = np.exp(rng.standard_normal(shape)), rng.standard_normal(shape)
    exact = solve_without_cancellation(a, f, harmonic)
    assert relative_error(exact, solve_directly(a, f, harmonic)) < 1e-13


@pytest.mark.parametrize("wall", [1e-3, 1e-9, 1e-14, 1e-22])
@pytest.mark.parametrize("source_inside", [0, 1])
def test_both_sides_of_a_wall_meet_the_tolerance(wall, source_inside):
    a, f = walled(wall)
    f[INSIDE] = source_inside
    found, truth = selfcompose.solve(a, f).solution, solve_without_cancellation(a, f)
    for region in (INSIDE, np.s_[18:, :]):
        assert relative_error(found[region], truth[region]) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("decades", [(1.2, 4), (4, 10), (10, 16)])
def test_random_pockets_meet_the_tolerance(decades):
    for seed in range(5000, 5020):
        case = random_case(seed, decades, sides=(75, 13))
        assert worst_error(case)[0] < case.tolerance, seed


@pytest.mark.slow
def test_beyond_double_precision_a_solve_is_right_or_blames_the_contrast(monkeypatch):
    monkeypatch.setattr(refinement, "MAX_DEPTH", 100)
    messages = []
    for seed in range(6000, 6016):
        case = random_case(seed, (16, 45), sides=(40, 11))
        try:
            assert worst_error(case)[0] < case.tolerance, seed
        except selfcompose.ConvergenceError as error:
            messages.append(str(error))
    assert 0 < len(messages) < 8
    assert all("contrast" in message for message in messages)


def test_a_pocket_whose_true_value_is_zero_does_not_keep_the_solve_from_ending():
    a, f = np.ones((31, 31)), np.zeros((31, 31))
    a[10:21, 10:21], f[5, 15], f[25, 15] = 1e-12, 1, -1
    a[13:18, 13:18] = 1
    assert relative_error(selfcompose.solve(a, f), solve_without_cancellation(a, f)) < 1e-6


def test_the_gradient_of_a_pockets_value_is_its_greens_function():
    a, f = walled(1e-9)
    source, point = torch.tensor(f, requires_grad=True), np.zeros_like(f)
    selfcompose.solve(a, source).solution[11, 23].backward()
    point[11, 23] = 1
    truth = solve_without_cancellation(a, point)
    assert relative_error(source.grad[18:], truth[18:]) < 1e-6


def test_a_contrast_beyond_double_precision_is_refused():
    with pytest.raises(selfcompose.InputError, match="contrast"):
        selfcompose.solve(*walled(1e-200))
