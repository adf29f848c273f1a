import json
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from conftest import TINY, smooth_pairs

import selfcompose
from selfcompose import InputError
from selfcompose.io.files import exclusive
from selfcompose.training import folder

X, Y = smooth_pairs()


def assert_same_run(first, second):
    weights = [selfcompose.load(run).state_dict() for run in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    logs = [
        [json.loads(line) | {"seconds": 0} for line in (run / "log.jsonl").read_text().splitlines()]
        for run in (first, second)
    ]
    assert logs[0] == logs[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 30},
        {"epochs": 30, "every_depth": False, "optimizer": "adamw"},
        {"epochs": 30, "precision": "auto"},
        {"learning_rate": 1e-6},
    ],
)
@pytest.mark.slow
def test_a_run_stopped_at_every_check_ends_as_an_unbroken_one(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_SECONDS_BETWEEN_SAVES", 0)
    settings = TINY | {"depths": (1, 2)} | settings
    whole = selfcompose.fit(None, (X, Y), tmp_path / "whole", **settings)

    def interrupt(check):
        raise KeyboardInterrupt

    for _ in whole.record.checks:
        with pytest.raises(KeyboardInterrupt):
            selfcompose.fit(
                None, (X, Y), tmp_path / "cut", resume=True, callback=interrupt, **settings
            )
        assert selfcompose.load(tmp_path / "cut")(X).isfinite().all()
    selfcompose.fit(None, (X, Y), tmp_path / "cut", resume=True)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


KILLED_WHILE_SAVING = """
import os, sys, torch, selfcompose
from pathlib import Path
from selfcompose.training import folder

torch.set_num_threads(1)
folder._SECONDS_BETWEEN_SAVES, saves, write_bytes = 0, 0, Path.write_bytes

def save_half_and_die(path, content):
    global saves
    saves += 1
    if saves == int(sys.argv[3]):
        write_bytes(path, content[:100])
        os.kill(os.getpid(), 9)
    write_bytes(path, content)

Path.write_bytes = save_half_and_die
selfcompose.fit(None, sys.argv[1], sys.argv[2], depths="1-3", epochs=24, **{settings})
"""


@pytest.mark.parametrize("save", [1, 4, 5, 8])
@pytest.mark.slow
def test_a_kill_while_saving_loses_nothing(save, pairs_file, trained_run, tmp_path):
    script = KILLED_WHILE_SAVING.format(settings=TINY)
    killed = subprocess.run([sys.executable, "-c", script, pairs_file, tmp_path, str(save)])
    assert killed.returncode == -signal.SIGKILL
    selfcompose.fit(None, pairs_file, tmp_path, resume=True, depths="1-3", epochs=24, **TINY)
    assert_same_run(trained_run, tmp_path)
    assert not list(tmp_path.glob(".*.tmp"))


@pytest.fixture
def run(trained_run, tmp_path):
    return shutil.copytree(trained_run, tmp_path / "run")


@pytest.mark.slow
def test_extending_a_run_adds_depths_and_keeps_the_old_ones(run, pairs_file):
    before = selfcompose.load(run)
    after = selfcompose.fit(None, pairs_file, run, resume=True, depths="1-5", epochs=10)
    assert after.model.depths == [1, 2, 3, 4, 5]
    assert after.record.checks[-1].epoch == 34
    assert after.errors[5] < after.record.untrained_error / 5
    for depth in (1, 2, 3):
        assert torch.equal(after.model(X, depth=depth), before(X, depth=depth))


def test_an_earlier_run_is_never_overwritten(run, pairs_file):
    contents = {path: path.read_bytes() for path in run.iterdir()}
    with pytest.raises(InputError, match="not empty"):
        selfcompose.fit(None, pairs_file, run, epochs=1)
    with pytest.raises(InputError, match="seed = 0, not 5"):
        selfcompose.fit(None, pairs_file, run, resume=True, seed=5)
    with pytest.raises(InputError, match="other data"):
        selfcompose.fit(None, {"x": X, "y": 2 * Y}, run, resume=True)
    with exclusive(run), pytest.raises(InputError, match="in use"):
        selfcompose.fit(None, pairs_file, run, resume=True)
    assert {path: path.read_bytes() for path in run.iterdir()} == contents


def test_a_run_that_finished_while_another_read_its_data_is_not_overwritten(run, tmp_path):
    class FinishesAnotherRun:
        def __array__(self, dtype=None, copy=None):
            shutil.copytree(run, tmp_path / "shared", dirs_exist_ok=True)
            return X

    with pytest.raises(InputError, match="another run"):
        selfcompose.fit("unet-self", (FinishesAnotherRun(), -Y), tmp_path / "shared", epochs=1)
    assert_same_run(run, tmp_path / "shared")
