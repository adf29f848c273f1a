"""`simulate --traces` and varying density, against the solver in the time domain and Hankel's."""

import numpy as np
import pytest
from conftest import cli_json, refusal, relative_error
from scipy import ndimage, special
from ultrasound import time_domain

import selfcompose
from selfcompose.io.reading import open_data

ELEMENTS = np.array([[0.0071, 0.0003], [-0.0069, 0.0011], [0.0004, 0.007], [0.0052, -0.0047]])
PULSE = {"traces": True, "pulse": "500kHz", "duration": "26us"}


def disc(points, spacing):
    x, y = (np.indices((points, points)) - (points - 1) / 2) * spacing
    return (special.erfc((np.hypot(x - 5e-4, 1.2 * y) - 3.5e-3) / 8e-4) / 2).round(4)


@pytest.mark.slow
def test_traces_agree_with_the_time_domain_solver_on_another_grid():
    """The map is too coarse for the top of the pulse's band, so it has to be refined."""
    coarse, fine = disc(26, 5e-4), disc(116, 3e-4)
    ours = selfcompose.simulate(
        1500 - 80 * coarse,
        spacing="0.5mm",
        density=1000 - 90 * coarse,
        elements=ELEMENTS,
        sources=[0],
        **PULSE,
    ).arrays
    arguments = (1500 - 80 * fine, 3e-4, ELEMENTS, ours["pulse"], ours["time"], 5e5)
    theirs, uniform = (
        time_domain.record(*arguments, sources=[0], density=1000 - change * fine)[0]
        for change in (90, 0)
    )
    assert max(map(relative_error, ours["traces"][0, 1:], theirs[1:], strict=True)) < 0.005
    assert relative_error(ours["traces"][0, 1:], uniform[1:]) > 0.01
    assert not ours["traces"][0, 0].any()


@pytest.mark.slow
def test_the_command_writes_noisy_traces_of_water_that_match_the_hankel_function(tmp_path):
    np.save(tmp_path / "water.npy", np.full((20, 20), 1480.0))
    options = ("--spacing", "0.5mm", "--ring", 6, "--radius", "30mm", "--sources", "0", "--snr", 20)
    pulse = ("--traces", "--pulse", "400kHz", "--duration", "200us")
    files = (tmp_path / "water.npy", "-o", tmp_path / "out.h5", "--picture", tmp_path / "out.png")
    cli_json("simulate", *files, *options, *pulse)
    scan = {key: array.read() for key, array in open_data(tmp_path / "out.h5").arrays.items()}
    assert scan["time"][-1] == pytest.approx(200e-6, rel=0.01)
    hertz = np.fft.rfftfreq(4096, scan["time"][1]).clip(min=1)
    distances = np.linalg.norm(scan["elements"][2:5] - scan["elements"][0], axis=1)
    waves = -0.25j * special.hankel2(0, 2 * np.pi * np.outer(distances, hertz) / 1480)
    exact = np.fft.irfft(np.fft.rfft(scan["pulse"], 4096) * waves)[:, : len(scan["time"])]
    assert relative_error(scan["traces"][0, 2:5], exact) == pytest.approx(0.1, rel=0.06)


def test_pressure_with_varying_density_is_reciprocal_up_to_the_densities_at_its_ends():
    shape = ndimage.gaussian_filter(np.pad(np.ones((14, 14)), 11), 1.5).round(5)
    inside, outside = [0.00025, 0.00025], [0.0062, -0.00425]
    arrays = selfcompose.simulate(
        np.full(shape.shape, 1500.0),
        spacing="0.5mm",
        frequency="300kHz",
        density=1 + 0.2 * shape,
        elements=np.array([inside, outside]),
        fields=True,
    ).arrays
    data = arrays["data"][0]
    assert data[1, 0] / data[0, 1] == pytest.approx(1.2, rel=5e-3)
    assert arrays["field"][0, 1, 18, 18] == pytest.approx(data[1, 0], rel=5e-3)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((), "give either --frequency, or --traces"),
        (("--traces", "--pulse", "500kHz"), "--duration"),
        (("--frequency", "500kHz", "--pulse", "500kHz"), "give either"),
        (("--traces", "--pulse", "500kHz", "--duration", "200"), "check the units"),
        (("--traces", "--pulse", "500kHz", "--duration", "50us", "--fields"), "neither --fields"),
        (("--frequency", "500kHz", "--density", "ramp.npy"), "pad the maps with water"),
    ],
)
def test_settings_that_cannot_be_right_are_refused(options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("speed.npy", np.full((20, 20), 1500.0))
    np.save("ramp.npy", np.linspace(900, 1100, 400).reshape(20, 20))
    scanner = ("--spacing", "0.5mm", "--ring", 4, "--radius", "8mm")
    assert expected in refusal("simulate", "speed.npy", "-o", "out.h5", *scanner, *options)
    assert not (tmp_path / "out.h5").exists()
