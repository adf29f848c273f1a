"""Files written by each format version must open, and give the same predictions, for ever."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import relative_error

import selfcompose
from selfcompose.io.reading import open_data

FORMATS = sorted((Path(__file__).parent / "stored").iterdir())
pytestmark = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def test_checkpoints_predict_as_they_did(folder):
    checkpoints = sorted(folder.glob("*.safetensors"))
    assert checkpoints
    for checkpoint in checkpoints:
        then = open_data(checkpoint.with_suffix(".npy")).fields()[0].read()
        assert relative_error(selfcompose.predict(checkpoint, folder / "pairs.h5"), then) < 1e-4


def test_a_wave_model_composes_as_it_did(folder):
    model, then = selfcompose.load(folder / "waves"), np.load(folder / "waves" / "fields.npz")
    fields = model(then["speed"], then["sources"], spacing=5e-4, frequency=5e5, depth=1)
    assert relative_error(fields, then["fields"]) < 1e-4


def test_a_finished_run_can_be_deepened(folder, tmp_path):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    before = selfcompose.predict(run, folder / "pairs.h5", depth=1)
    result = selfcompose.fit(None, folder / "pairs.h5", run, resume=True, depths="1-2")
    assert result.model.depths == [1, 2]
    assert relative_error(selfcompose.predict(run, folder / "pairs.h5", depth=1), before) == 0
