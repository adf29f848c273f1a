"""Periodic domains, thinned grids, and prediction on a grid other than the training one."""

import numpy as np
import pytest
import torch
from conftest import ARCHITECTURES, TINY, cli_json, refusal, relative_error

import selfcompose

PERIODIC = [name for name, kind in ARCHITECTURES.items() if kind.can_be_periodic]


def waves(count, size, seed=0, closed=False):
    """Smooth periodic functions and their damped forms, sampled on any grid."""
    axis = np.linspace(0, 2 * np.pi, size, endpoint=closed)
    i, j = np.meshgrid(axis, axis, indexing="ij")
    modes = np.stack([np.sin(i), np.cos(j), np.sin(i + j), np.cos(i - j)])
    weights = np.random.default_rng(seed).standard_normal((count, 4))
    return [np.tensordot(w, modes, 1).astype("f4") for w in (weights, weights * [1, 1, 0.5, 0.5])]


@pytest.mark.parametrize("name", PERIODIC)
@pytest.mark.parametrize("grid", [(32,), (32, 16)])
def test_a_periodic_model_follows_a_shift_of_its_input(name, grid):
    torch.manual_seed(0)
    x, options = torch.randn(1, 1, *grid), ARCHITECTURES[name].tiny

    def gap(periodic):
        model = selfcompose.build(name, grid, periodic=periodic, **options).double()
        return relative_error(*(u.detach() for u in (model(x.roll(16, 2)), model(x).roll(16, 2))))

    assert gap(periodic=True) < 1e-10 < 1e-4 < gap(periodic=False)


def test_a_model_with_no_periodic_form_says_so(pairs_file, tmp_path):
    assert "no periodic form" in refusal(
        "train", pairs_file, "-o", tmp_path, "--model=unet", "--periodic"
    )


@pytest.mark.parametrize("name", [name for name, kind in ARCHITECTURES.items() if kind.any_grid])
@pytest.mark.slow
def test_a_spectral_model_is_right_on_a_finer_grid(name):
    settings = {"options": ARCHITECTURES[name].tiny, "epochs": 24, "learning_rate": 2e-2}
    settings |= {"depths": 2} if name.endswith("-self") else {}
    model = selfcompose.fit(name, waves(100, 24), batch_size=8, **settings).model
    own, finer = (selfcompose.evaluate(model, waves(8, n, seed=1)).relative_l2 for n in (24, 48))
    assert own < 0.05
    assert finer < 0.1


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.slow
def test_a_convolutional_model_takes_another_grid_only_by_resampling(periodic, tmp_path):
    for name, size, seed in (("own", 16, 0), ("finer", 37, 1)):
        x, y = waves(100, size, seed, closed=not periodic)
        np.savez(tmp_path / name, x=x, y=y)
    run, options = tmp_path / "run", {"width": 16, "periodic": periodic}
    selfcompose.fit(
        None, tmp_path / "own.npz", run, epochs=12, depths=2, **TINY | {"options": options}
    )
    assert "--resample" in refusal("evaluate", run, tmp_path / "finer.npz")
    assert cli_json("evaluate", run, tmp_path / "finer.npz", "--resample")["relative_l2"] < 0.08
    cli_json("predict", run, tmp_path / "finer.npz", "-o", tmp_path / "y.npy", "--resample")
    assert relative_error(np.load(tmp_path / "y.npy"), y) < 0.08


def test_a_model_remembers_how_its_data_were_thinned():
    x, y = waves(12, 25, closed=True)
    settings = TINY | {"epochs": 2, "depths": 1}
    thinned = selfcompose.fit(None, (x, y), subsample=2, **settings).model
    by_hand = selfcompose.fit(None, (x[:, ::2, ::2], y[:, ::2, ::2]), **settings).model
    expected = selfcompose.predict(by_hand, x[:, ::2, ::2])
    np.testing.assert_equal(selfcompose.predict(thinned, x), expected)
    np.testing.assert_equal(selfcompose.predict(thinned, x[:, ::2, ::2]), expected)
    whole = selfcompose.predict(thinned, x, resample=True)
    assert relative_error(whole[:, ::2, ::2], expected) < 1e-6


@pytest.mark.slow
def test_a_periodic_model_learns_what_depends_on_the_place():
    pattern = np.cos(np.linspace(0, 4 * np.pi, 16, endpoint=False), dtype="f4")
    (x, _), (new, _) = waves(100, 16), waves(8, 16, seed=1)
    settings = TINY | {"epochs": 12, "depths": 1, "periodic": True}
    model = selfcompose.fit("unet-self", (x, x * pattern), **settings).model
    assert selfcompose.evaluate(model, (new, new * pattern)).relative_l2 < 0.2
