import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from conftest import TINY, cli_json, refusal, relative_error, run_cli, smooth_pairs

import selfcompose
from selfcompose.io.checkpoint import FORMAT_VERSION, read_tensors, write_tensors
from selfcompose.io.reading import open_data

X, Y = smooth_pairs()


@pytest.mark.slow
def test_a_new_process_gives_the_scores_that_training_reported(pairs_file, tmp_path):
    run, config = tmp_path / "run", tmp_path / "settings.toml"
    config.write_text("minutes = 9\nbatch_size = 8\n[options]\nwidth = 8\n", encoding="utf-8-sig")
    trained = cli_json(
        "train", pairs_file, "-o", run, "--epochs", 4, "--depths", "1-2", "--config", config,
        "--test", pairs_file,
    )  # fmt: skip
    command = [sys.executable, "-m", "selfcompose", "evaluate", run, pairs_file, "--json"]
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    for key in ("zero_target_rms", "by_step", "baseline_by_step", "correlated_steps", "spectrum"):
        assert scores.pop(key) is trained["test"].pop(key) is None
    assert scores.pop("fields")["y"] == pytest.approx(trained["test"].pop("fields")["y"], rel=1e-5)
    assert scores == pytest.approx(trained["test"], rel=1e-5)
    for name in ("loss.png", "depth.png", "sample.png"):
        assert (run / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".mat"])
def test_predictions_match_the_python_call(suffix, trained_run, tmp_path):
    np.save(tmp_path / "new.npy", X)
    cli_json(
        "predict", trained_run, tmp_path / "new.npy", "-o", tmp_path / f"y{suffix}", "--depth", 2
    )
    written = open_data(tmp_path / f"y{suffix}").get("y").read()
    assert relative_error(written, selfcompose.load(trained_run)(X, depth=2).detach()) < 1e-6


def test_one_sample_gives_one_prediction(trained_run):
    stack = selfcompose.predict(trained_run, X)
    assert relative_error(selfcompose.predict(trained_run, X[4]), stack[4]) < 1e-6


@pytest.mark.parametrize(
    ("arrange", "reading"),
    [
        (lambda a: np.moveaxis(a, 1, -1), {}),
        (lambda a: np.moveaxis(a, 0, -1), {"sample_axis": "last"}),
        (lambda a: a[:, None], {}),
    ],
)
def test_the_same_arrays_in_another_layout_give_the_same_predictions(arrange, reading):
    x, y = np.stack([X, X**2], 1), np.stack([Y, -Y, X], 1)

    def predictions(x, y, **reading):
        model = selfcompose.fit(None, (x, y), depths=1, epochs=2, **TINY, **reading).model
        return selfcompose.predict(model, x)

    arranged = predictions(arrange(x), arrange(y), **reading)
    assert relative_error(arranged, arrange(predictions(x, y))) < 1e-3


def with_value(array, value):
    array = array.copy()
    array[17, 2, 3] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "options", "expected"),
    [
        ({"x": X, "y": with_value(Y, np.nan)}, [], ["data.npz", "'y'", "NaN", "sample 17"]),
        ({"x": with_value(X, np.inf), "y": Y}, [], ["'x'", "infinity", "sample 17"]),
        ({"x": X, "y": Y[:1]}, [], ["'y' has 1 samples", "'x' has 40"]),
        ({"p": X, "q": Y}, [], ["--input", "--target", "'p' (40, 12, 12)"]),
        ({"x": X, "y": Y}, ["--target", "z"], ["no key 'z'"]),
        ({"x": X, "y": Y}, ["--model", "nope"], ["unknown model", "mgno-self"]),
        ({"x": X, "y": Y}, ["--depths", "5-1"], ["depths must rise"]),
        ({"x": X, "y": Y}, ["--model", "mgno", "--depths", "1-3"], ["shares no weights"]),
        ({"x": X, "y": Y}, ["--minutes", "1", "--epochs", "1"], ["not both"]),
        ({"x": X, "y": Y}, ["--minutes", "nan"], ["minutes"]),
        ({"x": X, "y": Y}, ["--device", "cuda:99"], ["not available"]),
        ({"x": X, "y": Y}, ["--test", "absent.npz"], ["absent.npz: no such file"]),
    ],
)
def test_bad_training_input_gets_one_line_and_no_run(arrays, options, expected, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    message = refusal("train", tmp_path / "data.npz", "-o", tmp_path / "run", *options)
    assert [part for part in expected if part not in message] == []
    assert "\n" not in message
    assert not (tmp_path / "run").exists()


def test_a_misspelt_setting_is_refused(pairs_file, tmp_path):
    (tmp_path / "c.toml").write_text("learning_rat = 0.1")
    message = refusal("train", pairs_file, "-o", tmp_path / "run", "--config", tmp_path / "c.toml")
    assert "c.toml: learning_rat" in message


def test_a_grid_of_other_proportions_is_refused(trained_run, tmp_path):
    x, y = smooth_pairs(3, (24, 12))
    np.savez(tmp_path / "fine.npz", x=x, y=y)
    assert "other proportions" in refusal("evaluate", trained_run, tmp_path / "fine.npz")


def test_predict_replaces_a_file_only_when_asked(trained_run, pairs_file, tmp_path):
    (tmp_path / "y.npy").write_text("precious")
    assert "--overwrite" in refusal("predict", trained_run, pairs_file, "-o", tmp_path / "y.npy")
    assert (tmp_path / "y.npy").read_text() == "precious"
    cli_json("predict", trained_run, pairs_file, "-o", tmp_path / "y.npy", "--overwrite")
    assert np.load(tmp_path / "y.npy").shape == Y.shape


def test_a_checkpoint_of_a_later_format_is_refused(trained_run, pairs_file, tmp_path):
    tensors, header = read_tensors(trained_run / "model.safetensors")
    write_tensors(tmp_path / "m.safetensors", tensors, header | {"format": FORMAT_VERSION + 1})
    assert "newer selfcompose" in refusal("evaluate", tmp_path / "m.safetensors", pairs_file)


def test_inspect_shows_ranges_and_the_plan_and_keeps_keys_as_text(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y, **{"\x1b[31m": np.arange(3)})
    found = cli_json("inspect", tmp_path / "data.npz")
    assert found["arrays"]["y"]["max"] == pytest.approx(Y.max())
    assert found["train"].startswith("40 samples of 'x' (1 channel) -> 'y'")
    assert "\x1b" not in run_cli("inspect", tmp_path / "data.npz").out


def test_help_does_not_import_the_numerical_libraries():
    script = "import sys, selfcompose.cli; sys.exit(bool({'torch', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.slow
def test_public_darcy_files(public, tmp_path):
    cli_json("train", public("darcy_train_16.pt"), "-o", tmp_path, "--epochs", 3, "--depths", "1-2")
    assert cli_json("evaluate", tmp_path, public("darcy_test_16.pt"))["relative_l2"] < 0.2


def test_public_burgers_trajectories_are_read_as_channels(public):
    plan = selfcompose.inspect(public("burgers_test_16.pt"))["train"]
    assert plan == "400 samples of 'x' (1 channel) -> 'y' (17 channels) on a grid of 16"


def test_a_full_gpu_is_reported_in_a_line(pairs_file, tmp_path):
    with mock.patch("selfcompose.fit", side_effect=torch.OutOfMemoryError("CUDA")):
        assert "GPU ran out of memory" in refusal("train", pairs_file, "-o", tmp_path / "run")
