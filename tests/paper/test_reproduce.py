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


def rates(*rows):
    return [f"--rate={row}=0.003" for row in rows]


def stored(folder, pattern):
    return [json.loads(path.read_text()) for path in folder.glob(f"runs/{pattern}/result.json")]


def assert_treated_alike(runs, *keys):
    for key in (*keys, "optimizer", "schedule", "loss", "symmetry", "epochs", "data"):
        assert len({str(run["settings"][key]) for run in runs}) == 1, key


@pytest.mark.slow
def test_table_1_holds_each_saved_models_score_beside_the_published_one(tmp_path):
    given = rates(*TABLE_1, "unet-self", "transformer-self")
    found, text = smoke("table1", tmp_path, "--set=darcy-rough", *given)
    assert set(found["errors"]) > set(TABLE_1) == set(found["recipe_errors"])
    test = next((tmp_path / "data").glob("darcy-rough-*-1.h5"))
    for row in TABLE_1:
        for way, errors in (("tuned", found["errors"]), ("recipe", found["recipe_errors"])):
            scores = selfcompose.evaluate(tmp_path / "runs" / f"darcy-rough.{row}.{way}.0", test)
            assert errors[row] == [pytest.approx([scores.relative_l2, scores.banded_h1])]
    assert_treated_alike(stored(tmp_path, "*.tuned.*"))
    assert {run["row"] for run in stored(tmp_path, "*.trial-*")} == {"darcy-mg"}
    assert "(0.339 / 1.38)" in text
    assert "| 0.003, given |" in text
    assert "`darcy-mg`, **knows the equation**" in text
    assert found["errors"]["`solve`, classical"][0][0] < 0.1


@pytest.mark.slow
def test_table_2_gives_all_one_form_and_shares_its_model_with_the_figures(tmp_path):
    given = ["--set=500kHz", *rates(*TABLE_2, "adaconv-mg-literal", "unet-self")]
    found, text = smoke("table2", tmp_path, *given)
    assert set(found["errors"]) > set(TABLE_2)
    assert np.max(found["errors"]["`simulate --method reference`, classical"]) < 1e-3
    tuned = stored(tmp_path, "*.tuned.*")
    assert_treated_alike(tuned)
    for run in found["runs"]:
        is_told = run["way"] == "tuned" and run["row"] != "adaconv-mg-literal"
        assert (run["settings"]["options"]["form"] == "scattering") == is_told
        assert run["trivial"] == found["errors"]["the field in water"][0][0]
    assert text.count("**told it is scattering**") == len(tuned) - 1
    # Three epochs on three phantoms settle nothing.
    assert [verdict["holds"] for verdict in found["verdicts"]] == [None] * 4

    saved = tmp_path / "runs" / "500kHz.adaconv-mg.tuned.0" / "model.safetensors"
    written, error = saved.stat().st_mtime_ns, found["errors"]["adaconv-mg"][0][0]
    assert smoke("figure4", tmp_path, *given)[0]["rrmse"] == pytest.approx(error, rel=1e-3)
    figure, _ = smoke("figure2", tmp_path, *given, *rates("adaconv-mg-direct"), "--no-recipe")
    assert figure["errors"]["default"] == pytest.approx(error, rel=1e-3)
    assert list(figure["errors"]) == ["direct", "default", "half"]
    assert saved.stat().st_mtime_ns == written


@pytest.mark.slow
def test_one_search_without_test_samples_serves_every_part_of_a_table(tmp_path):
    part = ("--model=fno", "--no-recipe", "--resolution=20", "--samples=70", "--seeds=2")
    first, text = smoke("table1", tmp_path, "--set=darcy-smooth", *part)
    trials = stored(tmp_path, "*.trial-*")
    assert [(run["column"], run["test"]) for run in trials] == [("darcy-rough", None)] * 3
    assert len({run["validation_l2"] for run in trials}) == 3
    best = min(trials, key=lambda run: run["validation_l2"])["settings"]["learning_rate"]
    assert f"| {best:g}" in text
    assert open_data(tmp_path / "data" / "darcy-smooth-20-72-0.h5").get("sol").shape == (72, 20, 20)
    assert [run["settings"]["seed"] for run in first["runs"]] == [0, 1]

    whole, _ = smoke("table1", tmp_path, *part)
    assert stored(tmp_path, "*.trial-*") == trials
    assert whole["runs"][0] == first["runs"][0]
    assert {run["settings"]["learning_rate"] for run in whole["runs"]} == {best}
    assert not stored(tmp_path, "*.recipe.*")


@pytest.mark.slow
def test_figure_2_goes_on_after_an_interruption_and_keeps_its_settings(tmp_path):
    def interrupt(fraction, status):
        if "paper" in status:
            raise KeyboardInterrupt

    asked = {"scale": "smoke", "sets": ["darcy-rough"], "rates": {"unet-self": 0.003}}
    with pytest.raises(KeyboardInterrupt):
        selfcompose.reproduce("figure2", tmp_path / "cut", **asked, progress=interrupt)
    given = ("--set=darcy-rough", *rates("unet-self"))
    cut, whole = (smoke("figure2", tmp_path / name, *given)[0] for name in ("cut", "whole"))
    assert cut["by_set"] == whole["by_set"]
    direct = cut["runs"][0]["settings"]
    (depth,) = direct["depths"]
    assert direct["gradient_depth"] >= depth
    assert direct["learning_rate"] == cut["rates"]["unet-self-direct"]["best"]
    assert cut["runs"][-1]["history"][-1][1] == depth
    assert {*range(1, depth + 1), 4 * depth} <= set(map(int, cut["by_depth"]["test"]))
    other = ("reproduce", "figure2", "-o", tmp_path / "cut", "--scale=smoke", "--minutes=1")
    assert "other settings" in refusal(*other, *given, "--all-cores")


@pytest.mark.slow
def test_runs_of_the_first_protocol_are_neither_used_nor_touched(tmp_path):
    older = tmp_path / "runs" / "darcy-rough.fno.0" / "result.json"
    older.parent.mkdir(parents=True)
    older.write_text(text := json.dumps({"row": "fno", "test": {"relative_l2": 0.0}}))
    timed = ("--minutes=0.002", "--all-cores")
    found, _ = smoke("table1", tmp_path, "--model=fno", "--set=darcy-rough", *rates("fno"), *timed)
    assert older.read_text() == text
    for run in found["runs"]:
        assert run["test"]["relative_l2"] > 0
        assert "clock" not in run["settings"]


@pytest.mark.slow
def test_original_files_are_split_and_thinned_to_the_scales_grid(tmp_path):
    selfcompose.generate("darcy-smooth", tmp_path / "set.h5", 12, resolution=31)
    pairs = {key: open_data(tmp_path / "set.h5").get(key).read() for key in ("coeff", "sol")}
    savemat(tmp_path / "original.mat", pairs | {"Kcoeff": pairs["coeff"]})
    files = [f"--data={name}={tmp_path / 'original.mat'}" for name in DARCY_SETS]
    part = ("--model=fno", *rates("fno"), "--no-recipe", "--minutes=0.002")
    found, text = smoke("table1", tmp_path / "out", *part, *files)
    assert "0.12 s of one core" in text
    assert {run["settings"]["symmetry"] for run in found["runs"]} == {"auto"}
    last = {key: values[-2:, ::2, ::2] for key, values in pairs.items()}
    scores = selfcompose.evaluate(tmp_path / "out" / "runs" / "darcy-smooth.fno.tuned.0", last)
    assert found["errors"]["fno"][0][0] == pytest.approx(scores.relative_l2)
    assert not (tmp_path / "out" / "data").exists()


@pytest.mark.slow
def test_results_never_stand_for_another_file_of_the_same_name(tmp_path):
    def run(folder):
        data, fractions = {"darcy-rough": tmp_path / folder / "set.h5"}, []
        found = selfcompose.reproduce(
            "table1", tmp_path / "out", scale="smoke", data=data, models=["fno"],
            sets=["darcy-rough"], recipe=False,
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
        (["table1", "--set=500kHz"], "choose from darcy-smooth"),
        (["table2", "--rate=nothing=0.1"], "unknown model"),
        (["table2", "--rate=fno"], "one positive rate, as in fno=0.003"),
        (["table2", "--rate=fno=nan"], "one positive rate"),
        (["table2", "--rate=fno=0.1", "--rate=fno=0.2"], "exactly one positive rate"),
        (["table2", "--samples=0"], "--samples must be at least 1"),
        (["table2", "--resolution=8"], "--resolution must be at least 16"),
    ],
)
def test_a_misspelt_experiment_is_refused(options, message, tmp_path):
    assert message in refusal("reproduce", *options, "-o", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_figure_2_refuses_a_model_that_cannot_be_unrolled_before_any_work(tmp_path):
    assert "shares no weights" in refusal("reproduce", "figure2", "--model=fno", "-o", tmp_path)
    assert not (tmp_path / "data").exists()


def test_the_authors_schedule_is_torchs_one_cycle():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1.0, 1000, cycle_momentum=False)
    for step in range(999):
        optimizer.step()
        assert _one_cycle((step + 1) / 1000) == pytest.approx(theirs.get_last_lr()[0], abs=4e-3)
        theirs.step()
