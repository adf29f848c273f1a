"""`solve` on cells, against exact solutions and a direct solve."""

import numpy as np
import pytest
import torch
from conftest import relative_error
from darcy.porous import Problem, errors, random_problem
from scipy.ndimage import gaussian_filter

import selfcompose
from selfcompose.darcy import stencil

DROP = {"x-": 1, "x+": 0}


def solve(k, source=None, **options):
    return selfcompose.solve(k, source, cells=True, **options).arrays


def log_normal(shape, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), 2, mode="wrap")
    return np.exp(field / field.std())


@pytest.mark.parametrize("decades", [1, 6, 12])
@pytest.mark.parametrize(
    ("cells", "spacing"),
    [((40, 33), (6, 3)), ((33, 1), (1e-6, 1e-4)), ((19, 12, 9), (20, 10, 0.2)), ((7, 1, 2), 1)],
)
@pytest.mark.parametrize("periodic", [False, True])
def test_layers_give_their_harmonic_and_arithmetic_means(decades, cells, spacing, periodic):
    dims = len(cells)
    for axis, count in enumerate(cells):
        layers = 1e-15 * 10 ** (decades * np.random.default_rng(axis).random(count))
        k = np.ones(cells) * layers.reshape(-1, *[1] * (dims - 1 - axis))
        means = np.full(dims, layers.mean())
        means[axis] = 1 / (1 / layers).mean()
        boundary = dict.fromkeys("xyz"[:dims], "periodic") if periodic else None
        found = solve(k, spacing=spacing, boundary=boundary, effective=True)["effective"]
        np.testing.assert_allclose(found, means, rtol=1e-8)


def test_a_permeability_for_each_axis():
    k = np.ones((3, 5, 6, 7)) * np.reshape([2.0, 30.0, 0.0], (3, 1, 1, 1))
    np.testing.assert_allclose(solve(k, effective=True)["effective"], [2, 30, 0], rtol=1e-8)


def test_a_medium_and_its_inverse_are_dual_in_2d():
    gaps = []
    for refinement in (1, 2, 4):
        k = np.kron(log_normal((12, 12)), np.ones((refinement, refinement)))
        k_x, k_y = (solve(a, effective=True)["effective"][n] for n, a in enumerate((k, 1 / k)))
        gaps.append(abs(k_x * k_y - 1))
    assert gaps[0] > 2.5 * gaps[1] > 2.5**2 * gaps[2]
    assert gaps[2] < 5e-3


def test_a_checkerboard_tends_to_the_geometric_mean():
    boards = (np.kron([[1.0, 4.0], [4.0, 1.0]], np.ones((side, side))) for side in (16, 32, 64))
    found = [solve(k, boundary=["x=periodic", "y=periodic"], effective=True) for k in boards]
    gaps = [2 - each["effective"] for each in found]
    # At the corners the pressure goes like r to this power, and the error like h to twice that.
    power = 4 / np.pi * np.arctan(np.sqrt(1 / 4))
    np.testing.assert_allclose(-np.diff(np.log2(gaps), axis=0), 2 * power, rtol=0.02)


def test_the_pressure_and_flux_are_of_second_order():
    misses = []
    for count in (16, 32, 64):
        x, y = np.meshgrid(*[(np.arange(count) + 0.5) / count] * 2, indexing="ij")
        u = np.sin(np.pi * x) * np.cos(np.pi * y)
        f = np.exp(x) * np.pi * (2 * np.pi * u - np.cos(np.pi * x) * np.cos(np.pi * y))
        found = solve(np.exp(x), f, spacing=1 / count, boundary="x=0", tolerance=1e-9)
        faces = np.linspace(0, 1, count + 1)
        flux = np.pi * np.exp(x[:, :1]) * np.sin(np.pi * x[:, :1]) * np.sin(np.pi * faces)
        misses.append([relative_error(found["sol"], u), relative_error(found["flux_y"], flux)])
    np.testing.assert_allclose(-np.diff(np.log2(misses), axis=0), 2, atol=0.1)


@pytest.mark.parametrize(("inlet", "outlet", "sign"), [("y-", "y+", 1), ("y+", "y-", -1)])
def test_a_flux_flows_inward_from_either_side(inlet, outlet, sign):
    boundary = {inlet: "flux:2", outlet: 7}
    found = solve(np.full((3, 4), 5.0), spacing="6m,300cm", boundary=boundary, tolerance=1e-10)
    np.testing.assert_allclose(found["flux_y"], np.full((3, 5), 2 * sign))
    np.testing.assert_allclose(found["flux_x"], np.zeros((4, 4)), atol=1e-9)
    np.testing.assert_allclose(found["sol"][1, ::-sign], 7 + 2 / 5 * 3 * (np.arange(4) + 0.5))


def test_a_small_drop_beside_a_high_pressure_keeps_its_digits():
    k = 1e-15 * log_normal((30, 20))
    high = solve(k, boundary={"x-": 1e7 + 2**-10, "x+": 1e7})
    unit = solve(1e15 * k, boundary=DROP)
    assert relative_error(high["flux_x"] * 1e15 * 2**10, unit["flux_x"]) < 1e-6
    assert relative_error((high["sol"] - 1e7) * 2**10, unit["sol"]) < 3e-6


def test_fluxes_balance_where_pressures_no_longer_differ():
    k = np.where(log_normal((40, 40)) > 1.2, 1e12, 1.0)
    k[20] = 1
    found = solve(k, boundary=DROP)
    through = found["flux_x"].sum(axis=1)
    np.testing.assert_allclose(through, through[20], rtol=1e-5)
    outflow = np.diff(found["flux_x"], axis=0) + np.diff(found["flux_y"], axis=1)
    assert abs(outflow).max() < 1e-6 * abs(found["flux_x"]).max()


def test_a_pore_image_with_a_tube_a_dead_end_and_a_closed_pore():
    pores = np.zeros((8, 9, 5), bool)
    pores[:, 1:3, 1], pores[:3, 5, 2], pores[5:7, 7, 3] = True, True, True
    found = solve(pores, effective=True)
    np.testing.assert_allclose(found["effective"], [2 / 45, 0, 0], rtol=1e-8)
    assert (found["sol"][0, :3, 5, 2] == 1).all()
    has_none = ~pores
    has_none[5:7, 7, 3] = True
    assert (np.isnan(found["sol"][0]) == has_none).all()
    assert not found["flux_x"][0, :, 3:].any()


def test_a_periodic_medium_can_be_shifted():
    k, boundary = log_normal((18, 15)), {"x": "periodic:3", "y": "periodic"}
    found, shifted = (solve(np.roll(k, n, (0, 1)), boundary=boundary) for n in (0, 5))
    assert (found["flux_x"][0] == found["flux_x"][-1]).all()
    assert relative_error(shifted["flux_x"][1:], np.roll(found["flux_x"][1:], 5, (0, 1))) < 1e-5
    k_x = solve(k, boundary=["x=periodic", "y=periodic"], effective=True)["effective"][0]
    assert found["flux_x"][0].mean() == pytest.approx(k_x * 3 / 18, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "seeds",
    [range(18), range(18, 36), [100024, 100346, 100516]],
    ids=["first", "second", "smooth media with a region of small pressures"],
)
def test_random_problems_agree_with_a_direct_solve(seeds):
    for seed in seeds:
        problem = random_problem(seed)
        assert np.max(errors(problem, problem.solve())) < problem.tolerance, seed


@pytest.mark.slow
@pytest.mark.parametrize("wall", [1e-5, 1e-12])
def test_each_source_of_a_sealed_medium_is_right_though_the_first_lies_in_a_pocket(wall):
    k, pocket = np.ones((2, 24, 24)), np.zeros((24, 24), bool)
    k[:, 4:12, 4:12], pocket[6:10, 6:10] = wall, True
    k[:, pocket] = 1
    sources = np.zeros((2, 24, 24))
    sources[0, 7, 7], sources[0, 20, 20] = 1, -1
    sources[1, 14:] = (noise := log_normal((10, 24))) - noise.mean()
    solved = selfcompose.solve(k, sources, cells=True, dims=2)
    stacked = solved.arrays
    for row, source in enumerate(sources):
        solved.arrays = {key: values[row] for key, values in stacked.items()}
        assert max(errors(Problem(k, np.ones(2), {}, source, regions=(pocket,)), solved)) < 1e-6


@pytest.mark.parametrize("boundary", [DROP, None])
def test_many_sources_share_one_set_up(boundary, monkeypatch):
    k, wells = log_normal((20, 14)), np.zeros((3, 20, 14))
    wells[[0, 1], [2, 9], 3], wells[:2, 15, 10] = 1, -1
    alone = [solve(k, source, boundary=boundary) for source in wells]
    set_ups, set_up = [], stencil.Multigrid
    monkeypatch.setattr(stencil, "Multigrid", lambda *given: set_ups.append(1) or set_up(*given))
    together = solve(k, wells, boundary=boundary)
    assert set_ups == [1]
    for key in ("sol", "flux_y"):
        assert relative_error(together[key], [each[key] for each in alone]) < 1e-5


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 4), {"boundary": {"x-": 3, "y+": "flux:5e-16"}, "spacing": (2, 0.5)}),
        ((2, 5, 4), {"boundary": {"x": "periodic:1", "y-": 0}, "spacing": (1, 3)}),
        ((3, 4, 1), {"boundary": {"z": "periodic:2", "x": "periodic"}, "spacing": (1, 2, 3)}),
        ((5, 4), {}),
    ],
)
@pytest.mark.parametrize("has_hole", [False, True])
def test_gradients_match_finite_differences(shape, options, has_hole):
    torch.manual_seed(0)
    grid = shape[-len(options.get("spacing", shape)) :]
    log_k, f = (torch.randn(size, dtype=float, requires_grad=True) for size in (shape, (2, *grid)))
    active = torch.ones(grid, dtype=float)
    active[2, 1] = not has_hole

    def results(log_k, f):
        mean = (f * active).flatten(1).sum(1).view(-1, *[1] * len(grid)) / active.sum()
        k, source = 1e-15 * log_k.exp() * active, 1e-15 * (f - mean) * active
        solved = selfcompose.solve(k, source, cells=True, tolerance=1e-11, **options)
        return solved.solution.nan_to_num(), 1e15 * solved.flux_x, 1e15 * solved.flux_y

    assert torch.autograd.gradcheck(results, (log_k, f), eps=1e-4, atol=1e-6, fast_mode=True)


@pytest.mark.parametrize("boundary", [None, "x=periodic"])
def test_the_effective_permeability_is_differentiable(boundary):
    k = torch.tensor(log_normal((3, 4, 5, 3)), requires_grad=True)

    def results(k):
        options = {"spacing": (3, 2, 1), "boundary": boundary, "tolerance": 1e-11}
        solved = selfcompose.solve(k, cells=True, effective=True, **options)
        return solved.effective, solved.flux_z + solved.effective[0]

    assert torch.autograd.gradcheck(results, (k,), eps=1e-5, atol=1e-7, fast_mode=True)
