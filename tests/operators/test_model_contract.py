"""What every general model must do."""

import numpy as np
import pytest
import torch
from conftest import ARCHITECTURES, relative_error, smooth_pairs

import selfcompose
from selfcompose.operators.backbones.variants import Unshared

pytestmark = pytest.mark.parametrize(
    "name", [name for name, kind in ARCHITECTURES.items() if not kind.knows_equation]
)
GRIDS = [(37,), (33, 47), (85, 85), (9, 6, 7)]


def tiny(name, grid, **channels):
    torch.manual_seed(0)
    return selfcompose.build(name, grid, **channels, **ARCHITECTURES[name].tiny).eval()


@pytest.mark.parametrize("grid", GRIDS)
def test_samples_are_independent_on_any_grid(name, grid):
    model = tiny(name, grid, coefficients=2, outputs=3)
    x = torch.randn(3, 2, *grid)
    together = model(x)
    assert together.shape == (3, 3, *grid)
    assert not torch.equal(together[0], together[1])
    torch.testing.assert_close(together[1:2], model(x[1:2]), rtol=1e-4, atol=1e-5)


def test_gradients_match_finite_differences_and_reach_every_weight(name):
    model = tiny(name, (9, 7)).double()
    x = torch.randn(1, 1, 9, 7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(model, x, fast_mode=True)
    model(x).square().sum().backward()
    assert [key for key, p in model.named_parameters() if not p.grad.any()] == []


def test_it_runs_in_mixed_precision(name):
    model, x = tiny(name, (12, 10)), torch.randn(2, 1, 12, 10)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model(x)
    rounded.sum().backward()
    assert relative_error(rounded.detach(), model(x).detach()) < 0.1


@pytest.mark.parametrize("grid", [(19,), (11, 14), (6, 7, 8)])
@pytest.mark.slow
def test_it_learns_and_comes_back_from_disk_unchanged(name, grid, tmp_path):
    x, y = smooth_pairs(64, grid)
    depths = None if isinstance(tiny(name, grid), Unshared) else (1, 2)
    settings = {"options": ARCHITECTURES[name].tiny, "batch_size": 8, "precision": "float32"}
    result = selfcompose.fit(name, (x, y), epochs=16, depths=depths, **settings)
    new_x, new_y = smooth_pairs(8, grid, seed=1)
    prediction = result.model(new_x).detach()
    assert relative_error(prediction, new_y) < 0.5 * relative_error(np.full_like(new_y, 0.1), new_y)
    selfcompose.save(result.model, tmp_path / "model.safetensors")
    assert torch.equal(selfcompose.load(tmp_path / "model.safetensors")(new_x), prediction)
