"""Meshes and clouds of points."""

from copy import deepcopy

import h5py
import meshio
import numpy as np
import onnxruntime
import pytest
import torch
from conftest import ARCHITECTURES, cli_json, refusal, relative_error
from scipy.spatial import Delaunay

import selfcompose
from selfcompose import InputError
from selfcompose.operators.backbones.variants import Unshared

QUICK = {"options": {"width": 16}, "precision": "float32", "epochs": 1, "depths": "1-2"}


def fields(points, seed=0):
    """A field of two modes, and its damped form, which a point cannot tell from its own value."""
    x, y = np.moveaxis(points[..., :2], -1, 0)
    a, b = np.random.default_rng(seed).standard_normal((2, *points.shape[:-2], 1))
    return {"a": a * np.sin(3 * x) + b * np.cos(5 * y), "u": a * np.sin(3 * x) - b * np.cos(5 * y)}


def clouds(count, size, seed=0, dims=2):
    points = np.random.default_rng([seed, size]).random((count, size, dims))
    return fields(points, seed) | {"xy": points}


def write_meshes(folder, suffix, sizes):
    folder.mkdir()
    for number, size in enumerate(sizes):
        data = {key: values[0] for key, values in clouds(1, size, number).items()}
        nodes = np.pad(data["xy"], [(0, 0), (0, 1)])
        cells = [("triangle", Delaunay(data.pop("xy")).simplices)]
        kind = "gmsh22" if suffix == ".msh" else None
        meshio.write_points_cells(
            folder / f"case_{number}{suffix}", nodes, cells, data, file_format=kind
        )


@pytest.fixture(scope="module")
def model():
    settings = QUICK | {"epochs": 25, "batch_size": 4}
    return selfcompose.fit(None, clouds(60, 300), points="xy", **settings).model


@pytest.mark.slow
def test_it_learns_and_holds_at_half_and_twice_the_density(model):
    half, own, twice = (selfcompose.evaluate(model, clouds(20, n, 1)) for n in (150, 300, 600))
    assert own.relative_l2 < 0.1 < 0.8 < own.fields["u"].baseline_l2
    assert max(half.relative_l2, twice.relative_l2) < 1.5 * own.relative_l2


@pytest.mark.slow
def test_reordering_or_padding_the_points_changes_nothing(model):
    data, order = clouds(3, 300, 1), np.random.default_rng(0).permutation(300)
    found = selfcompose.predict(model, data)
    reordered = selfcompose.predict(model, {key: a[:, order] for key, a in data.items()})
    assert relative_error(reordered, found[:, order]) < 1e-5
    padded = {key: np.concatenate([a, 1e9 * a[:, :9]], axis=1) for key, a in data.items()}
    padded["real"] = np.tile(np.arange(309) < 300, (3, 1))
    longer = selfcompose.predict(model, padded, mask="real")
    assert relative_error(longer[:, :300], found) < 1e-5
    assert np.isnan(longer[:, 300:]).all()


@pytest.mark.slow
def test_it_predicts_at_any_points(model):
    data, at = clouds(5, 300, 1), 0.1 + 0.8 * np.random.default_rng(0).random((777, 2))
    found = selfcompose.predict(model, data, at=at.tolist())
    assert relative_error(found, fields(np.tile(at, (5, 1, 1)), 1)["u"]) < 0.1
    assert relative_error(model(data["a"][0], data["xy"][0], at=at), found[0]) < 1e-5
    ring = {key: a[0][np.linalg.norm(data["xy"][0] - 0.5, axis=1) > 0.3] for key, a in data.items()}
    with pytest.raises(InputError, match="lie outside a sample's mesh"):
        model(ring["a"], ring["xy"], at=[[0.5, 0.5]])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"xy": lambda xy: xy + np.array([0.2, 0])}, "outside the region"),
        ({"xy": lambda xy: 1000 * xy}, "units"),
        ({"xy": lambda xy: xy / 1000}, "units"),
        ({"xy": lambda xy: xy[..., [0, 1, 1]]}, "3 coordinates, but the model takes 2"),
        ({"xy": lambda xy: xy[:2]}, "samples"),
        ({"a": lambda a: a[:, :-1]}, "'xy' has 300 points; the counts must match"),
        ({"xy": lambda xy: np.where(xy > 0.999, np.nan, xy)}, "'xy' holds NaN"),
    ],
)
@pytest.mark.slow
def test_unusable_points_are_refused(change, cause, model):
    data = {key: change.get(key, np.copy)(a) for key, a in clouds(3, 300, 1).items()}
    for use in (selfcompose.predict, selfcompose.evaluate):
        with pytest.raises(InputError, match=cause):
            use(model, data)


@pytest.mark.slow
def test_gradients_in_values_and_positions_match_finite_differences(model):
    given = [torch.tensor(clouds(1, 100, 2)[key], requires_grad=True) for key in ("a", "xy")]
    assert torch.autograd.gradcheck(deepcopy(model).double(), given, fast_mode=True, eps=1e-8)


@pytest.mark.parametrize(
    "name", [n for n, kind in ARCHITECTURES.items() if not kind.knows_equation]
)
def test_every_backbone_takes_points_and_masks(name, tmp_path):
    kind, data = ARCHITECTURES[name], clouds(4, 200)
    is_unshared = isinstance(selfcompose.build(name, (8, 8), **kind.tiny), Unshared)
    settings = {"options": kind.tiny, "epochs": 1, "depths": None if is_unshared else 1}
    on_grid = {key: data[key].reshape(4, 10, 20) for key in "au"} | {"wet": np.eye(10, 20) == 0}
    for given, geometry in ((data, {"points": "xy"}), (on_grid, {"mask": "wet"})):
        result = selfcompose.fit(name, given, optimizer="adamw", **geometry, **settings)
        assert min(result.errors.values()) < 2
        selfcompose.save(result.model, path := tmp_path / f"{next(iter(geometry))}.safetensors")
        np.testing.assert_equal(*(selfcompose.predict(m, given) for m in (path, result.model)))


def test_coordinates_count_in_any_unit_and_far_from_the_origin():
    data = clouds(8, 200)
    found = [
        selfcompose.predict(
            selfcompose.fit(None, d, points="xy", optimizer="adamw", **QUICK).model, d
        )
        for d in (data, data | {"xy": 5e6 + 40 * data["xy"]})
    ]
    assert relative_error(*found) < 1e-3


@pytest.mark.slow
def test_a_surface_in_three_dimensions_with_parameters_alone():
    rng = np.random.default_rng(0)
    sphere, mu = rng.standard_normal((400, 3)), rng.uniform(-1, 1, (50, 2))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    u, settings = mu @ sphere[:, ::2].T, QUICK | {"epochs": 12, "batch_size": 4, "depths": 1}
    data = {"xyz": sphere, "mu": mu[:40], "u": u[:40]}
    model = selfcompose.fit(None, data, points="xyz", **settings).model
    assert relative_error(selfcompose.predict(model, {"mu": mu[40:]}), u[40:]) < 0.15
    assert relative_error(model(mu[40:]), u[40:]) < 0.15
    assert relative_error(selfcompose.predict(model, {"mu": mu[-1]}), u[-1:]) < 0.15
    with pytest.raises(InputError, match="outside the one mesh"):
        selfcompose.predict(model, {"mu": mu, "xyz": np.concatenate([sphere, [[0, 0, 0]]])})


def test_points_first_and_a_key_for_each_coordinate_are_the_same_data():
    data = clouds(8, 200)
    cells = Delaunay(data["xy"][0]).simplices + 1
    x, y = data["xy"].T
    last = {"x": x, "y": y, "a": data["a"].T, "u": data["u"].T}
    assert "along the first axis or the last" in selfcompose.inspect(last, points="x,y")["train"]
    first = selfcompose.fit(None, data, points="xy", **QUICK).model
    other = selfcompose.fit(None, last | {"tri": cells}, points=["x", "y"], **QUICK).model
    np.testing.assert_equal(selfcompose.predict(other, last).T, selfcompose.predict(first, data))


def test_groups_and_files_may_differ_in_their_numbers_of_points(tmp_path):
    samples = [{key: a[0] for key, a in clouds(1, 150 + 9 * i, i).items()} for i in range(5)]
    (tmp_path / "files").mkdir()
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        for number, sample in enumerate(samples):
            file.update({f"case_{number}/{key}": a for key, a in sample.items()})
            np.savez(tmp_path / "files" / f"{number}.npz", **sample)
    model = selfcompose.fit(None, tmp_path / "groups.h5", points="xy", **QUICK).model
    for found, sample in zip(selfcompose.predict(model, tmp_path / "files"), samples, strict=True):
        expected = model(sample["a"], sample["xy"])
        assert relative_error(found[: len(expected)], expected) < 1e-5
        assert np.isnan(found[len(expected) :]).all()


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".msh"])
@pytest.mark.slow
def test_mesh_files_come_back_with_their_cells(suffix, model, tmp_path):
    write_meshes(tmp_path / "in", suffix, [280, 300])
    selfcompose.save(model, saved := tmp_path / "model.safetensors")
    command = ["predict", saved, tmp_path / "in", "-o", tmp_path / f"out{suffix}"]
    cli_json(*command)
    assert "already exists" in refusal(*command)
    for number in range(2):
        given, found = (meshio.read(tmp_path / f"{n}_{number}{suffix}") for n in ("in/case", "out"))
        np.testing.assert_allclose(found.points, given.points)
        np.testing.assert_equal(found.cells[0].data, given.cells[0].data)
        expected = model(given.point_data["a"], given.points[:, :2])
        assert relative_error(found.point_data["u"], expected) < 1e-5
    (tmp_path / "in" / f"case_1{suffix}").write_text("no mesh")
    assert "damaged" in refusal(*command, "--overwrite")


@pytest.mark.slow
def test_values_on_cells_are_predicted_on_cells(tmp_path):
    points = clouds(1, 100)["xy"][0]
    cells = Delaunay(points).simplices
    for i in range(4):
        data = {key: [a] for key, a in fields(points[cells].mean(axis=1), i).items()}
        mesh = meshio.Mesh(np.pad(points, [(0, 0), (0, 1)]), [("triangle", cells)], cell_data=data)
        mesh.write(tmp_path / f"{i}.vtu")
    model = selfcompose.fit(None, tmp_path / "*.vtu", tmp_path / "run", target="u", **QUICK).model
    selfcompose.predict(model, tmp_path / "3.vtu", tmp_path / "out.vtk")
    (found,) = meshio.read(tmp_path / "out.vtk").cell_data["u"]
    assert relative_error(found.ravel(), model(data["a"][0])) < 1e-5


@pytest.mark.slow
def test_a_series_of_mesh_files_is_a_trajectory(tmp_path):
    points = np.pad(clouds(1, 200)["xy"][0], [(0, 0), (0, 1)])
    cells = [("triangle", Delaunay(points[:, :2]).simplices)]
    frames = np.sin(4 * points[:, 0] - 0.4 * np.arange(44)[:, None])
    (tmp_path / "in").mkdir()
    for step, frame in enumerate(frames[:40]):
        meshio.write_points_cells(tmp_path / "in" / f"t{step}.vtu", points, cells, {"u": frame})
    settings = QUICK | {"epochs": 15, "batch_size": 4, "depths": 1}
    selfcompose.fit(None, tmp_path / "in", tmp_path / "run", trajectory="u", **settings)
    selfcompose.predict(tmp_path / "run", tmp_path / "in", tmp_path / "later.vtu", steps=4)
    found = [meshio.read(tmp_path / f"later_{step}.vtu").point_data["u"] for step in range(4)]
    assert relative_error(found, frames[40:]) < 0.2 * relative_error(frames[[39] * 4], frames[40:])


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
@pytest.mark.slow
def test_an_exported_program_takes_any_number_of_points(suffix, model, tmp_path):
    path, data = tmp_path / f"a{suffix}", clouds(4, 123, 1)
    signature = selfcompose.export(model, path, depth=1)
    assert signature["inputs"]["xy"] == "float64 (samples, points, 2)"
    given = {key: data[key] for key in ("a", "xy")}
    if suffix == ".onnx":
        (found,) = onnxruntime.InferenceSession(path).run(None, given)
    else:
        found = torch.export.load(path).module()(*map(torch.tensor, given.values()))
    assert relative_error(found, model(*given.values(), depth=1)) < 1e-4


@pytest.mark.slow
def test_resuming_and_accumulating_give_the_run_of_one_process(tmp_path):
    def interrupt(check):
        raise KeyboardInterrupt

    data = clouds(10, 200)
    settings = QUICK | {"points": "xy", "epochs": 6, "batch_size": 4, "optimizer": "adamw"}
    expected = selfcompose.predict(selfcompose.fit(None, data, **settings).model, data)
    with pytest.raises(KeyboardInterrupt):
        selfcompose.fit(None, data, tmp_path, callback=interrupt, **settings)
    resumed = selfcompose.fit(None, data, tmp_path, resume=True, **settings).model
    np.testing.assert_equal(selfcompose.predict(resumed, data), expected)
    parts = selfcompose.fit(None, data, accumulate=2, **settings).model
    assert relative_error(selfcompose.predict(parts, data), expected) < 1e-4
