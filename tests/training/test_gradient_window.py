import numpy as np
import pytest
import torch

import selfcompose
from selfcompose.training.schedule import gradient_window


def test_windows_are_short_and_reach_every_depth():
    rng = np.random.default_rng(0)
    windows = [gradient_window(range(1, 9), 3, rng) for _ in range(200)]
    assert all(depths == [first + 1, first + 2, first + 3] for first, depths in windows)
    assert {first for first, _ in windows} == set(range(6))
    assert gradient_window([1, 2], 3, rng) == gradient_window([1, 2], None, rng) == (0, [1, 2])


@pytest.mark.parametrize("rounded", [False, True])
def test_a_warm_up_changes_no_value_and_cuts_the_gradient_there(rounded):
    torch.manual_seed(0)
    network, x = selfcompose.build("unet-self", (16, 16), width=8), torch.randn(2, 1, 16, 16)

    def gradients(solution):
        return torch.autograd.grad(solution.square().sum(), list(network.parameters()))

    with torch.autocast("cpu", torch.bfloat16, rounded):
        found = network.prepare(x).warmed_up(2)(depth=3)
    with torch.autocast("cpu", torch.bfloat16, rounded):
        medium = network.context(x)
        lifted, levels = network.step(medium, network.step(medium, network.start(medium, None)))
        state = lifted, tuple(level.detach() for level in levels)
        expected = network.read(medium, network.step(medium, state))
    assert torch.equal(found, expected)
    torch.testing.assert_close(gradients(found), gradients(expected))
