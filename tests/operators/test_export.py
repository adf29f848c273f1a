import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import ARCHITECTURES, cli_json, refusal, relative_error, smooth_pairs

import selfcompose

GENERAL = [name for name, kind in ARCHITECTURES.items() if not kind.knows_equation]
CONVOLUTIONAL = ["unet-self", "mgno-self", "mgno", "adaconv-mg", "dilresnet", "unet", "lsm"]
CONVOLUTIONAL += ["transformer-self"]

ELSEWHERE = """
import sys
from pathlib import Path
import numpy as np, onnxruntime, torch

sys.modules["selfcompose"] = None
folder = Path(sys.argv[1])
given = dict(np.load(folder / "given.npz"))
for path in folder.glob("*.pt2"):
    program = torch.export.load(path).module()
    np.save(f"{path}.npy", program(*map(torch.from_numpy, given.values())))
for path in folder.glob("*.onnx"):
    pairs = {k: v[..., None].view("f4") if v.dtype == "c8" else v for k, v in given.items()}
    np.save(f"{path}.npy", onnxruntime.InferenceSession(path).run(None, pairs)[0])
"""


def run_elsewhere(folder, **given):
    np.savez(folder / "given.npz", **given)
    subprocess.run([sys.executable, "-c", ELSEWHERE, folder], check=True)


def briefly_trained(name, data, **settings):
    options = dict(ARCHITECTURES[name].tiny) | settings.pop("options", {})
    depths = {"depths": (1, 2)} if name.endswith(("-self", "-mg", "bfno")) else {}
    quick = {"epochs": 2, "optimizer": "adamw", "precision": "float32"}
    return selfcompose.fit(name, data, options=options, **quick | depths | settings).model


@pytest.mark.parametrize(("suffix", "names"), [(".pt2", GENERAL), (".onnx", CONVOLUTIONAL)])
@pytest.mark.slow
def test_an_exported_model_predicts_in_physical_units_without_selfcompose(suffix, names, tmp_path):
    x, y = smooth_pairs(10, (9, 7))
    x, y = 1500 + 30 * x, 1e-8 * y
    models = {name: briefly_trained(name, {"x": x, "y": y}) for name in names}
    for name, model in models.items():
        selfcompose.export(model, tmp_path / f"{name}{suffix}")
    for given in (x[:5], x[:1]):
        run_elsewhere(tmp_path, x=given)
        for name, model in models.items():
            found = np.load(tmp_path / f"{name}{suffix}.npy")
            assert relative_error(found, selfcompose.predict(model, given)) < 1e-4, name


@pytest.mark.slow
def test_complex_fields_with_many_sources_are_exported(tmp_path):
    rng = np.random.default_rng(0)
    speed = rng.uniform(1400, 1600, (4, 8, 9)).astype("f4")
    source = rng.standard_normal((4, 5, 8, 18)).astype("f4").view("c8")
    model = briefly_trained("adaconv-mg", {"speed": speed, "source": source, "field": 1j * source})
    for suffix in (".pt2", ".onnx"):
        selfcompose.export(model, tmp_path / f"model{suffix}", depth=1)
    run_elsewhere(tmp_path, speed=speed, source=source)
    expected = model(speed, source, depth=1).detach()
    assert relative_error(np.load(tmp_path / "model.pt2.npy"), expected) < 1e-5
    assert relative_error(np.load(tmp_path / "model.onnx.npy") @ [1, 1j], expected) < 1e-5


@pytest.mark.slow
def test_a_periodic_model_with_a_parameter_and_channels_last_is_exported(tmp_path):
    x, y = smooth_pairs(9, (8, 8))
    given = {"x": np.stack([x, -x], -1).astype(float), "rate": np.arange(9.0)}
    data, periodic = given | {"y": y}, {"periodic": True}
    model = briefly_trained("unet-self", data, inputs=list(given), options=periodic)
    selfcompose.export(model, tmp_path / "model.onnx")
    run_elsewhere(tmp_path, **given)
    expected = selfcompose.predict(model, given)
    assert relative_error(np.load(tmp_path / "model.onnx.npy"), expected) < 1e-5


@pytest.mark.slow
def test_the_command_exports_the_depth_asked_and_refuses_what_it_cannot(trained_run, tmp_path):
    path, (x, _) = tmp_path / "model.pt2", smooth_pairs(4)
    found = cli_json("export", trained_run, "-o", path, "--depth", 2)
    assert found["inputs"] == {"x": "float32 (samples, 12, 12)"}
    expected = selfcompose.predict(trained_run, x, depth=2)
    assert relative_error(torch.export.load(path).module()(torch.tensor(x)), expected) < 1e-6
    assert "already exists" in refusal("export", trained_run, "-o", path)
    assert "was not trained" in refusal(
        "export", trained_run, "-o", tmp_path / "a.pt2", "--depth=9"
    )
    assert ".pt2" in refusal("export", trained_run, "-o", tmp_path / "model.txt")
    assert "is a solver" in refusal("export", "darcy-rough", "-o", tmp_path / "a.pt2")
    assert "wave model" in refusal("export", "usct", "-o", tmp_path / "a.pt2")
    assert [file.name for file in tmp_path.iterdir()] == ["model.pt2"]
