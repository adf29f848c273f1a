"""How `solve --cells` reads files and options, and what it refuses."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
from conftest import cli_json, refusal

import selfcompose

ONES = np.ones((6, 5))
DROP = {"x-": 1, "x+": 0}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_output_holds_the_pressure_and_the_fluxes():
    np.save("k.npy", 4 * ONES)
    sides = ("--boundary", "x-=1", "--boundary", "x+=0")
    report = cli_json("solve", "k.npy", "-o", "u.h5", "--cells", "--spacing", "6m,3m", *sides)
    assert (
        "6 x 5 cells of 6 x 3 m; x- at pressure 1, x+ at pressure 0, y sealed" in report["assumed"]
    )
    with h5py.File("u.h5") as file:
        np.testing.assert_allclose(file["sol"][:, 2], (np.arange(6)[::-1] + 0.5) / 6, rtol=1e-5)
        np.testing.assert_allclose(file["flux_x"], np.full((7, 5), 4 / 36), rtol=1e-5)
        assert file["flux_y"].shape == (6, 6)
        assert list(file["spacing"]) == [6, 3]


@pytest.mark.slow
def test_a_key_for_each_axis_and_a_picture(tmp_path):
    k = np.ones((4, 5, 3))
    k[1, 2] = 0
    np.savez("k.npz", kx=k, ky=2 * k, kz=3 * k)
    keys = ("--key", "kx", "--key", "ky", "--key", "kz")
    options = ("--cells", "--effective", "--picture", "k.png", *keys)
    report = cli_json("solve", "k.npz", "-o", "u.npz", *options)
    assert report["effective"][2] == pytest.approx(3 * 19 / 20, rel=1e-8)
    assert list(np.load("u.npz")["effective"]) == report["effective"]
    assert np.load("u.npz")["flux_z"].shape == (3, 4, 5, 4)
    assert (tmp_path / "k.png").exists()


def with_value(value, position=(2, 3), base=ONES):
    values = base.astype(float)
    values[position] = value
    return values


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"source": with_value(1, base=0 * ONES)}, "do not balance: 100 % of what flows in"),
        ({"boundary": {"x-": "flux:1", "x+": "flux:-1.01"}}, "0.99 % of what flows out"),
        (
            {"coefficient": with_value(0, 2), "boundary": {"x-": 0, "x+": "flux:1"}},
            r"do not balance in the cluster of cell \(5, 0\)",
        ),
        ({"coefficient": with_value(0), "source": 1, "boundary": DROP}, r"inactive cell \(2, 3\)"),
        ({"coefficient": with_value(0, 0), "boundary": "x=flux:1"}, "x- has a flux, but no active"),
        ({"coefficient": with_value(np.nan), "effective": True}, r"nan at \(2, 3\); .* value 0"),
        ({"coefficient": with_value(-999), "effective": True}, "not negative, but is -999"),
        ({"coefficient": 0 * ONES, "effective": True}, "no cell is active"),
        ({"coefficient": np.ones((2, 6, 5)), "effective": True}, "a volume or a 2D map for each"),
        ({"coefficient": np.ones((6, 5, 2)), "spacing": (1, 1)}, "along the first axis"),
        ({"coefficient": np.ma.masked_equal(with_value(2), 2)}, "masked.* the value 0"),
        ({"boundary": DROP, "picture": "flow.xyz"}, "cannot draw"),
        ({}, "nothing drives a flow"),
        ({"boundary": "z-=1"}, "a 2D grid has the sides x-, x\\+, y-, y\\+"),
        ({"boundary": ["x=1", "x+=0"]}, "x\\+ twice"),
        ({"boundary": "x-=periodic"}, "come in pairs"),
        ({"boundary": "x-=1bar"}, "must be a number"),
        ({"boundary": {"x-": "flow:1"}}, "must be a number"),
        ({"boundary": {"x-": np.ones(5)}}, "must be a number"),
        ({"boundary": DROP, "effective": True}, "drives its own flow"),
        ({"boundary": DROP, "spacing": "6,3mm"}, "each length its unit"),
        ({"boundary": DROP, "spacing": (1, 0)}, "positive number"),
        ({"boundary": DROP, "spacing": (1, 1, 1)}, "takes one medium"),
        ({"boundary": DROP, "source": np.ones((5, 6))}, "must be one map of"),
        ({"boundary": DROP, "mean": "arithmetic"}, "harmonic mean on each face"),
        ({"boundary": DROP, "cells": False}, "applies only to cells"),
    ],
)
def test_bad_input_is_refused_with_its_cause(options, words):
    with pytest.raises(selfcompose.InputError, match=words):
        selfcompose.solve(**{"coefficient": ONES, "cells": True} | options)


def test_a_later_source_that_does_not_balance_leaves_no_file(tmp_path):
    sources = np.zeros((2, 6, 5))
    sources[:, 0, 0], sources[0, 5, 4] = 1, -1
    np.savez("in.npz", k=ONES, source=sources)
    assert "balance" in refusal("solve", "in.npz", "--source", "in.npz", "-o", "u.h5", "--cells")
    assert not (tmp_path / "u.h5").exists()


def test_sources_that_balance_in_single_precision_are_accepted():
    source = np.random.default_rng(0).random((6, 5))
    source = (source - source.mean()).astype(np.float32)
    assert source.sum(dtype=float) != 0
    assert abs(np.mean(selfcompose.solve(ONES, source, cells=True).arrays["sol"])) < 1e-12


@pytest.mark.slow
def test_arrays_and_files_are_solved_without_torch():
    np.save("k.npy", ONES)
    program = """
import sys, numpy, selfcompose
from selfcompose.cli import app
numpy.asarray(selfcompose.solve(numpy.load("k.npy")))
app("solve k.npy -o u.h5 --cells --effective".split(), standalone_mode=False)
sys.exit("torch" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
