import json

import numpy as np
import pytest
import torch
from conftest import cli_json, refusal
from scipy.io import savemat

import selfcompose
from selfcompose.io.reading import open_data
from selfcompose.paper.published import DARCY_SETS, TABLE_1, TABLE_2
from selfcompose.training.schedule import _one_cycle


def smoke(experiment, folder, *options):
    found = cli_json("reproduce", experiment, "-o", folder, "--scale", "smoke", *options)
    assert found == json.loads((folder / f"{experiment}.json").read_text())
    assert (folder / f"{experiment}.png").read_bytes().startswith(b"\x89PNG")
    return found, (folder / f"{experiment}.md").read_text()


@pytest.mark.slow
def test_table_1_holds_each_saved_models_score_beside_the_published_one(tmp_path):
    found, text = smoke("table1", tmp_path)
    assert set(found["errors"]) > set(TABLE_1)
    test = next((tmp_path / "data").glob("darcy-rough-*-1.h5"))
    for row in TABLE_1:
        scores = selfcompose.evaluate(tmp_path / "runs" / f"darcy-rough.{row}.0", test)
        assert found["errors"][row][1] == pytest.approx([scores.relative_l2, scores.banded_h1])
    assert "(0.339 / 1.38)" in text
    assert "`darcy-mg`, **knows the equation**" in text
    assert found["errors"]["`solve`, classical"][0][0] < 0.1


@pytest.mark.slow
def test_table_2_and_figure_4_share_their_model(tmp_path):
    found, _ = smoke("table2", tmp_path)
    assert set(found["errors"]) > set(TABLE_2)
    assert np.max(found["errors"]["`simulate --method reference`, classical"]) < 1e-3
    saved = tmp_path / "runs" / "500kHz.adaconv-mg.0" / "model.safetensors"
    written = saved.stat().st_mtime_ns
    figure, _ = smoke("figure4", tmp_path)
    assert figure["rrmse"] == pytest.approx(found["errors"]["adaconv-mg"][2][0], rel=1e-3)
    assert saved.stat().st_mtime_ns == written


@pytest.mark.slow
def test_figure_2_goes_on_after_an_interruption_and_keeps_its_settings(tmp_path):
    def interrupt(fraction, status):
        if "paper" in status:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        selfcompose.reproduce("figure2", tmp_path / "cut", scale="smoke", progress=interrupt)
    cut, whole = (smoke("figure2", tmp_path / name)[0] for name in ("cut", "whole"))
    assert (cut["errors"], cut["by_depth"]) == (whole["errors"], whole["by_depth"])
    assert list(cut["by_depth"]["test"]) == list("12345")
    other = ("reproduce", "figure2", "-o", tmp_path / "cut", "--scale=smoke", "--minutes=1")
    assert "other settings" in refusal(*other)


@pytest.mark.slow
def test_original_files_are_split_and_thinned_to_the_scales_grid(tmp_path):
    selfcompose.generate("darcy-smooth", tmp_path / "set.h5", 12, resolution=31)
    pairs = {key: open_data(tmp_path / "set.h5").get(key).read() for key in ("coeff", "sol")}
    savemat(tmp_path / "original.mat", pairs | {"Kcoeff": pairs["coeff"]})
    files = [f"--data={name}={tmp_path / 'original.mat'}" for name in DARCY_SETS]
    found, _ = smoke("table1", tmp_path / "out", "--model=fno", "--minutes=0.002", *files)
    last = {key: values[-2:, ::2, ::2] for key, values in pairs.items()}
    scores = selfcompose.evaluate(tmp_path / "out" / "runs" / "darcy-smooth.fno.0", last)
    assert found["errors"]["fno"][0][0] == pytest.approx(scores.relative_l2)
    assert not (tmp_path / "out" / "data").exists()


@pytest.mark.slow
@pytest.mark.parametrize("has_fingerprints", [True, False], ids=["today's", "an older folder"])
def test_results_never_stand_for_another_file_of_the_same_name(has_fingerprints, tmp_path):
    def run(folder):
        data, fractions = {"darcy-rough": tmp_path / folder / "set.h5"}, []
        found = selfcompose.reproduce(
            "table1", tmp_path / "out", scale="smoke", data=data, models=["fno"],
            progress=lambda fraction, status: fractions.append(fraction),
        )  # fmt: skip
        assert fractions == sorted(fractions)
        assert fractions[-1] == 1
        return found["errors"]

    for folder, seed in (("first", 0), ("copy", 0), ("other", 1)):
        selfcompose.generate(
            "darcy-rough", tmp_path / folder / "set.h5", 8, resolution=31, seed=seed
        )
    errors = run("first")
    if not has_fingerprints:
        for path in tmp_path.glob("out/runs/*/result.json"):
            result = json.loads(path.read_text())
            del result["fingerprints"]
            path.write_text(json.dumps(result))
    assert run("copy") == errors
    with pytest.raises(selfcompose.InputError, match="other data"):
        run("other")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["table3"], "choose from table1"),
        (["table1", "--scale=huge"], "choose from smoke"),
        (["table1", "--data=rough=a.mat"], "choose from darcy-smooth"),
        (["table1", "--data=darcy-rough"], "exactly one file, as in --data darcy-rough=FILE"),
        (["table1", "--data=500kHz=a.h5", "--data=500khz=b.h5"], "exactly one file"),
        (["table1", "--data=darcy-rough-test=a.h5"], "needs training data too"),
        (["table1", "--model=nothing"], "unknown model"),
    ],
)
def test_a_misspelt_experiment_is_refused(options, message, tmp_path):
    assert message in refusal("reproduce", *options, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_authors_schedule_is_torchs_one_cycle():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, 1000, cycle_momentum=False)
    for step in range(999):
        optimizer.step()
        assert _one_cycle((step + 1) / 1000) == pytest.approx(theirs.get_last_lr()[0], abs=4e-3)
        theirs.step()
