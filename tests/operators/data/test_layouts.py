"""The same arrays, saved as public data sets save them, are the same samples."""

import h5py
import numpy as np
import pytest
from conftest import cli_json, refusal
from scipy.io import savemat

import selfcompose
from selfcompose import InputError
from selfcompose.io.arrays import Array
from selfcompose.io.maps import SPEED_KEYS, open_maps
from selfcompose.io.reading import open_data
from selfcompose.operators.data.inference import infer_layout
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.recall import recall_pairs
from selfcompose.operators.data.samples import Samples

RNG = np.random.default_rng(0)
SPEED = RNG.uniform(1400, 1600, (11, 8, 8))
FIELD = RNG.standard_normal((11, 6, 8, 16)).view(complex)
FLOW = RNG.standard_normal((6, 9, 8, 7, 2))
"""By trajectory, time, two axes and component."""


def read(data, **given):
    """All samples as training sees them, which a trained model must find again unaided."""
    reading = Reading(**given)
    inputs, targets = choose_keys(open_data(data), reading)
    layout = infer_layout(inputs, targets, reading)
    first, again = (
        [array.read() for array in Samples.of(arrays, layout).arrays]
        for arrays in ([*inputs, *targets], recall_pairs(open_data(data), layout, Reading()))
    )
    np.testing.assert_equal(again, first)
    return first


def folders(root, *names):
    for name in names:
        (root / name).mkdir()
    return [root / name for name in names]


def write_openbreastus(root):
    speeds, fields = folders(root, "speeds", "fields")
    for k, (speed, field) in enumerate(zip(SPEED, FIELD, strict=True)):
        savemat(speeds / f"train_{k}.mat", {"slice": speed[None]})
        savemat(fields / f"train_{k}_500k.mat", {"x": field})


def write_openbreastus_stack(root):
    savemat(root / "breast_test_speed.mat", {"breast_test": SPEED}, do_compression=True)
    for k, field in enumerate(FIELD):
        savemat(root / f"test_{k}.mat", {"x": field})


def write_ai4s(root):
    speeds, fields = folders(root, "speed", "field")
    for k, (speed, field) in enumerate(zip(SPEED, FIELD, strict=True), start=1):
        np.save(speeds / f"train_{k}.npy", speed)
        for part, values in enumerate(np.split(field, 3), start=1):
            np.save(fields / f"train_{k}_{part}.npy", values)


def write_one_file_a_sample(root):
    for k, (speed, field) in enumerate(zip(SPEED, FIELD, strict=True)):
        np.savez(root / f"sample{k}.npz", a=speed, u=field)


def write_numpy_shards(root):
    for k, rows in enumerate((slice(0, 6), slice(6, None))):
        np.save(root / f"x_{k}.npy", SPEED[rows])
        np.save(root / f"y_{k}.npy", FIELD[rows])


@pytest.mark.parametrize(
    "write",
    [
        write_openbreastus,
        write_openbreastus_stack,
        write_ai4s,
        write_one_file_a_sample,
        write_numpy_shards,
    ],
)
def test_samples_spread_over_files_are_put_together(write, tmp_path):
    write(tmp_path)
    np.testing.assert_equal(read(tmp_path), [SPEED, FIELD])
    np.testing.assert_equal(read(sorted(tmp_path.iterdir(), key=_number)), [SPEED, FIELD])


def _number(path):
    return int("0" + "".join(filter(str.isdecimal, path.stem)))


def test_a_folder_of_single_maps_is_a_stack(tmp_path):
    write_ai4s(tmp_path)
    np.testing.assert_equal(
        list(open_maps(tmp_path / "speed" / "*.npy", SPEED_KEYS, None, None)), SPEED
    )


def test_one_set_of_sources_serves_every_medium_when_asked(tmp_path):
    write_ai4s(tmp_path)
    np.save(tmp_path / "source.npy", FIELD[0])
    expected = [SPEED, np.broadcast_to(FIELD[0], FIELD.shape), FIELD]
    np.testing.assert_equal(read(tmp_path, many_sources=True), expected)
    with pytest.raises(InputError, match="many_sources=True"):
        read(tmp_path)


def test_the_well_gives_time_steps_as_channels_and_each_files_parameter(tmp_path):
    for number, rows in ((10.0, slice(0, 4)), (20.0, slice(4, 6))):
        with h5py.File(tmp_path / f"flow_Re_{number:.0f}.hdf5", "w") as file:
            file["t0_fields/pressure"], file["t1_fields/velocity"] = FLOW[rows, ..., 0], FLOW[rows]
            file["scalars/Re"], file["dimensions/time"] = number, np.arange(9.0)
            file.attrs["n_trajectories"] = len(FLOW[rows])
    keys = {"inputs": ["velocity[:, :3]", "pressure[:,0]", "Re"], "target": "Velocity[:, 3:5]"}
    expected = [FLOW[:, :3], FLOW[:, 0, ..., 0], [10] * 4 + [20] * 2, FLOW[:, 3:5]]
    np.testing.assert_equal(read(tmp_path, **keys), expected)
    unasked = selfcompose.inspect(tmp_path)["train"]
    assert unasked.startswith("6 trajectories of 9 frames")
    assert "'scalars/Re'" in unasked.partition("unused, though varying by sample")[2]


def test_poseidon_gives_a_later_state_from_the_first(tmp_path):
    states = np.moveaxis(FLOW, -1, 2)
    with h5py.File(tmp_path / "NS.nc", "w", track_order=True) as file:
        file.attrs["_NCProperties"] = "version=2"
        file["velocity"] = states
        for axis, name in enumerate(("sample", "time", "channel", "x", "y")):
            file.create_dataset(name, (states.shape[axis],), ">f4").make_scale(name)
            file["velocity"].dims[axis].attach_scale(file[name])
    found = read(tmp_path / "NS.nc", inputs=["velocity[:, 0]"], target="velocity[:, -1]")
    np.testing.assert_equal(found, [states[:, 0], states[:, -1]])


def test_files_that_may_hold_one_sample_or_several_are_settled_by_an_option(tmp_path):
    for k, trajectory in enumerate(FLOW[..., 0]):
        np.savez(tmp_path / f"run{k}.npz", x=trajectory[0], y=trajectory[1], all=trajectory)
    assert "--sample-axis files" in refusal("train", tmp_path, "-o", tmp_path / "out")
    assert "6 samples" in cli_json("inspect", tmp_path, "--sample-axis", "files")["train"]
    np.testing.assert_equal(
        read(tmp_path, sample_axis="files"), [FLOW[:, t, ..., 0] for t in (0, 1)]
    )
    assert read(tmp_path, sample_axis="first")[0].shape == (48, 7)
    steps = read(tmp_path, sample_axis="files", inputs=["all[:, :2]"], target="all[:, 2]")
    np.testing.assert_equal(steps, [FLOW[:, :2, ..., 0], FLOW[:, 2, ..., 0]])


def test_training_and_test_folders_are_never_merged(tmp_path):
    for folder in folders(tmp_path, "train", "test"):
        np.savez(folder / "pairs.npz", x=SPEED, y=FIELD)
    with pytest.raises(InputError, match="'test/x'"):
        read(tmp_path)
    assert len(read(tmp_path, inputs=["train/x"], target="train/y")[0]) == len(SPEED)


def test_subsampling_thins_the_grid_alone():
    found = read({"x": FLOW[:, 0], "y": FLOW[:, 1:4, ..., 0]}, subsample=2)
    np.testing.assert_equal(found, [FLOW[:, 0, ::2, ::2], FLOW[:, 1:4, ::2, ::2, 0]])


@pytest.mark.parametrize("index", [":, ::2, 1:-1", "..., 1", ":, -2, ..., :1", " : , 2 : 9 : 3 "])
def test_brackets_mean_what_they_mean_in_numpy(index):
    expected, picked = eval(f"FLOW[{index}]"), open_data({"u": FLOW}).get(f"u[{index}]")
    np.testing.assert_equal(picked.read(), expected)
    np.testing.assert_equal(picked.read(slice(2, 4), slice(1, None)), expected[2:4, 1:])


@pytest.mark.parametrize(
    "index",
    [":3", "0", ":, 9", ":, :10", ":, 4:4", ":, ::0", ":, ::-1", ":,0,0,0,0,0", ":, exit()"],
)
def test_brackets_that_do_not_fit_are_refused(index):
    with pytest.raises(InputError, match=r"has shape \(6, 9"):
        open_data({"u": FLOW}).get(f"u[{index}]")


def test_an_input_never_stands_in_for_the_target_of_the_same_name():
    inputs, targets = choose_keys(open_data({"x/data": SPEED, "y/data": 2 * SPEED}), Reading())
    with pytest.raises(InputError, match="two arrays"):
        recall_pairs(
            open_data({"x/data": SPEED}), infer_layout(inputs, targets, Reading()), Reading()
        )


def layout_of(*shapes, **reading):
    *inputs, target = (Array.of("file", f"k{i}", np.zeros(s)) for i, s in enumerate(shapes))
    return infer_layout(inputs, [target], Reading(**reading))


@pytest.mark.parametrize(
    ("shapes", "reading", "grid", "channels"),
    [
        ([(9, 8, 8), (9, 1, 8, 8)], {}, (8, 8), (1, 1)),
        ([(9, 8, 7, 3), (9, 8, 7)], {}, (8, 7), (3, 1)),
        ([(9, 2, 8, 7), (9, 2, 8, 7)], {}, (8, 7), (2, 2)),
        ([(9, 16), (9, 17, 16)], {}, (16,), (1, 17)),
        ([(9, 8, 8, 10), (9, 8, 8, 20)], {}, (8, 8), (10, 20)),
        ([(9, 6, 7, 8), (9, 6, 7, 8)], {}, (6, 7, 8), (1, 1)),
        ([(9, 6, 7, 8), (9, 6, 7, 8)], {"dims": 2, "channel_axis": "first"}, (7, 8), (6, 6)),
        ([(8, 8, 50), (8, 8, 50)], {"sample_axis": "last"}, (8, 8), (1, 1)),
    ],
)
def test_axes_are_understood(shapes, reading, grid, channels):
    layout = layout_of(*shapes, **reading)
    assert (layout.grid, (layout.inputs[0].channels, layout.targets[0].channels)) == (
        grid,
        channels,
    )


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(9, 16), (9, 16, 16)], "channel_axis"),
        ([(8, 8, 50), (8, 8, 50)], "sample_axis"),
        ([(9, 8, 8), (9, 16, 16)], "share no grid"),
        ([(9, 8, 8), (9, 8, 7)], "share no grid|different grids"),
    ],
)
def test_ambiguous_or_unrelated_axes_are_refused(shapes, message):
    with pytest.raises(InputError, match=message):
        layout_of(*shapes)
