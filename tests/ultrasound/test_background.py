"""The speed outside a map is read from its border, or the map is refused."""

import h5py
import numpy as np
import pytest
import torch
from conftest import cli_json, relative_error
from scipy.special import hankel1

import selfcompose
from selfcompose import InputError
from selfcompose.ultrasound.waves.background import speed_at_border

SCAN = {"spacing": "1mm", "frequency": "250kHz"}
NOISE = np.random.default_rng(0).standard_normal((80, 80))
ROWS, COLUMNS = np.indices((80, 80))
CORNER = (ROWS < 45) & (COLUMNS < 45)


def in_water(speed, distance):
    return 0.25j * hankel1(0, 2 * np.pi * 250e3 / speed * distance)


def test_each_map_of_a_stack_lies_in_its_own_water_and_the_file_says_so(tmp_path):
    speeds = [1470.0, 1523.5]
    np.save(tmp_path / "stack.npy", np.stack([np.full((20, 20), speed) for speed in speeds]))
    options = ("--spacing=1mm", "--frequency=250kHz", "--ring=2", "--radius=40mm")
    found = cli_json("simulate", tmp_path / "stack.npy", "-o", tmp_path / "out.h5", *options)
    assert (found["background"], found["read_as"]) == (speeds, "a stack of 2 maps of 20x20 points")
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file["background"][()].tolist(), file.attrs["dims"]) == (speeds, 2)
        assert relative_error(file["data"][:, 0, 0, 1], in_water(np.array(speeds), 0.08)) < 1e-5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_prepared_medium_takes_its_border_too(dtype):
    medium = selfcompose.load("usct").prepare(np.full((20, 20), 1482.3, dtype), **SCAN)
    assert medium.background == pytest.approx(1482.3)
    data = medium.record([[-0.04, 0]], [[0.04, 0]])
    assert data.item() == pytest.approx(in_water(1482.3, 0.08), rel=1e-4)


def test_a_given_background_wins():
    scan = selfcompose.simulate(
        np.full((20, 20), 1470), **SCAN, ring=2, radius=0.04, background=1500
    )
    assert scan.background == scan.arrays["background"] == 1500
    # The path runs through 20 mm of the slower square, which delays it by about 0.43 radians.
    assert 0.3 < np.angle(scan.arrays["data"][0, 0, 1] / in_water(1500, 0.08)) < 0.6


@pytest.mark.parametrize(
    "speed",
    [
        1480 + 2 * NOISE,
        np.rint(1480 + NOISE),
        1480 + 1e-4 * NOISE,
        np.where(CORNER, 1420, 1480),
        np.where(CORNER, 1420 + 5 * NOISE, 1480 + NOISE),
        np.where(ROWS < 5, 1480, 1600 + 30 * ROWS + COLUMNS),
        np.pad(np.full((6, 6, 6), 1400), [(0, 4), (2, 2), (2, 2)], constant_values=1480),
    ],
    ids=["noise", "whole", "rounding", "tissue", "both noisy", "sea on rock", "volume"],
)
def test_water_is_found_beside_noise_and_tissue(speed):
    assert speed_at_border(torch.tensor(speed * 1.0), "it") == 1480


@pytest.mark.parametrize(
    "speed",
    [
        1500 + 20.0 * ROWS,
        1500 + 20.0 * ROWS + COLUMNS,
        np.where(ROWS < 44, 1420.0, 1480.0),
        np.where(ROWS < 60, 1420 + 3 * NOISE, 1480.0),
    ],
    ids=["gradient", "slanted gradient", "two layers", "mostly tissue"],
)
def test_a_border_that_shows_no_one_medium_is_refused(speed, tmp_path):
    for call in (
        lambda: selfcompose.simulate(speed, **SCAN),
        lambda: selfcompose.load("usct").prepare(speed, **SCAN),
        lambda: selfcompose.finetune(speed, tmp_path / "run", **SCAN),
        lambda: selfcompose.calibrate(speed, NOISE + 1j, **SCAN),
    ):
        with pytest.raises(InputError, match=r"border.*background="):
            call()


def test_calibrate_takes_the_border_too():
    speed = np.where(np.hypot(ROWS - 30, COLUMNS - 45) < 9, 1440.0, 1470.0)
    made = selfcompose.simulate(speed, **SCAN, ring=2, radius=0.03, fields=True, background=1470)
    found = selfcompose.calibrate(speed, 2j * made.arrays["field"][0], **SCAN)
    assert found.background == 1470
    assert found.scale == pytest.approx(2j, rel=0.02)
