import h5py
import numpy as np
import pytest
import torch
from conftest import TINY, cli_json, refusal, smooth_pairs
from scipy.stats import spearmanr
from torch import nn

import selfcompose
from selfcompose import ConvergenceError, InputError
from selfcompose.operators.settling import Calibration, Settling


class Halving(nn.Module):
    """u <- r u + (1 - r), which nears one at the rate r that each sample's state carries."""

    def __init__(self):
        super().__init__()
        self.batches = []

    def forward(self, state):
        self.batches.append(len(state))
        rate, u = state.chunk(2, dim=1)
        return torch.cat([rate, rate * u + 1 - rate], dim=1)


def contraction(rates):
    block = Halving()
    network = selfcompose.SelfComposing(nn.Identity(), block, nn.Identity())
    network.project.forward = lambda state: state[:, 1:]
    first = torch.tensor([[rate, 0.0] for rate in rates])[..., None]
    return network.prepare(first), block.batches


@pytest.mark.parametrize("can_drop", [False, True])
def test_each_sample_takes_the_compositions_that_its_tolerance_needs(can_drop):
    rates, depths = [0.1, 0.5, 0.01, 0.95], range(1, 9)
    medium, batches = contraction(rates)
    calibration = Calibration(scales=dict.fromkeys(depths, 2.0))
    answer = Settling(depths, [[0]], False, calibration, True, can_drop).within(medium, None, 0.05)
    for rate, solution, bound, depth in zip(rates, *answer, strict=True):
        bounds = {n: 2 * rate ** (n - 1) * (1 - rate) / (1 - rate**n) for n in depths[1:]}
        needed = min((n for n in bounds if bounds[n] <= 0.05), default=8)
        assert depth == needed
        assert solution.item() == pytest.approx(1 - rate**needed, rel=1e-5)
        assert bound.item() == pytest.approx(bounds[needed], rel=1e-3)
    assert sum(batches) == (answer.depth.sum() if can_drop else 4 * 8)


def test_past_the_trained_depths_a_sample_goes_on_only_while_it_settles():
    medium, _ = contraction([0.01, 0.5, -1.2])
    calibration = Calibration(scales={1: 1.0, 2: 1.0, 3: 1.0}, settled_change=0.01)
    settling = Settling([1, 2, 3], [[0]], False, calibration, True, True)
    assert settling.beyond(medium, None, 50).depth.tolist() == [3, 7, 3]
    assert settling.beyond(medium, None, 5).depth.tolist() == [3, 5, 3]


def pairs(count, seed, amplitude=1):
    x, y = smooth_pairs(count, (8, 8), seed)
    return amplitude * x, np.tanh(4 * amplitude * (y - 0.1))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settling") / "run"
    settings = TINY | {"epochs": 15, "depths": "1-3", "validation": pairs(200, 1)}
    selfcompose.fit(None, pairs(200, 0), folder, **settings)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("depth", [None, 1, 2, 12])
def test_the_bound_covers_nine_in_ten_new_samples(run, depth):
    scores = selfcompose.evaluate(run, pairs(500, 2), depth=depth)
    assert 0.85 <= scores.bound_coverage <= 0.97
    assert 1 < scores.bound_ratio < 2


@pytest.mark.slow
def test_the_bound_ranks_unfamiliar_inputs_above_familiar_ones(run):
    sets = [pairs(50, 3, amplitude) for amplitude in (1, 2, 4)]
    x, y = (np.concatenate(arrays) for arrays in zip(*sets, strict=True))
    found = selfcompose.load(run).estimate(x, extrapolate=True)
    errors = np.linalg.norm(found.prediction.numpy() - y, axis=(1, 2)) / np.linalg.norm(
        y, axis=(1, 2)
    )
    assert spearmanr(found.error_bound, errors).statistic > 0.7


@pytest.mark.slow
def test_the_error_does_not_rise_past_the_trained_depths(run):
    errors = [selfcompose.evaluate(run, pairs(100, 4), depth=d).relative_l2 for d in (3, 12, 10**6)]
    assert max(errors) <= 1.02 * errors[0]


@pytest.mark.slow
def test_predict_writes_bounds_and_depths_and_fails_on_a_missed_tolerance(run, tmp_path):
    x, _ = pairs(30, 5)
    np.save(tmp_path / "x.npy", x)
    model, command = selfcompose.load(run), ("predict", run, tmp_path / "x.npy", "-o")
    tolerance = model.estimate(x, depth=2).error_bound.max().item()
    report = cli_json(*command, tmp_path / "loose.h5", "--tolerance", 1.01 * tolerance)
    assert report["depth"] == 2
    with h5py.File(tmp_path / "loose.h5") as file:
        assert file["depth_used"][:].tolist() == [2] * 30
        assert file["error_bound"][:].max() == pytest.approx(tolerance, rel=1e-2)
    assert "30 of 30 samples" in refusal(*command, tmp_path / "tight.h5", "--tolerance", 1e-6)
    with h5py.File(tmp_path / "tight.h5") as file:
        assert file["error_bound"][:].min() > 1e-6
    with pytest.raises(ConvergenceError, match="do not reach"):
        model(x, tolerance=1e-6)
    with pytest.raises(InputError, match="not both"):
        model(x, depth=2, tolerance=0.1)


def test_a_model_with_no_calibration_invents_no_bound(request):
    model = selfcompose.load(request.config.rootpath / "tests/stored/1/unet-self.safetensors")
    x = np.ones(model.layout.grid)
    assert model.estimate(x, depth=99).error_bound is None
    with pytest.raises(InputError, match="needs error bounds"):
        model(x, tolerance=0.1)
