"""`solve` against a sparse factorisation of the same stencil."""

import h5py
import numpy as np
import pytest
import torch
from conftest import cli_json, refusal, relative_error
from darcy.direct import solve_directly
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import selfcompose
from selfcompose.darcy import jobs, refinement, stencil


def noise(shape, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), max(shape) / 32)
    return field / field.std()


@pytest.mark.parametrize(("dims", "sizes"), [(2, (17, 33, 65)), (3, (9, 17))])
@pytest.mark.parametrize("mean", ["arithmetic", "harmonic"])
def test_the_stencil_is_of_second_order(dims, sizes, mean):
    errors = []
    for size in sizes:
        x, *others = np.meshgrid(*[np.linspace(0, 1, size)] * dims, indexing="ij")
        across = np.prod([np.sin(np.pi * y) for y in others], axis=0)
        u, a = np.sin(np.pi * x) * across, np.exp(x)
        f = a * (dims * np.pi**2 * u - np.pi * np.cos(np.pi * x) * across)
        errors.append(
            np.abs(selfcompose.solve(a, f, mean=mean, dims=dims).solution.numpy() - u).max()
        )
    np.testing.assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.1)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(3, 23), min_size=2, max_size=3),
    st.booleans(),
    st.integers(-25, 25),
    st.integers(0, 99),
)
def test_any_grid_scale_and_source(shape, harmonic, exponent, seed):
    rng = np.random.default_rng(seed)
    a, f = 10.0**exponent * np.exp(rng.standard_normal(shape)), rng.standard_normal(shape)
    found = selfcompose.solve(a, f, mean="harmonic" if harmonic else "arithmetic", dims=len(shape))
    assert relative_error(found.solution, solve_directly(a, f, harmonic)) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(200, 171), (9, 700), (26, 25, 27)])
@pytest.mark.parametrize("contrast", [1e2, 1e4, 1e6, 1e-6])
@pytest.mark.parametrize("pattern", ["channels", "islands", "speckle"])
def test_high_contrast_meets_the_tolerance(shape, contrast, pattern):
    masks = {
        "channels": abs(noise(shape)) < 0.15,
        "islands": noise(shape) > 1,
        "speckle": np.random.default_rng(0).random(shape) < 0.2,
    }
    a = np.where(masks[pattern], contrast, 1.0)
    found = selfcompose.solve(a, dims=len(shape))
    assert relative_error(found.solution, solve_directly(a)) < 1e-6
    assert found.depth < 70


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("mean", ["arithmetic", "harmonic"])
def test_pockets_behind_barriers_do_not_slip_past_a_loose_tolerance(seed, mean):
    a = np.where(abs(noise((120, 120), seed)) < 0.1, 1e-6, 1.0)
    truth = solve_directly(a, harmonic=mean == "harmonic")
    for tolerance in (1e-1, 1e-2, 1e-3):
        found = selfcompose.solve(a, tolerance=tolerance, mean=mean)
        assert relative_error(found.solution, truth) < tolerance


def test_depth_does_not_grow_with_the_grid():
    depths = [selfcompose.solve(np.where(noise((n, n)) > 0, 12, 2)).depth for n in (100, 600)]
    assert depths[1] <= depths[0] + 1 <= 8


@pytest.mark.parametrize("shape", [(2, 6, 8), (5, 4, 6)])
@pytest.mark.parametrize("mean", ["arithmetic", "harmonic"])
def test_gradients_match_finite_differences(shape, mean):
    torch.manual_seed(0)
    dims = 2 if shape[0] == 2 else 3
    a = (1 + torch.rand(shape, dtype=torch.float64)).requires_grad_()
    f = torch.randn(shape[-dims:], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda a, f: selfcompose.solve(a, f, tolerance=1e-12, mean=mean, dims=dims).solution,
        (a, f), eps=1e-4, atol=1e-8, fast_mode=True,
    )  # fmt: skip


def test_a_stack_with_its_sources_from_files(tmp_path):
    a, f = np.exp(noise((3, 20, 31))), noise((3, 20, 31), seed=1)
    f[1] = 0
    np.savez(tmp_path / "in.npz", coeff=a, source=f)
    figures = cli_json(
        "solve", tmp_path / "in.npz", "--source", tmp_path / "in.npz", "-o", tmp_path / "u.npy"
    )
    assert (
        relative_error(np.load(tmp_path / "u.npy"), list(map(solve_directly, a, f, strict=True)))
        < 1e-6
    )
    assert 0 < figures["residual"] < 1e-3
    np.savetxt(tmp_path / "a.csv", a[0], delimiter=",")
    cli_json("solve", tmp_path / "a.csv", "-o", tmp_path / "one.npy")
    assert relative_error(np.load(tmp_path / "one.npy"), solve_directly(a[0])) < 1e-6


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_a_bad_coefficient_is_refused_with_its_position(value, tmp_path):
    a = np.ones((3, 8, 9))
    a[2, 4, 5] = value
    np.save(tmp_path / "a.npy", a)
    message = refusal("solve", tmp_path / "a.npy", "-o", tmp_path / "u.npy")
    assert "sample 2" in message
    assert "(4, 5)" in message
    assert not (tmp_path / "u.npy").exists()


def test_a_lone_cube_is_ambiguous(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((8, 8, 8)))
    assert "--dims 3 or --dims 2" in refusal("solve", tmp_path / "a.npy", "-o", tmp_path / "u.npy")


def test_a_solve_short_of_its_tolerance_is_an_error(monkeypatch):
    monkeypatch.setattr(refinement, "MAX_DEPTH", 2)
    with pytest.raises(selfcompose.ConvergenceError, match="did not reach"):
        selfcompose.solve(np.exp(noise((40, 40))))


@pytest.mark.parametrize(
    ("a_size", "f_size"),
    [(1, 1e200), (1, 1e-200), (1e-140, 1), (1e140, 1), (1e307, 1e307), (1e-300, 1e-305)],
)
@pytest.mark.parametrize("mean", ["arithmetic", "harmonic"])
def test_solutions_and_gradients_scale_with_inputs_of_any_size(a_size, f_size, mean):
    def solve(a_size, f_size):
        a = torch.tensor(a_size * (2 + np.tanh(noise((14, 11)))), requires_grad=True)
        f = torch.tensor(f_size * noise((14, 11), seed=1), requires_grad=True)
        u = selfcompose.solve(a, f, mean=mean, tolerance=1e-9).solution
        u.sum().backward()
        size = f_size / a_size
        return u.detach() / size, a.grad * a_size / size, f.grad * a_size

    for found, unscaled in zip(solve(a_size, f_size), solve(1, 1), strict=True):
        assert relative_error(found, unscaled) < 1e-8


def test_each_map_of_a_stack_has_its_own_scale():
    a, sizes = np.exp(noise((12, 9))), np.array([1e-250, 1, 1e250])[:, None, None]
    found = selfcompose.solve(a * sizes).solution.numpy() * sizes
    assert relative_error(found, [solve_directly(a)] * 3) < 1e-6


@pytest.mark.parametrize("size", [1e200, 1e-200])
def test_a_solution_that_no_double_can_hold_is_refused(size):
    with pytest.raises(selfcompose.InputError, match="other units"):
        selfcompose.solve(np.full((5, 6), size), 1 / size)


def test_an_array_of_the_other_byte_order():
    a = np.exp(noise((9, 12)))
    swapped = a.astype(a.dtype.newbyteorder())
    assert relative_error(selfcompose.solve(swapped, swapped), solve_directly(a, a)) < 1e-6


def test_one_coefficient_is_set_up_once_for_all_its_sources(monkeypatch, tmp_path):
    a, f = np.exp(noise((12, 9))), noise((5, 12, 9), seed=1)
    truth, set_ups = [solve_directly(a, source) for source in f], []
    set_up = stencil.Multigrid
    monkeypatch.setattr(stencil, "Multigrid", lambda *given: set_ups.append(1) or set_up(*given))
    monkeypatch.setattr(jobs, "_BATCH_POINTS", 2 * a.size)
    assert relative_error(selfcompose.solve(a, f), truth) < 1e-6
    np.savez(tmp_path / "in.npz", coeff=a, source=f)
    cli_json(
        "solve", tmp_path / "in.npz", "--source", tmp_path / "in.npz", "-o", tmp_path / "u.npy"
    )
    assert relative_error(np.load(tmp_path / "u.npy"), truth) < 1e-6
    assert set_ups == [1, 1]


def test_gradients_add_up_over_the_sources_of_one_coefficient(monkeypatch):
    monkeypatch.setattr(jobs, "_BATCH_POINTS", 60)
    a = torch.tensor(np.exp(noise((5, 6))), requires_grad=True)
    f = torch.tensor(noise((3, 5, 6), seed=1), requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda a, f: selfcompose.solve(a, f, tolerance=1e-12).solution,
        (a, f), eps=1e-4, atol=1e-8, fast_mode=True,
    )  # fmt: skip


@pytest.mark.parametrize("shape", [(2, 8, 9), (9, 8), (8, 9, 3)])
def test_sources_that_do_not_match_are_refused(shape):
    with pytest.raises(selfcompose.InputError, match="must be one map of"):
        selfcompose.solve(np.ones((3, 8, 9)), np.ones(shape))


@pytest.mark.parametrize(
    ("shape", "dims", "words"),
    [
        ((2, 9, 9), None, "2 separate 2D maps of 9 x 9 nodes, not one coefficient for each axis"),
        ((5, 9, 9), None, "5 separate 2D maps of 9 x 9 nodes, not one volume"),
        ((5, 9, 9), 3, "one 3D map of 5 x 9 x 9 nodes"),
    ],
)
def test_the_result_says_how_the_array_was_read(shape, dims, words, tmp_path):
    assert words in repr(selfcompose.solve(np.ones(shape), dims=dims))
    np.save(tmp_path / "a.npy", np.ones(shape))
    options = ("--dims", dims) if dims else ()
    report = cli_json("solve", tmp_path / "a.npy", "-o", tmp_path / "u.h5", *options)
    assert words in report["assumed"]
    with h5py.File(tmp_path / "u.h5") as file:
        assert file.attrs["dims"] == (dims or 2)
        assert file.attrs["separate_maps"] == (1 if dims else shape[0])


@pytest.mark.parametrize("name", ["a.npz", "f.npz"])
def test_an_output_never_replaces_an_input(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in ("a.npz", "f.npz"):
        np.savez(path, values=np.ones((5, 6)))
    assert "also an input" in refusal(
        "solve", "a.npz", "--source", "f.npz", "-o", name, "--overwrite"
    )
    assert np.load(name)["values"].all()
