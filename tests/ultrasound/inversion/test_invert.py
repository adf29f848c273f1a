"""`invert`, on a small ring whose data come from a finer grid than the image's."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import cli_json, refusal
from scipy import ndimage

import selfcompose
from selfcompose.io.reading import open_data
from selfcompose.ultrasound.inversion import descent, stages
from selfcompose.ultrasound.inversion.misfit import Misfit
from selfcompose.ultrasound.inversion.quality import quality
from selfcompose.ultrasound.inversion.rays import ray_image
from selfcompose.ultrasound.inversion.recording import prepare_recording
from selfcompose.ultrasound.inversion.scan import read_header, read_spectra
from selfcompose.ultrasound.phantoms import breast_phantom
from selfcompose.ultrasound.recordings import far_pairs, with_noise

TRUTH = breast_phantom(np.random.default_rng(3), "fatty", 128, spacing=8e-4)
IMAGE = {"shape": (128, 128), "spacing": 8e-4, "mute": 0.02}
OPTIONS = ("--shape", "128,128", "--spacing", "0.8mm", "--mute", "20mm")


def recording_of(arrays, mute):
    file = open_data(arrays)
    return prepare_recording(read_spectra(file, read_header(file)), mute)


@pytest.fixture(scope="module")
def ring():
    fine = ndimage.zoom(TRUTH - 1500, 2, mode="grid-constant", grid_mode=True).round(2) + 1500
    scan = {"spacing": 4e-4, "frequency": [3e5, 3.5e5, 4e5], "ring": 96, "radius": 0.048}
    arrays = selfcompose.simulate(fine, **scan, tolerance=5e-3, random_amplitudes=True).arrays
    return {key: arrays[key] for key in ("data", "frequencies", "elements", "sources")}


@pytest.mark.slow
def test_the_image_is_near_the_truth_and_is_drawn(ring, tmp_path):
    np.savez(tmp_path / "ring.npz", **ring)
    np.save(tmp_path / "truth.npy", TRUTH)
    figures = cli_json(
        "invert",
        tmp_path / "ring.npz",
        "-o",
        tmp_path / "image.h5",
        *OPTIONS,
        "--truth",
        tmp_path / "truth.npy",
    )
    error = open_data(tmp_path / "image.h5").get("speed").read() - TRUTH
    assert figures["rmse"] == pytest.approx(np.sqrt(np.mean(error**2)), rel=1e-4)
    cycles = np.fft.fftfreq(128, 8e-4)
    visible = np.fft.fft2(TRUTH) * (np.hypot(cycles[:, None], cycles) <= 2 * 4e5 / 1500)
    assert figures["psnr"] > quality(np.fft.ifft2(visible).real, TRUTH, 1500)["psnr"] - 2
    assert figures["ssim"] > 0.98
    assert sorted(p.name for p in tmp_path.iterdir()) == [
        "image.h5",
        "image.png",
        "image.report.json",
        "ring.npz",
        "truth.npy",
    ]


@pytest.mark.slow
def test_noise_dead_elements_and_half_the_sources(ring):
    rng, far = np.random.default_rng(0), far_pairs(ring["elements"], ring["sources"], 0.02)
    data = ring["data"].copy()
    data[:, :, 7] = data[:, 20] = 0
    data = 1e-12 * np.stack([with_noise(rng, part, far, 15) for part in data])
    flawed = ring | {"data": data[:, ::2], "sources": ring["sources"][::2]}
    result = selfcompose.invert(flawed, **IMAGE, dead=[50], truth=TRUTH)
    assert result.dead == [7, 20, 50]
    assert result.quality["psnr"] > 27


@pytest.mark.slow
def test_one_frequency_and_a_given_start_without_total_variation(ring):
    start = ndimage.gaussian_filter(TRUTH, 4)
    single = ring | {"data": ring["data"][:1], "frequencies": [3e5]}
    result = selfcompose.invert(single, **IMAGE, start=start, truth=TRUTH, tv=0)
    assert result.quality["psnr"] > quality(start, TRUTH, 1500)["psnr"] + 5


@pytest.mark.slow
def test_an_interrupted_inversion_goes_on_to_the_same_image(ring, tmp_path):
    whole, solves = selfcompose.invert(ring, **IMAGE), []

    def interrupt(fraction, status):
        solves.append(status)
        if len(solves) in (2, len(whole.history) - 2):
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            selfcompose.invert(ring, tmp_path / "image.npy", **IMAGE, progress=interrupt)
    selfcompose.invert(ring, tmp_path / "image.npy", **IMAGE, progress=interrupt)
    assert len(solves) == len(whole.history)
    np.testing.assert_array_equal(np.load(tmp_path / "image.npy"), whole.speed)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1, 1j])
def test_the_gradient_matches_finite_differences(ring, unit):
    recording, axis = recording_of(ring, 0.02), (np.arange(80) - 39.5) * 8e-4
    scanner = recording.scanner.changed(directivity=[0.5, 0, 0.6, 0], own_share=0.6)
    misfit = Misfit(recording, 0, [axis, axis], 8e-4, torch.device("cpu"))
    rng, taper = np.random.default_rng(0), np.outer(*[np.hanning(80)] * 2)
    point, direction = (
        torch.tensor(factor * taper * ndimage.gaussian_filter(rng.random((80, 80)), 2)).cfloat()
        for factor in (0.1, unit)
    )
    ahead, behind = (misfit(point + step * direction, scanner).noise for step in (2e-3, -2e-3))
    expected = len(recording.pairs) * (ahead - behind) / 2 / 4e-3
    found = (misfit(point, scanner).gradient * direction.conj()).real.sum().item()
    assert found == pytest.approx(expected, rel=0.02)


def test_scores_of_a_known_error():
    truth = np.where(np.arange(40) < 20, 1500.0, 1400.0) * np.ones((40, 1))
    scores = quality(truth + 10 * (truth == 1400), truth, 1500)
    assert scores["psnr"] == pytest.approx(20 + 10 * np.log10(2))
    assert scores["rmse_in_tissue"] == pytest.approx(10)
    assert (
        quality(2900 - truth, truth, 1500)["ssim"]
        < 0.8
        < scores["ssim"]
        < quality(truth + 1, truth, 1500)["ssim"]
    )


def test_ssim_has_the_gaussian_window_and_the_constants_of_its_paper():
    rng = np.random.default_rng(0)
    truth = 1500 + 20 * rng.standard_normal((11, 11))
    image = truth + 15 * rng.standard_normal((11, 11))
    # An image of the window's own size has one whole window, at its centre.
    bell = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
    weights, values = np.outer(bell, bell).ravel(), np.stack([image.ravel(), truth.ravel()])
    x, y = np.average(values, axis=1, weights=weights)
    covariance = np.cov(values, aweights=weights, ddof=0)
    first, second = (0.01 * np.ptp(truth)) ** 2, (0.03 * np.ptp(truth)) ** 2
    expected = (2 * x * y + first) / (x**2 + y**2 + first)
    expected *= (2 * covariance[0, 1] + second) / (covariance.trace() + second)
    assert quality(image, truth, 1500)["ssim"] == pytest.approx(expected, rel=1e-8)


@pytest.mark.slow
def test_an_inversion_interrupted_in_format_1_goes_on_from_where_it_stood(tmp_path, monkeypatch):
    """The state was saved after 7 steps. `finished.npz` is what its own version went on to."""
    # That version had neither of these, and so took another way to its image.
    monkeypatch.setattr(stages, "_MOMENTUM", 0)
    monkeypatch.setattr(descent, "_SMOOTHNESS", 0)
    stored = Path(__file__).parents[2] / "stored" / "1" / "inversion"
    (tmp_path / ".image.h5.state").mkdir()
    shutil.copy(stored / "state.safetensors", tmp_path / ".image.h5.state")
    then, fractions = np.load(stored / "finished.npz"), []
    result = selfcompose.invert(
        stored / "scan.npz",
        tmp_path / "image.h5",
        shape=(32, 32),
        spacing="1mm",
        mute="10mm",
        progress=lambda fraction, status: fractions.append(fraction),
    )
    assert len(fractions) == len(result.history) - 7
    assert fractions[0] > 0.4
    np.testing.assert_array_equal(result.history[:7], then["history"][:7])
    np.testing.assert_allclose(result.speed, then["speed"], atol=0.5)


def with_nan(data):
    data = data.copy()
    data[1, 2, 50] = np.nan
    return data


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "change", "expected"),
    [
        ("data", np.conj, "opposite time convention"),
        ("data", with_nan, "'data' must be finite, but is not at (1, 2, 50)"),
        ("data", lambda data: data[:, 1:], "(frequency, source, element) = (3, 96, 96)"),
        ("data", np.abs, "must be complex"),
        ("elements", lambda metres: 1000 * metres, "in metres"),
        ("elements", lambda metres: metres / 1000, "in metres"),
        ("frequencies", lambda hertz: hertz / 1000, "in Hz"),
        ("sources", lambda numbers: numbers + 2, "from 0 to 95"),
    ],
)
def test_bad_data_are_refused_with_the_cause(key, change, expected, ring, tmp_path):
    np.savez(tmp_path / "ring.npz", **ring | {key: change(ring[key])})
    assert expected in refusal(
        "invert", tmp_path / "ring.npz", "-o", tmp_path / "image.h5", *OPTIONS
    )
    assert [path.name for path in tmp_path.iterdir()] == ["ring.npz"]


@pytest.mark.slow
def test_a_failure_to_fit_is_an_error_that_keeps_the_image(ring, tmp_path):
    np.savez(tmp_path / "ring.npz", **ring)
    message = refusal(
        "invert", tmp_path / "ring.npz", "-o", tmp_path / "image.npy", *OPTIONS, "--min-speed", 1495
    )
    assert "does not fit" in message
    assert np.load(tmp_path / "image.npy").min() >= 1494.9


@pytest.mark.slow
def test_scattered_waves_do_not_make_the_starting_model_slow():
    truth = breast_phantom(np.random.default_rng(10), "scattered", 300, spacing=8e-4)
    scan = {"spacing": 8e-4, "frequency": [3e5, 3.5e5, 4e5], "sources": list(range(0, 256, 2))}
    arrays = selfcompose.simulate(truth, **scan, tolerance=0.05).arrays
    start = ray_image(recording_of(arrays, 0.05), truth.shape, 8e-4).speed
    late = np.concatenate([8e-4 * (1 / start - 1 / truth).sum(axis)[110:190] for axis in (0, 1)])
    assert abs(late.mean()) * scan["frequency"][0] < 0.1
