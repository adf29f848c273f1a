import h5py
import numpy as np
import pytest
import xarray

import selfcompose
from selfcompose import InputError
from selfcompose.io.reading import open_data
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.placing import Placed
from selfcompose.operators.data.series import find_training_data, require_no_picked_frames
from selfcompose.operators.data.windows import Windows, held_out

U = np.random.default_rng(0).standard_normal((6, 9, 8, 7)).astype(np.float32)
"""By trajectory, time and two axes."""


def found(data, **reading):
    reading = Reading(**reading)
    return find_training_data(Placed.for_training(open_data(data), reading), reading)


def assert_holds(series, expected, field=0):
    for one, frames in zip(series.members, expected, strict=True):
        np.testing.assert_array_equal(one.fields[field].read(), frames)


@pytest.mark.parametrize(
    ("data", "reading", "expected"),
    [
        ({"u": U}, {}, U),
        ({"u": U[..., 0]}, {}, U[..., 0]),
        ({"u": U[..., :2]}, {}, U[..., :2]),
        ({"u": np.moveaxis(U, 1, -1)}, {"time_axis": "last"}, U),
        ({"u": np.moveaxis(U, 1, -1), "t": np.arange(9.0)}, {}, U),
        ({"u": U[0]}, {"dims": 2}, U[:1]),
        ({"u": U[0], "time": np.arange(9.0)}, {}, U[:1]),
        ({"u": U[0, ..., 0]}, {"time_axis": "second"}, U[:1, ..., 0]),
        ({"u": U[0, ..., 0].T}, {"time_axis": "last"}, U[:1, ..., 0]),
        ({"0/u": U[0], "1/u": U[1, :5]}, {"dims": 2}, [U[0], U[1, :5]]),
    ],
)
def test_each_way_of_storing_gives_the_same_trajectories(data, reading, expected):
    assert_holds(found(data, trajectory="u", **reading), expected)


def test_every_window_is_a_sample_with_its_own_fixed_inputs(tmp_path):
    for number, frames in enumerate((9, 4, 6)):
        np.savez(
            tmp_path / f"run{number}.npz", u=U[number, :frames], nu=number + 0.5, bed=U[number, -1]
        )
    series = found(tmp_path, trajectory="u", inputs=("nu", "bed"), history=3, dims=2)
    windows = Windows.of(series)
    past, nu, bed, target = (array.read() for array in (*windows.inputs(), *windows.targets()))
    places = [(n, t) for n, frames in enumerate((9, 4, 6)) for t in range(frames - 3)]
    np.testing.assert_array_equal(past, [U[n, t : t + 3] for n, t in places])
    np.testing.assert_array_equal(target, [U[n, t + 3] for n, t in places])
    np.testing.assert_array_equal(bed, [U[n, -1] for n, _ in places])
    assert nu.tolist() == [n + 0.5 for n, _ in places]


def test_validation_shares_no_target_with_training():
    training, validation = held_out(found({"u": U}, trajectory="u"), 0.34, 64, seed=0)
    firsts = [
        {one.fields[0].read().flat[0] for one in part.members} for part in (training, validation)
    ]
    assert (len(firsts[0]), len(firsts[1]), len(firsts[0] | firsts[1])) == (4, 2, 6)
    parts = held_out(found({"u": U[0]}, trajectory="u", dims=2, history=2), 0.34, 64, seed=0)
    for part, frames in zip(parts, (U[0, 2:6], U[0, 6:]), strict=True):
        np.testing.assert_array_equal(Windows.of(part).targets()[0].read(), frames)


def test_netcdf_needs_no_options(tmp_path):
    axes = ("time", "lat", "lon")
    variables = {"u": (axes, U[0]), "v": (axes, U[1]), "depth": (axes[1:], U[2, 0])}
    xarray.Dataset(variables, {"time": 6.0 * np.arange(9)}).to_netcdf(tmp_path / "sea.nc")
    series = found(tmp_path / "sea.nc")
    assert [field.key for field in series.layout.inputs] == ["u history", "v history", "depth"]
    assert (series.layout.grid, series.layout.stepping.time_step) == ((8, 7), 6)
    assert_holds(series, U[1:2], field=1)


def test_a_time_axis_with_no_coordinates_has_no_known_step(tmp_path):
    xarray.Dataset({"u": (("run", "time", "y", "x"), U)}).to_netcdf(tmp_path / "bare.nc")
    series = found(tmp_path / "bare.nc")
    assert series.layout.stepping.time_step is None
    assert_holds(series, U)


def test_pdebench_groups_need_no_options(tmp_path):
    with h5py.File(tmp_path / "set.h5", "w") as file:
        for number, frames in enumerate(U):
            file[f"{number:04}/data"] = np.stack([frames, -frames], axis=-1)
            for name, size in zip("txy", frames.shape, strict=True):
                file[f"{number:04}/grid/{name}"] = np.linspace(0, 1, size)
    assert "6 trajectories of 9 frames" in selfcompose.inspect(tmp_path / "set.h5")["train"]
    assert_holds(found(tmp_path / "set.h5"), np.stack([U, -U], axis=-1))


def test_the_well_needs_no_options(tmp_path):
    with h5py.File(tmp_path / "well.hdf5", "w") as file:
        file.attrs["n_trajectories"] = 6
        for name, size in zip(("time", "x", "y"), U.shape[1:], strict=True):
            file[f"dimensions/{name}"] = np.linspace(0, 2, size)
        file["dimensions"].attrs["spatial_dims"] = ["x", "y"]
        stored = {"t0_fields/pressure": U, "t1_fields/velocity": np.stack([U, U], axis=-1)}
        for key, values in (stored | {"scalars/Re": np.arange(6.0)}).items():
            file[key] = values
            file[key].attrs.update(sample_varying=True, time_varying=key in stored)
    layout = found(tmp_path / "well.hdf5").layout
    assert {field.key: field.channels for field in layout.targets} == dict(
        zip(stored, (1, 2), strict=True)
    )
    assert (layout.inputs[-1].key, layout.grid, layout.stepping.time_step) == (
        "scalars/Re",
        (8, 7),
        0.25,
    )


def test_pairs_stay_pairs_beside_a_vector_of_times():
    for name in ("a", "first"):
        assert found({name: U[:, 0], "u": U, "t": np.arange(9.0)}).layout.stepping is None


def test_a_pick_of_frames_is_not_applied_to_a_start_in_silence():
    require_no_picked_frames(found({"u": U}, trajectory="u[..., 0]").layout)
    with pytest.raises(InputError, match="some frames only"):
        require_no_picked_frames(found({"u": U}, trajectory="u[:, :5]").layout)


NOT_FINITE = np.where(np.arange(9)[:, None, None] == 4, np.nan, U)


@pytest.mark.parametrize(
    ("data", "settings", "cause"),
    [
        ({"u": U, "t": np.arange(9.0) ** 2}, {}, "uneven time steps"),
        ({"u": U}, {"history": 9}, "9 frames, too few"),
        ({"u": U}, {"target": "u"}, "overlap"),
        ({"u": U}, {"inputs": "u[:, 3]"}, "overlaps the trajectory"),
        ({"u": U, "wind": -U}, {"inputs": "wind"}, "changes in time"),
        ({"u": U, "nu": np.arange(5.0)}, {"inputs": "nu"}, "5 rows, but there are 6"),
        ({"u": U, "v": U[:, :5]}, {"trajectory": ["u", "v"]}, "differ in trajectories or frames"),
        ({"u": U[0, ..., 0]}, {}, "time may come before the grid or after"),
        ({"u": np.zeros((5, 8, 8, 20))}, {}, "time may come before the grid or after"),
        ({"u": U[0, 0] * np.arange(20)[:, None, None]}, {}, "one trajectory or a set"),
        ({"u": NOT_FINITE}, {}, "in trajectory 0, holds NaN in frame 4"),
        ({"u": U}, {"model": "darcy-mg"}, "general model"),
    ],
)
def test_refusals_name_their_cause(data, settings, cause):
    with pytest.raises(InputError, match=cause):
        selfcompose.fit(data=data, **{"trajectory": "u", "epochs": 1} | settings)


def test_a_parameter_beside_declared_trajectories_does_not_make_them_pairs():
    assert found({"u": U, "nu": np.arange(6.0), "time_step": 0.1}).layout.history == 1
