import numpy as np
import pytest
import torch
from conftest import TINY, relative_error, smooth_pairs
from torch.nn import functional

import selfcompose
from selfcompose.operators.backbones.adaconv_mg import VCycle
from selfcompose.operators.layers.convolution import average_down
from selfcompose.operators.layers.spectral import SpectralConvolution


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("mgno", {"levels": 6}, 572_661),
        ("mgno-self", {"levels": 6}, 165_985),
        ("fno", {}, 2_368_001),
        ("fno-self", {}, 595_361),
    ],
)
def test_parameter_counts_are_those_of_the_published_shapes(name, options, count):
    model = selfcompose.build(name, (256, 256), **options)
    assert sum(p.numel() for p in model.parameters()) == count


@pytest.mark.parametrize("grid", [(16, 16), (33, 47), (85, 85), (7, 9)])
@pytest.mark.parametrize("wave", [(0, 0), (2, 3), (-3, 1), (-4, 2), (4, 1), (1, 4)])
def test_a_spectral_weight_belongs_to_its_wavenumber_on_every_grid(grid, wave):
    torch.manual_seed(0)
    layer = SpectralConvolution(1, 1, (4, 4)).double()
    k1, k2 = wave
    if 2 * abs(k1) > grid[0]:
        k1 -= int(np.sign(k1)) * grid[0]
    i, j = np.ogrid[: grid[0], : grid[1]]
    mode = np.exp(2j * np.pi * (k1 * i / grid[0] + k2 * j / grid[1]))
    kept = -4 <= k1 < 4 and k2 < 4
    weight = complex(*layer.weight[k1 + 4, k2, 0, 0].tolist()) if kept else 0
    result = layer(torch.tensor(mode.real)[None, None])[0, 0].detach()
    np.testing.assert_allclose(result, (weight * mode).real, atol=1e-12)


def test_the_v_cycle_follows_equations_49_to_52():
    torch.manual_seed(0)
    cycle = VCycle(2, 1, [4, 4], coarsest_sweeps=2, is_complex=False)
    k, u, f = torch.randn(1, 1, 9, 9), torch.randn(1, 4, 9, 9), torch.randn(1, 4, 9, 9)

    def ada(layer, k, x):
        return layer.gating(k) * functional.conv2d(x, layer.filter.weight, padding=1)

    residual = f - ada(cycle.operator, k, u)
    smoothed = u + ada(cycle.smoother, k, residual)
    coarse_f = functional.conv2d(residual, cycle.restrict.weight, stride=2, padding=1)
    coarse_k, error, below = average_down(k), torch.zeros_like(coarse_f), cycle.below
    for _ in range(2):
        error = error + ada(
            below.smoother, coarse_k, coarse_f - ada(below.operator, coarse_k, error)
        )
    corrected = smoothed + functional.conv_transpose2d(error, cycle.prolong.weight, None, 2, 1)
    expected = corrected + ada(cycle.smoother, k, f - ada(cycle.operator, k, corrected))
    torch.testing.assert_close(cycle.prepare(k).cycle(u, f), expected)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("extra", [{}, {"growing": True, "add_source": True}])
def test_trained_adaconv_is_linear_in_the_source_and_not_in_the_medium(is_complex, extra):
    medium = 1500 + smooth_pairs(6)[0]
    source = 3 + smooth_pairs(30, seed=1)[0].reshape(6, 5, 12, 12) * (1j if is_complex else 1)
    data = {"speed": medium, "source": source, "field": 7 + source * (medium[:, None] - 1499)}
    settings = TINY | {"options": {"width": 8, **extra}}
    model = selfcompose.fit("adaconv-mg", data, epochs=2, depths=(1, 2), **settings).model
    assert model.layout.many_sources
    with torch.no_grad():
        solve = model.prepare(medium[0])
        first, second, weight = source[0, :2], source[1, :2], 2 - 3j if is_complex else -3
        combined = weight * solve(first) + solve(second)
        assert relative_error(solve(weight * first + second), combined) < 1e-5
        assert not solve(0 * first).any()
        assert relative_error(model(medium[:2], source[:2])[0, :2], solve(first)) < 1e-5
        assert relative_error(model(medium[1], first), solve(first)) > 1e-4


def test_a_spectral_model_is_right_on_a_finer_grid():
    def pairs(size):
        amplitudes = np.random.default_rng(0).standard_normal((200, 2, 1))
        phases = 2 * np.pi * np.arange(1, 3)[:, None] * np.arange(size) / size
        return (amplitudes * np.sin(phases)).sum(1), (amplitudes * np.cos(phases)).sum(1)

    settings = TINY | {"options": {"width": 8, "modes": 4, "padding": 0}}
    model = selfcompose.fit("fno-self", pairs(16), epochs=15, depths=1, **settings).model
    assert selfcompose.evaluate(model, pairs(16)).relative_l2 < 0.05
    assert selfcompose.evaluate(model, pairs(45)).relative_l2 < 0.05
