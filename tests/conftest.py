import contextlib
import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import selfcompose
from selfcompose.catalogue import MODELS, model_class
from selfcompose.cli import main

torch.set_num_threads(1)

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
ARCHITECTURES = {name: model_class(name) for name in MODELS}
TINY = {"options": {"width": 8}, "precision": "float32", "batch_size": 8}


def smooth_pairs(count=40, grid=(12, 12), seed=0):
    """A random field, and a blur of it that a small model learns in seconds."""
    noise = np.random.default_rng(seed).standard_normal((count, *grid))
    x = gaussian_filter(noise, (0, *[1] * len(grid)))
    y = 0.1 + gaussian_filter(x, (0, *[1] * len(grid)), mode="constant")
    return x.astype(np.float32), y.astype(np.float32)


def relative_error(value, truth):
    value, truth = np.asarray(value), np.asarray(truth)
    assert value.shape == truth.shape
    return np.linalg.norm(value - truth) / np.linalg.norm(truth)


def run_cli(*arguments):
    """Run the command line in this process. Any exception but an exit fails the test."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["selfcompose", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exit_,
    ):
        main()
    code = exit_.value.code
    message = err.getvalue() + (code if isinstance(code, str) else "")
    return SimpleNamespace(failed=bool(code), out=out.getvalue(), err=message)


def cli_json(*arguments):
    result = run_cli(*arguments, "--json")
    assert not result.failed, result.err
    return json.loads(result.out)


def refusal(*arguments):
    result = run_cli(*arguments)
    assert result.failed
    assert result.out == ""
    return result.err


@pytest.fixture
def public():
    def find(name):
        if not (PUBLIC_DATA / name).exists():
            pytest.skip(f"{name} is not at hand")
        return PUBLIC_DATA / name

    return find


@pytest.fixture(scope="session")
def pairs_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "pairs.npz"
    x, y = smooth_pairs()
    np.savez(path, x=x, y=y)
    return path


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, pairs_file):
    folder = tmp_path_factory.mktemp("trained") / "run"
    selfcompose.fit(None, pairs_file, folder, depths="1-3", epochs=24, **TINY)
    return folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
