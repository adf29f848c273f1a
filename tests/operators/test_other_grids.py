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
def test_the_default_model_is_right_on_a_finer_grid_with_no_option(periodic, tmp_path):
    for name, size, seed in (("own", 16, 0), ("finer", 37, 1)):
        x, y = waves(100, size, seed, closed=not periodic)
        np.savez(tmp_path / name, x=x, y=y)
    run, options = tmp_path / "run", {"width": 16, "periodic": periodic}
    settings = TINY | {"options": options, "epochs": 12, "depths": 2}
    (own,) = selfcompose.fit(None, tmp_path / "own.npz", run, **settings).errors.values()
    assert cli_json("evaluate", run, tmp_path / "finer.npz")["relative_l2"] < min(1.5 * own, 0.08)
    cli_json("predict", run, tmp_path / "finer.npz", "-o", tmp_path / "y.npy")
    assert relative_error(np.load(tmp_path / "y.npy"), y) < 0.08


def test_more_points_of_a_wave_field_are_resampled_only_when_asked():
    x, y = waves(12, 12)
    model = selfcompose.fit(None, (x, 1j * y), epochs=1, depths=1, **TINY).model
    finer, _ = waves(2, 24)
    with pytest.raises(selfcompose.InputError, match="tied to that grid"):
        selfcompose.predict(model, finer)
    assert selfcompose.predict(model, finer, resample=True).shape == finer.shape


def between_walls(count, size, margins, seed=0):
    """Sines that vanish on walls so many spacings from the outermost points, and their halves."""
    x = (np.arange(size) + margins[0]) / (size - 1 + sum(margins))
    modes = np.sin(np.pi * np.arange(1, 3)[:, None] * x)
    weights = np.random.default_rng(seed).standard_normal((count, 2, 2))
    fields = np.einsum("sab,ai,bj->sij", weights, modes, modes).astype("f4")
    return {"x": fields, "y": fields / 2}


@pytest.mark.parametrize("margins", [(0, 0), (0.5, 0.5), (1, 1), (0, 1)])
def test_the_walls_are_found_where_the_target_vanishes(margins):
    data, finer = between_walls(12, 16, margins), between_walls(12, 32, margins)
    model = selfcompose.fit(None, data, epochs=1, depths=1, **TINY).model
    assert model.layout.margins == margins
    found = model.codec.regridded(torch.tensor(data["y"][:, None]), (32, 32), taps=4)
    assert relative_error(found[:, 0], finer["y"]) < 2e-3


@pytest.mark.slow
def test_files_of_several_resolutions_all_count(tmp_path):
    """The two fine samples alone could not teach all four modes."""
    for size, count in ((24, 2), (12, 60)):
        np.savez(tmp_path / f"{size}.npz", **between_walls(count, size, (0, 0), seed=size))
    files = [tmp_path / "12.npz", tmp_path / "24.npz"]
    result = selfcompose.fit(None, files, epochs=20, depths=1, **TINY)
    assert result.model.layout.grid == (24, 24)
    for size in (12, 24):
        assert selfcompose.evaluate(result.model, between_walls(9, size, (0, 0))).relative_l2 < 0.08


def test_parameters_alone_give_a_field():
    mu, line = np.random.default_rng(0).uniform(1, 2, (90, 2)), np.linspace(0, 1, 12)
    u = mu[:, :1, None] * line[:, None] + np.sin(2 * mu[:, 1:, None] * line)
    settings = TINY | {"epochs": 15, "depths": 1, "inputs": "mu"}
    model = selfcompose.fit(None, {"mu": mu[:80], "u": u[:80]}, **settings).model
    (scores,) = selfcompose.evaluate(model, {"mu": mu[80:], "u": u[80:]}).fields.values()
    assert scores.relative_l2 < 0.25 * scores.baseline_l2
    assert relative_error(selfcompose.predict(model, {"mu": mu[-1]}), model(mu[-1])) < 1e-6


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
