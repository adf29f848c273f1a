import numpy as np
import pytest
from conftest import relative_error

from selfcompose.flows import datasets, equations


def cole_hopf(x, t, viscosity):
    """An exact solution of Burgers' equation, from a positive solution of the heat equation."""
    decayed = 0.9 * np.exp(-4 * np.pi**2 * viscosity * t)
    return (
        4
        * np.pi
        * viscosity
        * decayed
        * np.sin(2 * np.pi * x)
        / (1 + decayed * np.cos(2 * np.pi * x))
    )


def test_burgers_follows_the_cole_hopf_solution_to_fourth_order():
    x = np.arange(256) / 256

    def error(steps):
        start = cole_hopf(x, 0, 0.02)
        (found,) = equations.frames(equations.burgers(256, 0.02), start, 0.5 / steps, [steps])
        return relative_error(found, cole_hopf(x, 0.5, 0.02))

    assert error(160) < 1e-7
    assert np.log2(error(80) / error(160)) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("waves", [3, 7, 12])
def test_a_small_kuramoto_sivashinsky_wave_grows_at_its_rate_and_drifts_with_the_mean(waves):
    x, k = np.arange(64.0), 2 * np.pi * waves / 64
    equation = equations.kuramoto_sivashinsky(64, 64)
    (found,) = equations.frames(equation, 0.5 + 1e-8 * np.sin(k * x), 0.02, [100])
    assert (
        relative_error(found - 0.5, 1e-8 * np.exp(2 * (k**2 - k**4)) * np.sin(k * (x - 1))) < 1e-5
    )


def test_navier_stokes_holds_a_steady_flow_whose_forcing_is_worked_out_by_hand():
    x, y = 2 * np.pi * np.indices((32, 32)) / 32
    # The stream function is sin x + sin 2y, the velocity its (d/dy, -d/dx), and w its -Laplacian.
    a = 2 * np.pi
    w = a**2 * (np.sin(x) + 4 * np.sin(2 * y))
    advection = a**4 * (2 * np.cos(2 * y) * np.cos(x) - 8 * np.cos(x) * np.cos(2 * y))
    forcing = advection + 0.1 * a**4 * (np.sin(x) + 16 * np.sin(2 * y))
    (found,) = equations.frames(equations.navier_stokes(forcing, 0.1), w, 1e-3, [50])
    assert relative_error(found, w) < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "limit"),
    [
        (datasets.Burgers(), 1e-5),
        (datasets.NavierStokes(refinement=1), 1e-3),
    ],
)
def test_halving_the_step_changes_a_set_little(recipe, limit):
    coarse, fine = (
        recipe.sample(np.random.default_rng(0), 0, halvings)["u"] for halvings in (0, 1)
    )
    assert coarse.shape == (recipe.frames, *[recipe.resolution] * recipe.dims)
    assert 0 < relative_error(coarse, fine) < limit


def test_halving_the_step_changes_ten_chaotic_frames_little():
    recipe = datasets.KuramotoSivashinsky(frames=2, refinement=1)
    start = recipe.sample(np.random.default_rng(0), 0)["u"][-1].astype(float)
    assert 1 < start.std() < 1.6
    equation, steps = equations.kuramoto_sivashinsky(128, 64), 11
    coarse, fine = (
        equations.frames(equation, start, 0.5 / n, [10 * n]) for n in (steps, 2 * steps)
    )
    assert relative_error(coarse, fine) < 1e-5
