"""`simulate`, `finetune` and `generate usct`, through the command line."""

import h5py
import numpy as np
import pytest
from conftest import cli_json, refusal, relative_error
from scipy.special import hankel1

import selfcompose
from selfcompose.io.reading import open_data
from selfcompose.ultrasound.phantoms import breast_phantom

SPEED = breast_phantom(np.random.default_rng(0), "dense", 56)[:, 4:-4]
SCAN = ("--spacing", "0.5mm", "--frequency", "500kHz", "--ring", 8, "--radius", "11mm")


def simulate(folder, speed, *options):
    np.save(folder / "speed.npy", speed)
    figures = cli_json(
        "simulate", folder / "speed.npy", "-o", folder / "out.h5", "--overwrite", *options
    )
    with h5py.File(folder / "out.h5") as file:
        return {key: file[key][()] for key in file} | dict(file.attrs) | figures


@pytest.mark.parametrize("method", ["auto", "learned", "reference"])
@pytest.mark.parametrize("dims", [2, 3])
def test_water_gives_the_greens_function_in_the_stated_conventions(method, dims, tmp_path):
    shape = (12, 17, 9)[:dims]
    options = (
        "--frequency",
        "0.3MHz",
        "--sources",
        "2,5",
        "--background",
        1480,
        "--fields",
        "--dims",
        dims,
    )
    out = simulate(tmp_path, np.full(shape, 1480), *SCAN, *options, "--method", method)
    assert (out["frequencies"].tolist(), out["sources"].tolist(), out["background"]) == (
        [5e5, 3e5],
        [2, 5],
        1480,
    )
    np.testing.assert_allclose(out["elements"][2], [0, 0.011, 0][:dims], atol=1e-12)

    def exact(points):
        r, k = np.linalg.norm(points - out["elements"][5], axis=-1), 2 * np.pi * 3e5 / 1480
        return 0.25j * hankel1(0, k * r) if dims == 2 else np.exp(1j * k * r) / (4 * np.pi * r)

    grid = np.stack(
        np.meshgrid(*[(np.arange(n) - (n - 1) / 2) * 5e-4 for n in shape], indexing="ij"), -1
    )
    assert relative_error(out["field"][1, 1], exact(grid)) < 1e-5
    assert relative_error(out["data"][1, 1, :5], exact(out["elements"][:5])) < 1e-5
    assert out["data"][1, 1, 5] == 0


@pytest.mark.slow
def test_a_stack_has_a_leading_axis_and_data_agree_with_the_field(tmp_path):
    (tmp_path / "e.csv").write_text("Probe A\n\nx;y\n-0,01275;0,00025\n0,01325;-0,00475\n")
    options = (
        *SCAN[:4],
        "--elements",
        tmp_path / "e.csv",
        "--fields",
        "--picture",
        tmp_path / "p.png",
    )
    stack = simulate(tmp_path, np.stack([SPEED, SPEED[::-1]]), *options)
    assert stack["data"].shape == (2, 1, 2, 2)
    assert stack["data"][1, 0, 0, 1] == pytest.approx(stack["field"][1, 0, 0, 54, 14], rel=2e-3)
    assert 0 < stack["residual"] < 1e-2
    np.testing.assert_array_equal(
        simulate(tmp_path, SPEED[::-1], *options)["field"], stack["field"][1]
    )
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_attenuation_is_in_decibels_per_centimetre_and_megahertz(tmp_path):
    water, slab = np.full((120, 160), 1500), np.zeros((120, 160))
    slab[20:100] = 1.0
    np.save(tmp_path / "slab.npy", slab)
    scan = (*SCAN[:4], "--ring", 2, "--radius", "28mm")
    clear, damped = (
        simulate(tmp_path, water, *scan, *extra)["data"][0, 0, 1]
        for extra in ((), ("--attenuation", tmp_path / "slab.npy"))
    )
    assert 20 * np.log10(abs(clear / damped)) == pytest.approx(4 * 0.5, rel=0.03)


def test_the_impedance_boundary_reflects_a_little(tmp_path):
    free, walled = (
        simulate(tmp_path, SPEED, *SCAN[:6], "--radius", "5mm", "--boundary", b)["data"]
        for b in ("open", "impedance")
    )
    assert 0.003 < relative_error(walled, free) < 0.1


def test_noise_and_amplitudes_are_as_asked(tmp_path):
    scan = (*SCAN[:4], "--ring", 64, "--radius", "60mm")
    clean, noisy, scaled = (
        simulate(tmp_path, SPEED, *scan, *extra)["data"][0]
        for extra in ((), ("--snr", 10), ("--random-amplitudes",))
    )
    far = np.abs((np.arange(64)[:, None] - np.arange(64) + 32) % 64 - 32) > 8
    assert relative_error(noisy[far], clean[far]) ** 2 == pytest.approx(0.1, rel=0.07)
    gains = (scaled[far] / clean[far]).reshape(64, -1)
    assert np.ptp(np.abs(gains), axis=1).max() < 1e-4 < np.ptp(np.abs(gains[:, 0]))


def spoilt(value):
    speed = np.stack([SPEED, SPEED])
    speed[1, 3, 4] = value
    return speed


@pytest.mark.parametrize(
    ("speed", "options", "expected"),
    [
        (SPEED / 1000, SCAN, "km/s"),
        (spoilt(0), SCAN, "sample 1, must be positive and finite, but is 0 at (3, 4)"),
        (spoilt(np.nan), SCAN, "nan at (3, 4)"),
        (SPEED, (*SCAN, "--frequency", "1MHz"), "points per wavelength"),
        (SPEED, ("--spacing", "0.5", "--frequency", "500kHz"), "check the units"),
        (SPEED, ("--spacing", "0.5mm", "--frequency", "500"), "not plausible"),
        (SPEED, ("--spacing", "0.5 parsec", "--frequency", "500kHz"), "one of the units"),
        (SPEED, (*SCAN[:6], "--radius", "11"), "metres"),
        (SPEED, (*SCAN, "--sources", "8"), "from 0 to 7"),
        (SPEED, (*SCAN, "--depth", 2, "--tolerance", 1e-3), "neither"),
        (SPEED, (*SCAN[:4], "--boundary", "impedance"), "within the map"),
        (SPEED, (*SCAN, "--model", "darcy-rough"), "not a wave model"),
        (np.full((9, 9, 9), 1500), SCAN, "--dims"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(speed, options, expected, tmp_path):
    np.save(tmp_path / "speed.npy", speed)
    assert expected in refusal(
        "simulate", tmp_path / "speed.npy", "-o", tmp_path / "o.h5", *options
    )
    assert [path.name for path in tmp_path.iterdir()] == ["speed.npy"]


@pytest.mark.slow
def test_finetuning_lowers_the_error_with_no_labels(tmp_path):
    np.save(tmp_path / "own.npy", SPEED)
    figures = cli_json(
        "finetune",
        tmp_path / "own.npy",
        "-o",
        tmp_path / "run",
        *SCAN[:4],
        "--model",
        "untrained",
        "--epochs",
        1,
        "--depths",
        1,
    )
    assert figures["error_by_depth"]["1"] < 0.8 * figures["error_before"]["1"]
    truth = simulate(tmp_path, SPEED, *SCAN, "--method", "reference")["data"]
    before, after = (
        relative_error(
            simulate(tmp_path, SPEED, *SCAN, "--depth", 1, "--model", model)["data"], truth
        )
        for model in ("untrained", tmp_path / "run")
    )
    assert after < before


@pytest.mark.slow
def test_the_papers_model_learns_from_a_generated_set(tmp_path):
    path = tmp_path / "set.h5"
    cli_json(
        "generate",
        "usct",
        "-o",
        path,
        "--samples",
        12,
        "--resolution",
        24,
        "--sources",
        4,
        "--frequency",
        "600kHz",
    )
    data = {key: array.read() for key, array in open_data(path).arrays.items()}
    again = simulate(
        tmp_path,
        data["speed"][5],
        *SCAN[:2],
        "--frequency",
        "600kHz",
        "--ring",
        4,
        "--radius",
        "5.53mm",
        "--fields",
    )
    assert relative_error(again["field"][0], data["field"][5]) < 1e-3
    options = {"width": 8, "levels": 3, "add_source": True}
    result = selfcompose.fit(
        "adaconv-mg", path, epochs=30, depths="1-2", batch_size=4, options=options, loss="l2"
    )
    fields = result.model.prepare(data["speed"])(data["source"]).detach()
    assert relative_error(fields, data["field"]) < 0.8 * relative_error(
        data["source"], data["field"]
    )
