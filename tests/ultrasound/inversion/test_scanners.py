"""From a flawed scanner's traces to an image. The traces come from the time-domain solver."""

import json
from functools import cache

import h5py
import numpy as np
import pytest
from conftest import cli_json, refusal, relative_error
from scipy import special
from scipy.io import savemat
from ultrasound.scanner import WATER, Scanner

import selfcompose
from selfcompose import ConvergenceError, InputError
from selfcompose.io.reading import open_data
from selfcompose.ultrasound.inversion.rays import ray_image
from selfcompose.ultrasound.inversion.settings import Imaging, open_recording
from selfcompose.ultrasound.inversion.streaks import without_streaks

pytestmark = pytest.mark.slow

SCANNER = Scanner(count=40, radius=0.024, centre=3.5e5, duration=74e-6, spacing=6e-4, width=2e-3)
PHANTOM = SCANNER.phantom(5, sharp=False)
POSITIONS = SCANNER.displaced(np.random.default_rng(0))
ELECTRONICS = SCANNER.electronics(np.random.default_rng(1))
DEAD = np.flatnonzero(ELECTRONICS[0, :, 0] == 0).tolist()
IMAGE = {"shape": (48, 48), "spacing": 1e-3}
FEW = [f"{khz}kHz" for khz in range(230, 481, 50)]


@cache
def clean(water=False):
    if water:
        return SCANNER.record(np.full_like(PHANTOM["speed"], WATER), POSITIONS, width=SCANNER.width)
    maps = {key: PHANTOM[key] for key in ("attenuation", "density")}
    return SCANNER.record(PHANTOM["speed"], POSITIONS, width=SCANNER.width, **maps)


def scan(water=False, snr=25):
    rng = np.random.default_rng(int(water))
    return SCANNER.scan(SCANNER.flawed(clean(water), ELECTRONICS, rng, snr))


def recording(data, water=None, **options):
    unset = dict.fromkeys(["shape", "spacing", "mute", "background", "frequency"])
    usual = {"min_speed": 1300, "max_speed": 1800, "tv": 1, "dead": (), "attenuation": False}
    return open_recording(data, water, Imaging(**unset | usual | options))[0]


def error(speed):
    return np.sqrt(np.mean((speed - SCANNER.sampled(PHANTOM["speed"], **IMAGE)) ** 2))


def test_a_flawed_scanner_gives_speed_attenuation_and_a_report_of_its_flaws(tmp_path):
    flawed, water = scan(), scan(water=True)
    for name, arrays in (("scan", flawed), ("water", water)):
        arrays["traces"][:, 11] *= -1
        np.savez(tmp_path / name, **arrays)
    files = (tmp_path / "scan.npz", "-o", tmp_path / "image.h5", "--water", tmp_path / "water.npz")
    figures = cli_json("invert", *files, "--shape", "48,48", "--spacing", "1mm", "--attenuation")
    image = open_data(tmp_path / "image.h5")
    assert error(image.get("speed").read()) < 3
    assert image.get("background").read() == pytest.approx(WATER, abs=2)
    labels = SCANNER.sampled(PHANTOM["labels"], **IMAGE, order=0)
    true, found = SCANNER.sampled(PHANTOM["attenuation"], **IMAGE), image.get("attenuation").read()
    # These regions are only one or two wavelengths wide, so they bleed into each other.
    for tissue in (2, 3, 4):
        within = labels == tissue
        assert found[within].mean() == pytest.approx(true[within].mean(), rel=0.25)

    report = json.loads((tmp_path / "image.report.json").read_text())
    assert figures["dead"] == DEAD
    assert report["left_out"]["elements"] == {str(number): "silent" for number in DEAD}
    assert "reversed polarity, which was undone: 11" in figures["corrections"][-1]
    assert sum(report["left_out"]["pairs"].values()) + report["left_out"]["pairs_used"] == 40**2
    calibration, receivers = report["calibration"], report["calibration"]["receivers"]
    assert relative_error(calibration["offsets"], POSITIONS - SCANNER.ring) < 0.3
    responses = ELECTRONICS[1, receivers["elements"]]
    hertz = 1 / (2 * len(SCANNER.time) * SCANNER.time[1])
    assert np.std(receivers["gain_db"] - 20 * np.log10(np.abs(responses[:, 0]))) < 0.2
    assert np.std(receivers["delay"] + np.angle(responses[:, 1]) / (2 * np.pi * hertz)) < 3e-8
    sines = np.sin(np.radians(calibration["directivity_angles"]))
    lobe = np.sinc(SCANNER.width * figures["frequencies"][-1] / WATER * sines)
    np.testing.assert_allclose(calibration["directivity_db"][1], 20 * np.log10(lobe), atol=0.4)


def test_without_water_an_interrupted_inversion_calibrates_itself_to_the_same_image(tmp_path):
    options, steps = IMAGE | {"frequency": FEW[::2]}, []
    whole = selfcompose.invert(scan(), **options)
    assert error(whole.speed) < 5
    assert whole.background == pytest.approx(WATER, abs=2.5)

    def interrupt(fraction, status):
        steps.append(status)
        if len(steps) == len(whole.history) - 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        selfcompose.invert(scan(), tmp_path / "image.npy", **options, progress=interrupt)
    resumed = selfcompose.invert(scan(), tmp_path / "image.npy", **options, progress=interrupt)
    assert len(steps) == len(whole.history)
    np.testing.assert_array_equal(resumed.speed, whole.speed)


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_matlab_files_of_whole_numbers_with_pick_up_give_the_same_data(version, tmp_path):
    plain = scan()
    early = np.random.default_rng(3).normal(0, plain["traces"][0, 20, :40].std(), (40, 40, 30))
    counts = np.concatenate([early, plain["traces"]], axis=2)
    counts = np.rint(2048 + 1500 * counts / np.abs(counts[0, 4:-4]).max()).clip(0, 4095)
    counts[:, :, 30:33] = [4095, 0, 4095]
    arrays = {
        "full_dataset": counts.T.astype(np.int16),
        "time": (np.arange(counts.shape[2])[None] - 50) * SCANNER.time[1],
        "transducerPositionsXY": (SCANNER.ring + np.array([0.004, -0.002])).T,
    }
    if version == "5":
        savemat(tmp_path / "scan.mat", arrays)
    else:
        with h5py.File(tmp_path / "scan.mat", "w", userblock_size=512) as file:
            for key, values in arrays.items():
                file[key] = values.T
                file[key].attrs["MATLAB_class"] = np.bytes_(str(values.dtype))
    ours, theirs = (recording(data, frequency=FEW) for data in (plain, tmp_path / "scan.mat"))
    np.testing.assert_array_equal(theirs.pairs.mask, ours.pairs.mask)
    for a, b in zip(*(r.data[:, r.pairs.mask] for r in (ours, theirs)), strict=True):
        assert relative_error(b * np.vdot(b, a) / np.vdot(b, b), a) < 0.02


def test_each_kind_of_bad_channel_is_named():
    flawed, rng = scan(), np.random.default_rng(4)
    traces, peak = flawed["traces"], np.abs(flawed["traces"][0, 10:30]).max()
    traces[:, 3] = np.nan
    traces[:, 7] = traces[:, 7].clip(-0.1 * peak, 0.1 * peak)
    traces[:, 15] = 5 * peak * rng.standard_normal(traces[:, 15].shape)
    traces[20, 2] = traces[20, 2].clip(max=0.1 * traces[20, 2].max())
    found = recording(flawed).screened
    expected = {3: "blank", 15: "only noise"} | dict.fromkeys(DEAD, "silent")
    assert found.failed == expected
    rail = np.abs(traces[:, 7]).max()
    often = np.sum(np.abs(traces[:, 7]) == rail, axis=1) > 1
    assert not (found.used[:, 7] & often).any()
    assert np.argwhere(np.delete(found.left_out["clipped"], 7, axis=1)).tolist() == [[20, 2]]


def test_a_measured_water_speed_gives_the_rings_radius():
    found = recording(scan() | {"elements": 1.02 * SCANNER.ring}, background=WATER).scanner
    assert found.background == WATER
    assert np.linalg.norm(found.elements, axis=1).mean() == pytest.approx(0.024, rel=2e-3)
    with pytest.raises(InputError, match="does not agree with the ring's radius"):
        recording(scan() | {"background": 1480})


def test_spreading_in_three_dimensions_and_any_phases_of_the_receivers_are_calibrated():
    hertz, rng = np.array([3e5, 3.5e5, 4e5]), np.random.default_rng(5)
    distances = np.linalg.norm(POSITIONS[:, None] - POSITIONS, axis=2) + np.eye(40)
    waves = np.exp(2j * np.pi * hertz[:, None, None] * distances / 1490) / distances
    data = waves * np.exp(2j * np.pi * rng.random((3, 1, 40)))
    found = recording({"data": data, "frequencies": hertz, "elements": SCANNER.ring}).scanner
    assert found.background == pytest.approx(1490, abs=2)
    # Each end takes half of the further 1 / √d, and on a ring d is proportional to the cosine.
    assert found.calibration.directivity[0] == pytest.approx(-0.25, abs=0.02)


@pytest.mark.parametrize(
    ("change", "options", "expected"),
    [
        (lambda s: {"time": 1e6 * s["time"]}, (), "'time' in seconds"),
        (lambda s: {"elements": 1e3 * s["elements"]}, (), "in metres"),
        (lambda s: {"time": s["time"] ** 1.1}, (), "evenly spaced"),
        (lambda s: {"traces": s["traces"].T}, (), "(source, element, time) = (40, 40, 207)"),
        (lambda s: {"traces": s["traces"][..., :95], "time": s["time"][:95]}, (), "too short"),
        (lambda s: {"traces": s["traces"][:, np.arange(40) * 7 % 40]}, (), "data's order"),
        (lambda s: {}, ("--frequency", "1.3MHz"), "none at 1300 kHz"),
        (lambda s: {}, ("--water", "scan.npz"), "not a scan of water alone"),
    ],
)
def test_traces_that_cannot_be_right_are_refused(change, options, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("scan.npz", **scan() | change(scan()))
    assert expected in refusal("invert", "scan.npz", "-o", "image.h5", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["scan.npz"]


def test_an_image_from_very_noisy_traces_fails():
    with pytest.raises(ConvergenceError, match="too noisy"):
        selfcompose.invert(scan(snr=3), **IMAGE, frequency=FEW[1:3])


@pytest.mark.parametrize("geometry", ["arc", "arrays"])
def test_open_geometries_are_imaged_and_their_gaps_are_stated(geometry):
    x, y = np.indices((40, 40)) - 19.5
    truth = 1500 + (40 * np.exp(-((np.hypot(x, y) / 6) ** 4))).round(2)
    angles, along = np.radians(np.linspace(-135, 135, 44)), np.linspace(-0.025, 0.025, 22)
    elements, gap = {
        "arc": (0.028 * np.stack([np.cos(angles), np.sin(angles)], 1), 0),
        "arrays": (np.array([(side, y) for side in (-0.025, 0.025) for y in along]), 90),
    }[geometry]
    arrays = selfcompose.simulate(
        truth, spacing="1mm", frequency=["250kHz", "300kHz"], elements=elements
    ).arrays
    image = selfcompose.invert(arrays, shape=(40, 40), spacing="1mm")
    # Leaving the missing directions empty would give an error of about 0.65.
    assert relative_error(image.speed - 1500, truth - 1500) < 0.5
    ((start, stop),) = image.report["coverage"]["missing_degrees"]
    assert ((start + stop) / 2 - gap + 90) % 180 == pytest.approx(90, abs=6)
    assert stop - start == pytest.approx(75, abs=16)
    assert "not quantitative" in image.summary()["coverage"]


def test_the_start_has_the_outline_of_fat_that_delays_by_two_cycles():
    """The data are the exact series for a disc, whose fat has a radius of 50 mm."""
    hertz, orders = np.array([5e5, 5.5e5, 6e5]), np.arange(-170, 171)
    angles = 2 * np.pi * np.arange(256) / 256
    rows = []
    for k in 2 * np.pi * hertz / 1500:
        outer, inner = k * 0.05, k * 0.05 * 1500 / 1420
        slope = inner / outer * special.jvp(orders, inner) / special.jv(orders, inner)
        top = special.jvp(orders, outer) - slope * special.jv(orders, outer)
        bottom = special.h1vp(orders, outer) - slope * special.hankel1(orders, outer)
        terms = -top / bottom * special.hankel1(orders, k * 0.1) ** 2
        direct = special.hankel1(0, 2 * k * 0.1 * np.sin(angles / 2) + 1e-9)
        rows.append(direct + np.exp(1j * np.outer(angles, orders)) @ terms)
    data = np.array(rows)[:, np.subtract.outer(range(256), range(256)) % 256]
    elements = 0.1 * np.stack([np.cos(angles), np.sin(angles)], 1)
    found = recording({"data": data, "frequencies": hertz, "elements": elements})
    speed, is_outlined = ray_image(found, (201, 201), 1e-3)
    assert is_outlined
    assert np.sqrt(np.sum(speed < 1460) / np.pi) == pytest.approx(50, abs=3)
    assert np.sum(1 / speed[100] - 1 / 1500) * 500 == pytest.approx(1.88, abs=0.2)


def test_a_thin_slow_streak_is_filled_from_its_flanks_and_fat_is_left():
    contrast = np.full((60, 60), 0.11)
    contrast[20:40, 10:50] = -0.06
    assert without_streaks(contrast, 0.165, 6) is None
    streaked = contrast.copy()
    streaked[29:32, 20:40] = 0.3
    np.testing.assert_array_equal(without_streaks(streaked, 0.165, 6), contrast)


@pytest.mark.cuda
def test_the_gpu_gives_the_cpus_image():
    on_cpu, on_gpu = (
        selfcompose.invert(scan(), **IMAGE, frequency=FEW, attenuation=True, device=device)
        for device in ("cpu", "cuda")
    )
    assert np.sqrt(np.mean((on_gpu.speed - on_cpu.speed) ** 2)) < 0.5
    assert relative_error(on_gpu.attenuation, on_cpu.attenuation) < 0.05
