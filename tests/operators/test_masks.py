"""Grids with obstacles and coastlines."""

import h5py
import numpy as np
import onnxruntime
import pytest
import torch
import xarray
from conftest import TINY, cli_json, relative_error, smooth_pairs

import selfcompose
from selfcompose import InputError

QUICK = TINY | {"epochs": 2, "depths": "1-2"}
X, Y = smooth_pairs(40, (12, 14))


def discs(count, seed=0):
    """True outside one disc in each sample."""
    centres = np.random.default_rng(seed).uniform(2, 10, (count, 2, 1, 1))
    return np.linalg.norm(np.indices((12, 14)) - centres, axis=1) > 2.5


MASKS = discs(40)


def with_junk(junk, mask, **fields):
    return {key: np.where(mask, values, junk).astype("f4") for key, values in fields.items()}


@pytest.fixture(scope="module")
def model():
    data = with_junk(0, MASKS, x=X, y=Y) | {"wet": MASKS}
    return selfcompose.fit(None, data, mask="wet", **QUICK).model


@pytest.mark.parametrize("junk", [np.nan, -np.inf, 1e30])
def test_what_stands_in_masked_cells_has_no_effect(junk, model):
    data = with_junk(junk, MASKS, x=X, y=Y) | {"wet": MASKS.astype("u1")}
    other = selfcompose.fit(None, data, mask="wet", **QUICK).model
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert other.layout == model.layout
    clean = {"x": X, "y": Y, "wet": MASKS}
    np.testing.assert_equal(selfcompose.predict(other, data), selfcompose.predict(model, clean))
    np.testing.assert_equal(other(data["x"], MASKS).numpy(), model(X, MASKS).numpy())
    assert selfcompose.evaluate(other, data) == selfcompose.evaluate(model, clean)


def test_errors_count_only_the_points_with_values(model):
    found = selfcompose.predict(model, {"x": X, "wet": MASKS})
    np.testing.assert_equal(np.isfinite(found), MASKS)
    errors = [relative_error(u[m], y[m]) for u, y, m in zip(found, Y, MASKS, strict=True)]
    scores = selfcompose.evaluate(model, {"x": X, "y": Y, "wet": MASKS})
    assert scores.relative_l2 == pytest.approx(np.mean(errors), rel=1e-5)


@pytest.mark.parametrize("fill", [None, -999.0, np.nan])
def test_masked_arrays_and_fill_values_are_that_mask(fill, model, tmp_path):
    data = {key: np.ma.array(values, mask=~MASKS) for key, values in (("x", X), ("y", Y))}
    if fill is not None:
        fields = {f"{key}s": (("sample", "i", "j"), a.filled(np.nan)) for key, a in data.items()}
        data = tmp_path / "a.nc"
        xarray.Dataset(fields).to_netcdf(data, encoding={k: {"_FillValue": fill} for k in fields})
    keys = {} if fill is None else {"inputs": "xs", "target": "ys"}
    other = selfcompose.fit(None, data, **keys, **QUICK).model
    expected = selfcompose.predict(model, {"x": X, "wet": MASKS})
    np.testing.assert_equal(selfcompose.predict(other, data), expected)
    np.testing.assert_allclose(other(np.ma.array(X, mask=~MASKS)), expected, atol=1e-6)


@pytest.mark.parametrize("key", ["x", "y"])
def test_a_stray_nan_is_still_refused(key):
    data = with_junk(np.nan, MASKS, x=X, y=Y) | {"wet": MASKS}
    data[key][7, 0, 13] = np.nan
    with pytest.raises(InputError, match=rf"'{key}' holds NaN in sample 7, at \(0, 13\)"):
        selfcompose.fit(None, data, mask="wet", **QUICK)


@pytest.mark.parametrize(
    ("data", "mask", "cause"),
    [
        ({"x": X, "y": Y, "m": 2.0 * MASKS}, "m", "holds 2, but a mask"),
        ({"x": X, "y": Y, "m": MASKS[:, :9]}, "m", "must lie on the grid"),
        ({"x": X, "y": Y, "m": MASKS[:30]}, "m", "30 samples"),
        (
            {"x": X, "y": Y, "m": MASKS & (np.arange(40) != 3)[:, None, None]},
            "m",
            "sample 3 with no",
        ),
        ({"x": np.ma.array(X, mask=~MASKS), "y": Y}, None, "where the target has values"),
    ],
)
def test_unusable_masks_are_refused(data, mask, cause):
    with pytest.raises(InputError, match=cause):
        selfcompose.fit(None, data, mask=mask, **QUICK)


def test_one_mask_for_all_samples_is_remembered(tmp_path):
    np.savez(tmp_path / "a.npz", **with_junk(np.nan, MASKS[0], x=X, y=Y), wet=MASKS[0])
    cli_json("train", tmp_path / "a.npz", "-o", tmp_path / "run", "--mask=wet", "--epochs=1")
    model = selfcompose.load(tmp_path / "run")
    found = selfcompose.predict(model, {"x": np.where(MASKS[0], X, np.nan)})
    np.testing.assert_equal(np.isfinite(found), np.broadcast_to(MASKS[0], X.shape))
    np.testing.assert_allclose(model(X), found, atol=1e-6)
    with pytest.raises(InputError, match="another mask"):
        selfcompose.predict(model, {"x": X, "wet": MASKS[1]})


def test_inputs_count_everywhere_if_only_the_targets_have_gaps():
    y = np.ma.array(Y, mask=np.broadcast_to(~MASKS[0], Y.shape))
    model = selfcompose.fit(None, (X, y), **QUICK).model
    found, changed = (selfcompose.predict(model, x) for x in (X, X * MASKS[0]))
    np.testing.assert_equal(np.isnan(found), y.mask)
    assert np.nanmax(abs(found - changed)) > 0


@pytest.mark.slow
def test_the_mask_alone_can_be_the_input():
    from scipy.ndimage import distance_transform_edt

    def shapes(count, seed):
        masks = discs(count, seed)
        return {"wet": masks, "u": np.stack(list(map(distance_transform_edt, masks)))}

    model = selfcompose.fit(None, shapes(80, 0), mask="wet", epochs=15, depths=2, **TINY).model
    (scores,) = selfcompose.evaluate(model, shapes(10, 1)).fields.values()
    assert scores.relative_l2 < 0.25 * scores.baseline_l2


def test_a_masked_model_takes_a_finer_grid(model):
    x, masks = (a[:3].repeat(2, axis=1).repeat(2, axis=2) for a in (X, MASKS))
    np.testing.assert_equal(np.isfinite(selfcompose.predict(model, {"x": x, "wet": masks})), masks)


def test_a_loss_of_your_own_sees_no_nan():
    data = with_junk(np.nan, MASKS, x=X, y=Y) | {"wet": MASKS}
    result = selfcompose.fit(None, data, mask="wet", loss=torch.nn.MSELoss(), **QUICK)
    assert result.record.checks[-1].loss < result.record.checks[0].loss


@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.slow
def test_a_rollout_keeps_each_trajectorys_mask(is_declared, tmp_path):
    frames = X[:12, None] * 0.8 ** np.arange(6)[:, None, None]
    inside = np.broadcast_to(MASKS[:12, None], frames.shape)
    data = {"u": np.ma.array(frames, mask=~inside)}
    if not is_declared:
        data = {"u": np.where(inside, frames, np.nan), "wet": MASKS[:12]}
    settings = QUICK | {"epochs": 8, "mask": None if is_declared else "wet"}
    result = selfcompose.fit(None, data, tmp_path / "run", trajectory="u", **settings)
    scores = selfcompose.evaluate(result.model, data)
    assert scores.relative_l2 < 0.3 * scores.fields["u"].baseline_l2
    selfcompose.predict(result.model, data, tmp_path / "later.h5", steps=3)
    with h5py.File(tmp_path / "later.h5") as file:
        np.testing.assert_equal(np.isfinite(file["u"]), inside[:, :3])


@pytest.mark.slow
def test_an_exported_program_takes_the_mask(model, tmp_path):
    selfcompose.export(model, tmp_path / "a.onnx", depth=1)
    given = {"x": X[:3], "wet": MASKS[:3].astype("f4")}
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, given)
    np.testing.assert_allclose(found, model(X[:3], MASKS[:3], depth=1), atol=1e-5)
