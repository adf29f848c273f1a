"""The resamplers against functions that each should reproduce."""

import numpy as np
import pytest
import torch

from selfcompose.core.resampling import from_spectrum, lagrange_weights, low_spectrum, sinc_matrix


def test_a_sinc_interpolates_a_wave_and_sees_zeros_beyond_the_grid():
    positions = torch.tensor([9.0, 12.3, 20.75, 60.0], dtype=torch.float64)
    found = sinc_matrix(positions, 30, 8, 10.0) @ torch.cos(1.5 * torch.arange(30))
    np.testing.assert_allclose(found, [*np.cos(1.5 * positions[:3].numpy()), 0], atol=4e-5)


def test_lagrange_weights_reproduce_a_polynomial():
    nodes = range(2, 7)
    assert np.dot(lagrange_weights(2.4, nodes), np.power(nodes, 4)) == pytest.approx(2.4**4)


def test_a_low_spectrum_keeps_long_waves_and_drops_short_ones():
    def waves(points, cycles):
        return torch.exp(2j * torch.pi * cycles * torch.arange(points) / points)

    spectrum = low_spectrum(waves(32, -3) + waves(32, 9), [32], [8])
    torch.testing.assert_close(from_spectrum(spectrum, [20], [15]), waves(20, -3)[:15])
