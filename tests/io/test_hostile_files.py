"""Files that are not what they claim are refused by a process that may use 4 GB."""

import io
import json
import subprocess
import sys
import zipfile
from fractions import Fraction

import h5py
import numpy as np
import pytest
import torch
from scipy.io import savemat

TERABYTE = (2**18, 1024, 1024)
CAPPED = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (4 * 10**9, 4 * 10**9))
from selfcompose.cli import main

messages = []
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as stop:
        messages.append(stop.code)
print(json.dumps(messages))
"""


def npy_header(shape):
    header = io.BytesIO()
    described = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, described)
    return header.getvalue()


def write_all(folder):
    small = np.ones((5, 6, 7))
    with h5py.File(folder / "terabyte.h5", "w") as file:
        file.create_dataset("x", TERABYTE, "f4", chunks=True)
    (folder / "terabyte.npy").write_bytes(npy_header(TERABYTE))
    with zipfile.ZipFile(folder / "terabyte.npz", "w") as archive:
        archive.writestr("x.npy", npy_header(TERABYTE))
    savemat(folder / "small.mat", {"x": small})
    whole = (folder / "small.mat").read_bytes()
    sides = (np.array(shape, "<i4").tobytes() for shape in (small.shape, TERABYTE))
    (folder / "terabyte.mat").write_bytes(whole.replace(*sides))
    torch.save(
        {"x": torch.ones(1).expand(TERABYTE), "y": torch.ones(1).expand(TERABYTE)},
        folder / "terabyte.pt",
    )
    (folder / "truncated.mat").write_bytes(whole[:-100])
    (folder / "small.mat").rename(folder / "mislabelled.h5")
    (folder / "empty.npz").touch()
    torch.save({"x": Fraction(1, 2)}, folder / "objects.pt")
    with h5py.File(folder / "link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("terabyte.h5", "x")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_each_command_refuses_each_by_name(tmp_path):
    write_all(tmp_path)
    names = sorted(path.name for path in tmp_path.iterdir())
    commands = [
        "inspect {}",
        "train {} -o run --device cpu",
        "predict darcy-rough {} -o out.npy --device cpu",
        "predict {} pairs.h5 -o out.npy --device cpu",
        "solve {} -o out.npy",
        "simulate {} -o out.h5 --spacing 0.5mm --frequency 500kHz --device cpu",
        "invert {} -o out.h5 --shape 64,64 --spacing 0.5mm",
    ]
    calls = [(name, command.format(name)) for name in names for command in commands]
    script = [sys.executable, "-c", CAPPED, json.dumps([call.split() for _, call in calls])]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for (name, call), message in zip(calls, json.loads(done.stdout.splitlines()[-1]), strict=True):
        assert str(message).startswith(f"error: {name}"), call
        assert "allocate" not in message, call
    assert sorted(path.name for path in tmp_path.iterdir()) == names
