import numpy as np
import pytest
import torch
from conftest import TINY, smooth_pairs

import selfcompose
from selfcompose.core.metrics import banded_h1_norm, h1_norm, l2_norm


def test_h1_norm_of_a_product_of_sines():
    x = torch.linspace(0, 1, 401, dtype=torch.float64)
    u = (torch.sin(np.pi * x)[:, None] * torch.sin(2 * np.pi * x))[None, None]
    assert l2_norm(u).item() == pytest.approx(0.5, rel=5e-3)
    assert h1_norm(u).item() == pytest.approx(0.5 * np.sqrt(1 + 5 * np.pi**2), rel=5e-3)


@pytest.mark.parametrize(("k1", "k2", "weight"), [(3, 4, 26), (19, 20, 362), (-25, 2, 5)])
def test_banded_h1_counts_only_wavenumbers_below_twenty(k1, k2, weight):
    i, j = np.ogrid[:64, :63]
    mode = torch.tensor(np.exp(2j * np.pi * (k1 * i / 64 + k2 * j / 63)))[None, None]
    assert banded_h1_norm(mode).item() == pytest.approx(weight**0.5)


def test_complex_targets_are_scored_by_the_modulus_of_the_difference():
    x, y = smooth_pairs()
    target = y + 5j * x
    model = selfcompose.fit(None, (x, target), epochs=2, depths=1, **TINY).model
    difference = model(x).detach().numpy() - target
    errors = np.linalg.norm(difference, axis=(1, 2)) / np.linalg.norm(target, axis=(1, 2))
    scores = selfcompose.evaluate(model, (x, target))
    assert scores.relative_l2 == pytest.approx(errors.mean(), rel=1e-5)
    assert scores.worst_l2 == pytest.approx(errors.max(), rel=1e-5)


def test_a_zero_target_is_counted_apart_and_leaves_the_mean_alone():
    x, y = smooth_pairs()
    y[3] = 0
    result = selfcompose.fit(None, (x, y), epochs=2, depths=1, **TINY)
    assert np.isfinite([check.loss for check in result.record.checks]).all()
    scores = selfcompose.evaluate(result.model, (x, y))
    others = selfcompose.evaluate(result.model, (np.delete(x, 3, 0), np.delete(y, 3, 0)))
    assert (scores.zero_targets, scores.samples) == (1, 39)
    assert scores.relative_l2 == pytest.approx(others.relative_l2, rel=1e-6)
    with pytest.raises(selfcompose.InputError, match="all zero"):
        selfcompose.fit(None, (x, 0 * y), epochs=1)
