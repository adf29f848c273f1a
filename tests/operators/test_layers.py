import numpy as np
import pytest
import torch
from conftest import relative_error
from scipy.ndimage import gaussian_filter

import selfcompose
from selfcompose.core.units import Affine
from selfcompose.operators.layers.compression import Compression
from selfcompose.operators.layers.spectral import real_inverse_fft


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unet-self", "mgno-self", "adaconv-mg"])
@pytest.mark.parametrize("grid", [(96, 6), (6, 96), (128, 16), (40, 5, 5), (5, 5, 40), (3,)])
def test_gradients_in_bfloat16_are_those_of_float32_on_narrow_grids(name, grid):
    torch.manual_seed(0)
    network, (x, y) = selfcompose.build(name, grid, levels=5), torch.randn(2, 4, 1, *grid)

    def gradients(rounded):
        with torch.autocast("cpu", torch.bfloat16, rounded):
            loss = (network(x, depth=1) - y).square().mean()
        found = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in found])

    assert relative_error(gradients(True), gradients(False)) < 0.05


@pytest.mark.parametrize("size", [8, 9])
def test_the_inverse_real_fft_is_given_a_real_signals_spectrum(size, monkeypatch):
    spectrum = torch.randn(3, 5, dtype=torch.complex128)
    expected = np.fft.irfft(spectrum.numpy(), size, norm="forward")
    np.testing.assert_allclose(real_inverse_fft(spectrum, size), expected)
    monkeypatch.setattr(torch.fft, "irfft", lambda given, *_, **__: given)
    np.testing.assert_allclose(
        real_inverse_fft(spectrum, size), np.fft.rfft(expected, norm="forward"), atol=1e-12
    )


@pytest.mark.parametrize("decades", [3, 8, 20])
def test_a_permeability_of_any_span_goes_on_a_logarithmic_scale(decades):
    noise = gaussian_filter(np.random.default_rng(0).standard_normal((20, 1, 24, 24)), (0, 0, 2, 2))
    fields = torch.tensor(1e-13 * 10 ** (decades * noise / np.ptp(noise)))
    compression = Compression(2, 1)
    compression.fit(fields.view(1, -1), fields, Affine())
    assert compression.chosen.item()


@pytest.mark.slow
def test_the_scale_is_chosen_on_all_samples_and_not_on_the_first():
    noise = np.random.default_rng(0).standard_normal((60, 64, 64))
    noise[:30] *= 0.01
    settings = {"epochs": 1, "depths": 1, "options": {"width": 4}}
    wide = np.exp(2 * noise)
    model = selfcompose.fit("unet-self", (wide, noise), **settings).model
    assert model.network(1).compression.chosen.item()
    wide[40:, 5, 5] = -1
    model = selfcompose.fit("unet-self", (wide, noise), **settings).model
    assert not model.network(1).compression.chosen.item()
