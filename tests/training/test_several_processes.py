import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import relative_error, smooth_pairs

import selfcompose
from selfcompose.operators.data import samples

# 29 training samples leave a last batch of one, and 3 validation samples do not halve.
X, Y = smooth_pairs(32)
SETTINGS = {
    "model": "mgno-self",
    "options": {"width": 8},
    "depths": "1-2",
    "epochs": 3,
    "batch_size": 7,
    "optimizer": "adamw",
    "precision": "float32",
}


def torchrun(*arguments):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
    command += ["-m", "selfcompose", *map(str, arguments), "--device=cpu", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def alone():
    return selfcompose.fit(data=(X, Y), device="cpu", **SETTINGS)


@pytest.mark.slow
def test_two_processes_take_the_steps_of_one(alone, tmp_path):
    np.savez(tmp_path / "pairs.npz", x=X, y=Y)
    lines = [f"{k} = {json.dumps(v)}" for k, v in SETTINGS.items() if k != "options"]
    (tmp_path / "settings.toml").write_text("\n".join([*lines, "options.width = 8"]))
    train = ["train", tmp_path / "pairs.npz", "-o", tmp_path / "run", "--accumulate=2"]
    summary = torchrun(*train, "--config", tmp_path / "settings.toml")
    assert summary["validation_l2"] == pytest.approx(alone.errors[summary["depth"]], rel=1e-4)
    log = (tmp_path / "run" / "log.jsonl").read_text().splitlines()
    losses = [check.loss for check in alone.record.checks]
    assert [json.loads(line)["loss"] for line in log] == pytest.approx(losses, rel=1e-4)
    weights = selfcompose.load(tmp_path / "run").state_dict()
    torch.testing.assert_close(weights, alone.model.state_dict(), rtol=0, atol=1e-5)


@pytest.mark.slow
def test_two_processes_resume_with_a_time_budget_in_mixed_precision(tmp_path):
    np.savez(tmp_path / "pairs.npz", x=X, y=Y)
    settings = {"depths": 1, "epochs": 1, "precision": "bfloat16", "options": {"width": 8}}
    first = selfcompose.fit(
        None, tmp_path / "pairs.npz", tmp_path / "run", batch_size=4, **settings
    )
    train = ["train", tmp_path / "pairs.npz", "-o", tmp_path / "run", "--resume"]
    summary = torchrun(*train, "--depths=1-3", "--minutes=0.05")
    assert list(summary["validation_l2_by_depth"]) == ["1", "2", "3"]
    assert summary["validation_l2"] < first.errors[1]


def test_accumulating_takes_the_steps_of_the_whole_batch(alone):
    parts = selfcompose.fit(data=(X, Y), device="cpu", accumulate=3, **SETTINGS)
    assert relative_error(parts.model(X).detach(), alone.model(X).detach()) < 1e-5


def test_data_streamed_from_disk_train_as_they_do_in_memory(alone, tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "IN_MEMORY_BYTES", 0)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", Y)
    streamed = selfcompose.fit(data=tmp_path, device="cpu", **SETTINGS)
    assert torch.equal(streamed.model(X), alone.model(X))
