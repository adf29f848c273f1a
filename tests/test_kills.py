"""A kill at any moment loses nothing, and leaves no partial file under the output's name."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import smooth_pairs

import selfcompose
from selfcompose.io.reading import open_data

# The jobs are forks of a process that has run them once, so that kills fall in work, not imports.
KILLER = """
import json, os, random, shutil, signal, sys, time, torch, selfcompose
from pathlib import Path
from selfcompose.training import folder

torch.set_num_threads(1)
folder._SECONDS_BETWEEN_SAVES = 0
job = eval("lambda output: selfcompose." + sys.argv[1])
name, kills, random = sys.argv[2], int(sys.argv[3]), random.Random(0)
job(f"first/{name}")
start = time.perf_counter()
job(f"whole/{name}")
seconds, killed = time.perf_counter() - start, 0
while killed < kills:
    output = Path(f"cut{killed}", name)
    if not (child := os.fork()):
        job(output)
        os._exit(0)
    time.sleep(random.uniform(0, seconds))
    os.kill(child, signal.SIGKILL)
    if os.waitpid(child, 0)[1] == 0:
        shutil.rmtree(output.parent)
        continue
    shutil.copytree(output.parent, f"left{killed}") if output.parent.exists() else None
    if output.is_dir() or not output.exists():
        job(output)
    killed += 1
print(json.dumps(killed))
"""


def killed_and_repeated(call, name, kills, folder):
    command = [sys.executable, "-c", KILLER, call, name, str(kills)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == kills
    return [(folder / f"left{k}" / name, folder / f"cut{k}" / name) for k in range(kills)]


def contents(path):
    return {key: array.read() for key, array in open_data(path).arrays.items()}


@pytest.mark.slow
def test_training(tmp_path):
    x, y = smooth_pairs()
    np.savez(tmp_path / "pairs.npz", x=x, y=y)
    settings = "depths='1-3', epochs=6, batch_size=8, options={'width': 8}, device='cpu'"
    call = f"fit(None, 'pairs.npz', output, resume=True, {settings})"
    outcomes = killed_and_repeated(call, "run", 8, tmp_path)
    whole = selfcompose.load(tmp_path / "whole" / "run").state_dict()
    for left, finished in outcomes:
        if (left / "model.safetensors").exists():
            assert selfcompose.load(left)(x).isfinite().all()
        torch.testing.assert_close(selfcompose.load(finished).state_dict(), whole, rtol=0, atol=0)
        assert not list(finished.glob(".*.tmp"))


@pytest.mark.parametrize(
    "call",
    [
        "generate('darcy-rough', output, 100, resolution=24)",
        "simulate('../speed.npy', output, spacing=5e-4, frequency=[3e5, 4e5], ring=12, "
        "radius=0.014, fields=True, device='cpu')",
    ],
)
@pytest.mark.slow
def test_generation_and_simulation(call, tmp_path):
    np.save(tmp_path / "speed.npy", 1500 + 50 * smooth_pairs(3, (48, 40))[0])
    (folder := tmp_path / "jobs").mkdir()
    outcomes = killed_and_repeated(call, "out.h5", 6, folder)
    whole = contents(folder / "whole" / "out.h5")
    for left, finished in outcomes:
        for path in filter(lambda path: path.exists(), (left, finished)):
            np.testing.assert_equal(contents(path), whole)
        assert finished.exists()
        assert not list(finished.parent.glob(".*.tmp"))
