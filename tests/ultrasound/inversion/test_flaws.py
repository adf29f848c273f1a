"""A flawed scan gives the right image or a refusal that names the flaw, and a sound one passes."""

import re
from functools import cache

import numpy as np
import pytest
from conftest import cli_json, refusal, relative_error

import selfcompose
from selfcompose import ConvergenceError, InputError, SelfComposeError
from selfcompose.io.reading import open_data
from selfcompose.ultrasound.inversion import descent, stages
from selfcompose.ultrasound.recordings import far_pairs, with_noise

COUNT, MUTE = 60, 0.015
SCAN = {"spacing": 1e-3, "frequency": [2.5e5, 3e5], "ring": COUNT, "radius": 0.034}
OPTIONS = ("--shape", "60,60", "--spacing", "1mm", "--mute", "15mm")


def lump(radius, x=0, y=0):
    """A disc with a soft edge. Lengths are in millimetres."""
    rows, columns = np.indices((60, 60)) - 29.5
    return (np.exp(-((np.hypot(rows - x, columns - y) / radius) ** 10))).round(4)


TISSUES = {
    "plain": -60 * lump(16) + 100 * lump(4, -5, 3),
    "faint rim": -9 * lump(22) + 120 * lump(5, 3, 2),
    "apart": -90 * lump(8, -9) + 12 * lump(4, 17, 6),
    "wide": -60 * lump(26.5) + 100 * lump(4, -5, 3),
}
TRUTH = 1500 + TISSUES["plain"]


@cache
def record(tissue="plain", water=1500, snr=None):
    if snr is None:
        return selfcompose.simulate(water + TISSUES[tissue], **SCAN, random_amplitudes=True).arrays
    scan, rng = record(tissue, water), np.random.default_rng(1)
    far = far_pairs(scan["elements"], scan["sources"], MUTE)
    return scan | {"data": np.stack([with_noise(rng, part, far, snr) for part in scan["data"]])}


def invert(scan, output=None, **options):
    settings = {"shape": (60, 60), "spacing": 1e-3, "mute": MUTE}
    return selfcompose.invert(scan, output, **settings | options)


def error(result, truth=TRUTH):
    return np.sqrt(np.mean((result.speed - truth) ** 2))


def some_pairs(share):
    return np.random.default_rng(2).random((COUNT, COUNT)) < share


@pytest.mark.slow
def test_a_sound_scan_needs_no_correction_and_its_progress_is_even():
    fractions = [0.0]
    result = invert(record(), progress=lambda fraction, status: fractions.append(fraction))
    assert error(result) < 1
    assert (result.corrections, result.dead) == ([], [])
    assert repr(result).startswith("Inversion(60 x 60 points at 1 mm; 14")
    np.testing.assert_array_equal(result, result.speed)
    assert fractions[-1] == 1
    np.testing.assert_allclose(fractions, np.linspace(0, 1, len(fractions)), atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("stride", [1, 2])
def test_sources_counted_from_one_are_mended(stride):
    scan = record()
    scan = scan | {"data": scan["data"][:, ::stride], "sources": scan["sources"][::stride] + 1}
    result = invert(scan)
    assert error(result) < 1
    assert "numbered from 1" in result.corrections[0]
    with pytest.raises(InputError, match="unclear how `dead` is numbered"):
        invert(scan, dead=[4])


@pytest.mark.parametrize("offset", [-1, 2, 3])
def test_other_numberings_of_the_sources_are_refused(offset):
    scan = record(snr=10)
    with pytest.raises(InputError, match=re.escape(f"with {-offset:+d} added")):
        invert(scan | {"data": scan["data"][:, 4:50], "sources": scan["sources"][4:50] + offset})


@pytest.mark.slow
@pytest.mark.parametrize(("share", "filler"), [(0.02, 0), (0.5, 0), (0.2, 9.97e36)])
def test_zeros_and_fill_values_are_left_out_and_counted(share, filler):
    scan, missing = record(), some_pairs(share)
    result = invert(scan | {"data": np.where(missing, filler, scan["data"])})
    assert error(result) < 1
    count = np.sum(missing & far_pairs(scan["elements"], scan["sources"], MUTE))
    assert result.corrections[0].startswith(f"{count:,} pairs")


@pytest.mark.slow
def test_nan_is_left_out_at_dead_muted_and_unmeasured_pairs():
    scan, missing = record(), some_pairs(0.2)
    data = np.where(missing | np.eye(COUNT, dtype=bool), np.nan, scan["data"])
    data[:, 9] = data[:, :, 9] = np.nan
    scan = scan | {"data": data, "measured": (~missing).astype(np.uint8)}
    result = invert(scan, dead=[9])
    assert error(result) < 1
    assert (result.corrections, result.dead) == ([], [9])
    with pytest.raises(InputError, match="must be finite"):
        invert(scan)
    with pytest.raises(InputError, match="'measured' has shape"):
        invert(scan | {"measured": missing[1:]})


def test_unmeasured_pairs_that_hold_noise_are_refused():
    noise = record(snr=20)["data"] - record()["data"]
    with pytest.raises(InputError, match="Mark unmeasured pairs"):
        invert(record() | {"data": record()["data"] * ~some_pairs(0.1) + noise})


@pytest.mark.parametrize(
    ("stated", "snr"),
    [
        (1530, None),
        (1420, 10),
        pytest.param(1497, None, marks=pytest.mark.slow),
        pytest.param(1507, 10, marks=pytest.mark.slow),
    ],
)
def test_a_wrong_water_speed_is_refused_with_the_right_one(stated, snr):
    with pytest.raises(SelfComposeError, match="water's speed does not agree") as caught:
        invert(record(snr=snr) | {"background": stated})
    suggested = float(re.search(r"background=([\d.]+\d)", str(caught.value))[1])
    assert suggested == pytest.approx(1500, abs=2.5 if snr else 0.7)


def test_a_wrong_radius_is_refused_with_the_factor_that_mends_it():
    with pytest.raises(InputError, match="ring has another size") as caught:
        invert(record() | {"elements": record()["elements"] / 1.02})
    factor = float(re.search(r"'elements' by ([\d.]+\d)", str(caught.value))[1])
    assert factor == pytest.approx(1.02, abs=5e-4)


@pytest.mark.slow
def test_the_waters_speed_comes_from_the_scan_or_the_option_and_is_written(tmp_path):
    scan, truth = record(water=1482), 1482 + TISSUES["plain"]
    assert error(invert(scan), truth) < 1
    np.savez(tmp_path / "scan.npz", **scan | {"background": 1500})
    command = ("invert", tmp_path / "scan.npz", "-o", tmp_path / "image.h5", *OPTIONS)
    assert "--background 148" in refusal(*command)
    assert cli_json(*command, "--background", 1482)["background"] == 1482
    written = open_data(tmp_path / "image.h5")
    assert written.get("background").read() == 1482
    assert relative_error(written.get("speed").read() - 1482, TISSUES["plain"]) < 0.05


@pytest.mark.slow
def test_echoes_of_tissue_near_the_ring_are_not_taken_for_wrong_water():
    assert error(invert(record("wide")), 1500 + TISSUES["wide"]) < 2


@pytest.mark.slow
@pytest.mark.parametrize(("tissue", "rows", "columns"), [("plain", 26, 30), ("apart", 24, 60)])
def test_an_image_smaller_than_the_tissue_shows_its_own_part(tissue, rows, columns):
    part = np.s_[30 - rows // 2 : 30 + rows // 2, 30 - columns // 2 : 30 + columns // 2]
    truth, whole = 1500 + TISSUES[tissue][part], invert(record(tissue)).speed[part]
    small = invert(record(tissue), shape=(rows, columns))
    assert error(small, truth) < min(2, 1.2 * np.sqrt(np.mean((whole - truth) ** 2)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tissue", "snr", "faint"),
    [("faint rim", 10, lump(19) - lump(12) > 0.5), ("apart", 20, lump(3, 17, 6) > 0.5)],
)
def test_faint_tissue_beside_strong_tissue_is_imaged_in_noise(tissue, snr, faint):
    found = invert(record(tissue, snr=snr)).speed - 1500
    assert found[faint].mean() == pytest.approx(TISSUES[tissue][faint].mean(), rel=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(("bound", "speed", "snr"), [("min", 1445, 10), ("max", 1525, None)])
def test_speeds_held_at_a_bound_are_refused(bound, speed, snr):
    with pytest.raises(ConvergenceError, match=f"bound of {speed} m/s.*`{bound}_speed`"):
        invert(record(snr=snr), **{f"{bound}_speed": speed})


@pytest.mark.slow
def test_bounds_at_the_true_extremes_are_accepted_in_noise():
    assert error(invert(record(snr=10), min_speed=1440, max_speed=1540)) < 5


def test_a_geometry_that_does_not_surround_the_tissue_is_named():
    scan = record()
    line = np.stack([np.linspace(-0.03, 0.03, COUNT), np.full(COUNT, 0.03)], axis=1)
    arc = {key: scan[key][:31] for key in ("elements", "sources")}
    for flawed in (
        scan | {"elements": line},
        scan | arc | {"data": scan["data"][:, :31, :31]},
        scan | {"data": scan["data"] * np.outer(*[np.arange(COUNT) < 30] * 2)},
    ):
        with pytest.raises(InputError, match="geometry must be a ring"):
            invert(flawed)


@pytest.mark.slow
def test_the_misfit_is_that_of_the_image_when_later_sweeps_diverge(monkeypatch):
    monkeypatch.setattr(stages, "_SETTLED", 1e-9)
    monkeypatch.setattr(stages, "_SETTLED_IN_NOISE", 0)
    steps = []

    def lengthen_later_steps(fraction, status):
        steps.append(status)
        if len(steps) == 10:
            monkeypatch.setattr(descent, "_RISE", 0)
            monkeypatch.setattr(descent, "_BACKING_OFF", 0.4)

    scan = record(snr=30)
    result = invert(scan, progress=lengthen_later_steps)
    far = far_pairs(scan["elements"], scan["sources"], MUTE)
    data, model = (
        far * scan["data"],
        far * selfcompose.simulate(result.speed, **SCAN).arrays["data"],
    )
    model *= (np.vecdot(model, data) / np.vecdot(model, model))[..., None]
    expected = np.mean([relative_error(*pair) for pair in zip(model, data, strict=True)])
    assert result.history[-1][1] > 2 * expected
    assert result.misfit == pytest.approx(expected, rel=0.03)


def test_no_input_and_no_existing_picture_is_destroyed(tmp_path):
    np.savez(tmp_path / "scan.npz", **record())
    np.save(tmp_path / "map.npy", TRUTH)
    (tmp_path / "linked.png").hardlink_to(tmp_path / "map.npy")
    (tmp_path / "photo.png").write_bytes(b"mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for name, role in [("scan.npz", "start"), ("map.npy", "start"), ("linked.h5", "truth")]:
        given = {role: tmp_path / "map.npy", "overwrite": True}
        with pytest.raises(InputError, match="is also an input"):
            invert(tmp_path / "scan.npz", tmp_path / name, **given)
    with pytest.raises(InputError, match=r"photo\.png already exists"):
        invert(tmp_path / "scan.npz", tmp_path / "photo.h5")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_a_picture_that_appears_during_the_inversion_is_kept(tmp_path):
    photo = tmp_path / "image.png"
    with pytest.raises(InputError, match="already exists"):
        invert(record(), tmp_path / "image.h5", progress=lambda *_: photo.write_bytes(b"mine"))
    assert photo.read_bytes() == b"mine"
