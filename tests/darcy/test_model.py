"""`darcy-mg`, the model that knows Darcy's equation."""

import numpy as np
import pytest
import torch
from conftest import cli_json, refusal, relative_error, smooth_pairs
from scipy.ndimage import gaussian_filter

import selfcompose
from selfcompose.io.reading import open_data

SMALL = {"options": {"width": 8, "layers": 1}, "batch_size": 2}


def fine_pairs(shape, count=12, source=False):
    rng, blur = np.random.default_rng(0), (0, *[min(shape) / 10] * len(shape))
    a, f = (
        x / x.std()
        for x in (gaussian_filter(rng.standard_normal((count, *shape)), blur) for _ in "af")
    )
    a = np.exp(0.5 * a)
    return a, f, selfcompose.solve(a, f if source else 1.0, dims=len(shape)).solution.numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "stored"),
    [
        ((49, 65), slice(None, None, 2)),
        ((49, 49), slice(1, None, 2)),
        ((51, 51), slice(1, None, 3)),
        ((25, 25, 25), slice(1, None, 2)),
    ],
    ids=["nodes of an oblong grid", "cell centres", "resampled", "a cube"],
)
def test_it_learns_wherever_the_points_lie_and_whatever_the_scale(shape, stored):
    a, _, u = (x[(..., *[stored] * len(shape))] for x in fine_pairs(shape))
    model = selfcompose.fit("darcy-mg", (1e-9 * a[2:], 1e7 * u[2:]), epochs=30, **SMALL).model
    assert relative_error(model(1e-9 * a[:2]).detach(), 1e7 * u[:2]) < 0.01


@pytest.mark.slow
def test_the_source_can_be_a_second_input():
    a, f, u = (x[:, ::2, ::2] for x in fine_pairs((65, 65), source=True))
    model = selfcompose.fit("darcy-mg", (a[2:], f[2:], u[2:]), epochs=20, **SMALL).model
    assert relative_error(model(a[:2], -3 * f[:2]).detach(), -3 * u[:2]) < 0.01


@pytest.mark.parametrize("grid", [(7, 6), (5, 4, 6)])
def test_gradients_match_finite_differences(grid):
    torch.manual_seed(0)
    model = selfcompose.build("darcy-mg", grid, sources=1, width=4, layers=1).double()
    torch.nn.init.normal_(model.net[-1].weight, std=0.3)
    model.walls.fill_(0.5)
    a, f = (1 + torch.rand(n, 1, *grid, dtype=torch.float64, requires_grad=True) for n in (2, 4))
    assert torch.autograd.gradcheck(lambda a, f: model(a, f, depth=20), (a, f), fast_mode=True)
    torch.testing.assert_close(model(a, f, depth=20)[2:], model(a[1:], f[2:], depth=20))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "bound"),
    [("darcy-smooth", 1.5e-3), ("darcy-rough", 1.5e-3), ("darcy-multiscale", 1e-3)],
)
def test_shipped_models_beat_the_plain_solve_and_converge_with_depth(name, bound, tmp_path):
    cli_json("generate", name, "-o", tmp_path / "set.h5", "--samples", 3, "--seed", 99)
    a, u = (open_data(tmp_path / "set.h5").get(key).read() for key in ("coeff", "sol"))
    plain = selfcompose.solve(a, 4 if "multiscale" in name else 1).solution
    errors = [
        cli_json("evaluate", name, tmp_path / "set.h5", "--depth", d)["relative_l2"]
        for d in (1, 2, 8, 20)
    ]
    assert errors[2] < min(bound, np.mean(list(map(relative_error, plain, u, strict=True))))
    assert errors[0] > 2 * errors[1] > 2 * errors[2]
    assert errors[2] == pytest.approx(errors[3], rel=0.02)


def test_data_of_another_equation_are_sent_to_a_general_model(tmp_path):
    x, y = smooth_pairs()
    np.savez(tmp_path / "d.npz", x=np.exp(x), y=y)
    message = refusal(
        "train", tmp_path / "d.npz", "-o", tmp_path / "run", "--model", "darcy-mg", "--epochs", 1
    )
    assert "do not fit" in message
    assert "unet-self" in message


def test_a_coefficient_that_is_not_positive_is_refused_with_its_position(tmp_path):
    a = np.ones((3, 256, 256))
    a[2, 7, 9] = 0
    np.savez(tmp_path / "d.npz", coeff=a, sol=a)
    for command in (
        ("train", tmp_path / "d.npz", "-o", tmp_path / "run", "--model", "darcy-mg"),
        ("evaluate", "darcy-rough", tmp_path / "d.npz"),
    ):
        assert "'coeff' holds 0 in sample 2, at (7, 9)" in refusal(*command)
