import numpy as np
import pytest
import torch
from numpy.polynomial import legendre

import selfcompose
from selfcompose.operators.baselines.afno import FourierMixer
from selfcompose.operators.baselines.mwt import MultiwaveletLayer, legendre_filters
from selfcompose.operators.layers.attention import GalerkinAttention
from selfcompose.operators.layers.patches import from_patches, to_patches
from selfcompose.operators.layers.spectral import SpectralConvolution


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("dilresnet", 1_035_201),
        ("unet", 17_266_241),
        ("uno", 16_393_665),
        ("mwt", 9_807_873),
        ("lsm", 4_812_801),
        ("gt", 2_220_000),
    ],
)
def test_parameter_counts_are_near_the_published_ones(name, count):
    model = selfcompose.build(name, (256, 256))
    assert sum(p.numel() for p in model.parameters()) == pytest.approx(count, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("grid", [(32,), (32, 32), (24, 40), (16, 12, 20)])
def test_the_spectral_layer_is_neuraloperators_with_the_same_weights(grid):
    peers = pytest.importorskip("neuralop.layers.spectral_convolution")
    torch.manual_seed(0)
    theirs = peers.SpectralConv(3, 5, [8] * len(grid), bias=False)
    weight = theirs.weight.to_tensor().movedim((0, 1), (-2, -1))
    ours = SpectralConvolution(3, 5, [4] * (len(grid) - 1) + [5])
    ours.load_state_dict({"weight": torch.view_as_real(weight)})
    x = torch.randn(2, 3, *grid)
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("onto", [(9, 8), (30, 41)])
def test_the_spectral_layer_changes_grid_without_changing_the_function(onto):
    def wave(grid):
        i, j = torch.meshgrid([torch.arange(n) / n for n in grid], indexing="ij")
        return (2 * torch.pi * (2 * i - 3 * j) + 1).sin()[None, None]

    layer = SpectralConvolution(1, 1, (4, 4))
    torch.testing.assert_close(layer(wave((17, 20)), onto), layer(wave(onto)))


@pytest.mark.parametrize("order", [1, 2, 4])
def test_multiwavelets_are_orthonormal_and_blind_to_polynomials(order):
    filters = legendre_filters(order).numpy()
    matrix = filters.reshape(2 * order, -1)
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(2 * order), atol=1e-12)
    whole = legendre.Legendre(np.random.default_rng(0).standard_normal(order))
    norms = np.sqrt(np.arange(order) + 0.5)
    halves = [whole.convert(domain=half).coef / norms / 2**0.5 for half in ([-1, 0], [0, 1])]
    average, detail = np.einsum("kijh,hj->ki", filters, halves)
    np.testing.assert_allclose(average, whole.coef / norms, atol=1e-12)
    np.testing.assert_allclose(detail, 0, atol=1e-12)


def test_a_multiwavelet_layer_with_unit_blocks_is_the_identity():
    layer = MultiwaveletLayer(2, 3, [2], is_last=True)
    layer.a, layer.coarsest = torch.nn.Identity(), torch.nn.Identity()
    layer.b, layer.c = torch.nn.Dropout(1), torch.nn.Dropout(1)
    x = torch.randn(2, 6, 13)
    torch.testing.assert_close(layer(x), x)


def test_galerkin_attention_converges_as_the_grid_is_refined():
    torch.manual_seed(0)
    layer = GalerkinAttention(1, 8, 2)
    rates = torch.arange(1.0, 9)[None, :, None]
    coarse, fine, finest = (layer((rates * torch.arange(n) / n).sin()) for n in (16, 64, 1024))
    errors = [(u - finest[..., :: 1024 // u.shape[-1]]).abs().max() for u in (coarse, fine)]
    assert errors[1] < errors[0] / 3


def test_patches_hold_their_own_points_and_come_back():
    x = torch.randn(2, 3, 7, 5)
    patches = to_patches(x, 3)
    assert torch.equal(patches[:, :, 1, 0], x[:, :, 3:6, :3].flatten(1))
    assert torch.equal(from_patches(patches, 3, (7, 5)), x)


@pytest.mark.parametrize("grid", [(8,), (6, 8), (5, 7), (4, 3, 6)])
def test_afno_gives_the_inverse_real_fft_only_what_every_device_defines(grid, monkeypatch):
    torch.manual_seed(0)
    mixer, h, axes = (
        FourierMixer(8).double(),
        torch.randn(2, 8, *grid).double(),
        range(-len(grid), 0),
    )
    # With the second layer's weights at zero, every mode becomes its bias, shrunk by 0.01.
    mixer.weights.data[1], mixer.biases.data[1] = 0, torch.tensor([1.01, -2.01], dtype=h.dtype)
    spectrum = np.full_like(np.fft.rfftn(h, axes=axes), 1 - 2j)
    truth = h + torch.tensor(np.fft.irfftn(spectrum, grid, axes, norm="ortho"))

    def strict_irfft(spectrum, size, norm):
        real_modes = [0] if size % 2 else [0, size // 2]
        assert not spectrum.imag[..., real_modes].any()
        return torch.tensor(np.fft.irfft(spectrum.detach(), size, norm=norm))

    monkeypatch.setattr(torch.fft, "irfft", strict_irfft)
    monkeypatch.delattr(torch.fft, "irfftn")
    torch.testing.assert_close(mixer(h), truth)
