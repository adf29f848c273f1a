"""Several targets, large offsets, and samples of very different sizes."""

import h5py
import numpy as np
import pytest
import torch
from conftest import TINY, cli_json, refusal, relative_error, smooth_pairs

import selfcompose
from selfcompose.operators.statistics import MeanField, Moments

X, Y = smooth_pairs(80)
NEW_X, NEW_Y = smooth_pairs(10, seed=1)
QUICK = TINY | {"depths": 1, "epochs": 12}


def targets(x, y):
    wave = (y + 1j * x).astype("c8")
    return {"flow": np.stack([y, -x], -1), "heat": 300 + 3 * y.astype(float), "wave": wave}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    np.savez(folder / "train.npz", x=X, **targets(X, Y))
    np.savez(folder / "test.npz", x=NEW_X, **targets(NEW_X, NEW_Y))
    names = [word for name in targets(X, Y) for word in ("--target", name)]
    data = (folder / "train.npz", "--validation", folder / "test.npz")
    cli_json("train", *data, "-o", folder / "run", *names, "--epochs", 20, "--depths", 1)
    return folder / "run"


@pytest.mark.slow
def test_each_target_is_written_under_its_key_and_scored_beside_its_mean(run):
    test, output = run.parent / "test.npz", run.parent / "out.h5"
    cli_json("predict", run, test, "-o", output)
    scores = cli_json("evaluate", run, test)
    with h5py.File(output) as file:
        for name, truth in targets(NEW_X, NEW_Y).items():
            assert file[name].dtype == truth.dtype
            mean = targets(X, Y)[name].mean(axis=0)
            expected = {
                "relative_l2": np.mean(list(map(relative_error, file[name], truth, strict=True))),
                "baseline_l2": np.mean([relative_error(mean, sample) for sample in truth]),
            }
            assert scores["fields"][name] == pytest.approx(expected, rel=1e-3)
            assert expected["relative_l2"] < 0.2 * expected["baseline_l2"]
    errors = [field["relative_l2"] for field in scores["fields"].values()]
    assert scores["relative_l2"] == pytest.approx(np.mean(errors))
    assert "holds one array" in refusal("predict", run, test, "-o", run.parent / "out.npy")


@pytest.mark.slow
def test_several_targets_come_as_a_dictionary_and_are_exported_as_a_tuple(run, tmp_path):
    found = selfcompose.load(run)(NEW_X)
    assert list(found) == ["flow", "heat", "wave"]
    selfcompose.export(run, tmp_path / "model.pt2")
    exported = torch.export.load(tmp_path / "model.pt2").module()(torch.from_numpy(NEW_X))
    assert max(map(relative_error, exported, found.values(), strict=True)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unet-self", "adaconv-mg", "fno-self"])
@pytest.mark.parametrize(("offset", "spread"), [(300, 3), (-2e7, 1e3)])
def test_an_offset_costs_no_accuracy(name, offset, spread):
    def missed(offset, spread):
        target = np.stack([X, offset + spread * Y.astype(float)], axis=1)
        model = selfcompose.fit(name, (X, target), **QUICK).model
        return relative_error((selfcompose.predict(model, NEW_X)[:, 1] - offset) / spread, NEW_Y)

    assert missed(offset, spread) < 1.3 * missed(0, 1) < 0.7


@pytest.mark.slow
def test_a_pattern_that_all_samples_share_does_not_hide_their_differences():
    hydrostatic = 1e5 + 1e4 * np.arange(12.0)
    model = selfcompose.fit("unet-self", (X, hydrostatic + Y), **QUICK).model
    assert relative_error(selfcompose.predict(model, NEW_X) - hydrostatic, NEW_Y) < 0.25


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1e-6, 1e3])
@pytest.mark.parametrize("where", ["training", "validation"])
def test_one_odd_sample_does_not_spoil_the_others(factor, where):
    def error(factor):
        x, y = X.copy(), Y - 0.1
        row = 0 if where == "training" else -1
        x[row], y[row] = factor * x[row], factor * y[row]
        held_out = (x[-10:], y[-10:])
        model = selfcompose.fit("unet-self", (x[:-10], y[:-10]), validation=held_out, **QUICK).model
        return selfcompose.evaluate(model, (NEW_X, NEW_Y - 0.1)).relative_l2

    assert error(factor) < 1.3 * error(1)


def test_statistics_in_batches_are_those_of_the_whole():
    fields = 1e9 + torch.randn(30, 2, 5, 4, dtype=torch.float64, generator=torch.manual_seed(0))
    moments, mean_field = Moments(), MeanField()
    for batch in fields.split(7):
        moments.add(batch)
        mean_field.add(batch)
    values = fields.numpy()
    np.testing.assert_allclose(moments.mean.flatten(), values.mean(axis=(0, 2, 3)), rtol=1e-14)
    np.testing.assert_allclose(moments.deviation.flatten(), values.std(axis=(0, 2, 3)), rtol=1e-6)
    np.testing.assert_allclose(mean_field.mean, values.mean(axis=0), rtol=1e-14)
    spread = np.sqrt(values.var(axis=0).mean(axis=(1, 2)))
    np.testing.assert_allclose(mean_field.deviation.flatten(), spread, rtol=1e-6)
