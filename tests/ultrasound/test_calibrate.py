"""`calibrate`, on fields stored in another group's conventions."""

import shutil

import numpy as np
import pytest
from conftest import cli_json, refusal, relative_error, run_cli
from scipy.io import savemat

import selfcompose
from selfcompose.ultrasound.phantoms import breast_phantom

SCAN = {"spacing": "0.5mm", "frequency": "400kHz"}
OPTIONS = [f"--{key}={value}" for key, value in SCAN.items()]
SCALE = 3e-7 * np.exp(1j)
SPEEDS = [breast_phantom(np.random.default_rng(k), "scattered", 96) for k in range(3)]


def foreign(speed):
    """Fields as another group might store them: conjugate, scaled, and from off-grid sources."""
    ring = {"ring": 5, "radius": "21.1mm", "fields": True}
    return SCALE * selfcompose.simulate(speed, **SCAN | ring).arrays["field"][0].conj()


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    folder = tmp_path_factory.mktemp("download")
    savemat(folder / "breast_test_speed.mat", {"breast_test": np.stack(SPEEDS)})
    for k, speed in enumerate(SPEEDS):
        savemat(folder / f"test_{k}.mat", {"x": foreign(speed)})
    return folder


@pytest.mark.slow
def test_foreign_conventions_are_found_and_the_fields_can_be_trained_on(download, tmp_path):
    files = (download / "breast_test_speed.mat", download / "test_0.mat")
    found = cli_json("calibrate", *files, "-o", tmp_path / "source.npy", *OPTIONS)
    assert found["time_convention"] == "exp(+iωt)"
    assert complex(*found["scale"]) == pytest.approx(SCALE, rel=0.02)
    assert found["radius"] == pytest.approx(0.0211, abs=1e-5)
    water = foreign(np.full((96, 96), 1500.0))
    assert relative_error(np.load(tmp_path / "source.npy"), water) < 0.03
    settings = {"epochs": 1, "depths": 1, "options": {"width": 4, "add_source": True}}
    data = [download, tmp_path / "source.npy"]
    model = selfcompose.fit("adaconv-mg", data, many_sources=True, **settings).model
    predicted = selfcompose.predict(model, [files[0], tmp_path / "source.npy"])
    assert relative_error(predicted[1], model(SPEEDS[1], np.load(data[1])).detach()) < 1e-5


def test_the_report_is_plain_ascii_for_any_console(download, tmp_path):
    files = (download / "breast_test_speed.mat", download / "test_0.mat")
    report = run_cli("calibrate", *files, "-o", tmp_path / "source.npy", *OPTIONS).out
    assert "exp(+i omega t)" in report
    assert report.isascii()


@pytest.mark.parametrize(
    ("speed", "options", "message"),
    [
        (SPEEDS[0].T, [], "speed.swapaxes(-1, -2)[..., ::1, ::1]"),
        (SPEEDS[0][::-1], [], "speed[..., ::-1, ::1]"),
        (np.full((96, 96), 1500.0), [], "differ by"),
        (SPEEDS[0], ["--frequency=600kHz"], "check --spacing, --frequency"),
    ],
)
def test_speeds_that_do_not_belong_to_the_fields_are_named(
    speed, options, message, download, tmp_path
):
    np.save(tmp_path / "speed.npy", speed)
    files = (tmp_path / "speed.npy", download / "test_0.mat", "-o", tmp_path / "source.npy")
    assert message in refusal("calibrate", *files, *OPTIONS, *options)
    assert not (tmp_path / "source.npy").exists()


@pytest.mark.slow
def test_reproduce_takes_a_download_with_its_fields_in_water(download, tmp_path):
    folder = shutil.copytree(download, tmp_path / "set")
    selfcompose.calibrate(SPEEDS[0], folder / "test_0.mat", folder / "source.npy", **SCAN)
    files = [f"--data=500kHz{part}={folder}" for part in ("", "-test")]
    found = cli_json("reproduce", "figure4", "-o", tmp_path / "out", "--scale=smoke", *files)
    first_two = {"breast_test": np.stack(SPEEDS[:2]), "source": np.load(folder / "source.npy")}
    (trained,) = (tmp_path / "out" / "runs").glob("*.tuned.0")
    predicted = selfcompose.predict(trained, first_two)
    truth = np.concatenate([foreign(speed) for speed in SPEEDS[:2]])
    errors = list(map(relative_error, np.concatenate(predicted), truth, strict=True))
    assert found["rrmse"] == pytest.approx(np.mean(errors), rel=1e-3)
