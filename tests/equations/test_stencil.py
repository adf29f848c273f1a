"""Stencils, against the dense Jacobians that autograd gives."""

from math import prod

import pytest
import torch
from equations.solvers import uniform

from selfcompose.equations.cycle import LearnedCycle
from selfcompose.equations.footprint import Footprint, box
from selfcompose.equations.probing import probe
from selfcompose.equations.products import multiply, multiply_in_torch
from selfcompose.equations.stencil import Stencil

GRIDS = [
    ((11,), (True,), (2,)),
    ((7, 6), (False, False), (1, 2)),
    ((7, 8), (True, True), (1, 1)),
    ((2, 5), (True, False), (1, 1)),
    ((4, 3, 5), (False, True, True), (1, 1, 1)),
]


def random_stencil(grid, periodic, reach, inputs=2, stride=1):
    footprint = Footprint(grid, periodic, box(reach), stride)
    return Stencil(uniform(2, len(footprint.offsets), 2, inputs, *footprint.rows) - 1.5, footprint)


@pytest.mark.slow
@pytest.mark.parametrize(("grid", "periodic", "reach"), GRIDS)
@pytest.mark.parametrize(("inputs", "stride"), [(2, 1), (1, 2)])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_compiled_product_and_its_gradients_match_those_in_torch(
    grid, periodic, reach, inputs, stride, transposed
):
    stencil = random_stencil(grid, periodic, reach, inputs, stride)
    weights, footprint = stencil.weights.requires_grad_(), stencil.footprint
    fields = uniform(3, 2, 2, *(footprint.rows if transposed else grid), seed=1).requires_grad_()
    results = []
    for function in (multiply, multiply_in_torch):
        result = function(weights, fields, footprint, transposed)
        results.append((result, *torch.autograd.grad(result.square().sum(), (weights, fields))))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("grid", "periodic", "reach"), GRIDS)
def test_probing_recovers_a_matrix_and_its_transpose(grid, periodic, reach):
    stencil, like = random_stencil(grid, periodic, reach), uniform(2, 2, *grid)

    def linear(fields):
        return multiply_in_torch(stencil.weights, fields, stencil.footprint, False)

    size = 2 * prod(grid)
    columns = linear(torch.eye(size).double().view(size, 1, 2, *grid).expand(-1, *like.shape))
    truth = columns.flatten(2).permute(1, 2, 0)
    found = probe(linear, like, reach, periodic)
    torch.testing.assert_close(found.dense(), truth)
    torch.testing.assert_close(found.transposed().dense(), truth.mT)


@pytest.mark.slow
@pytest.mark.parametrize("grid", [(12, 9), (7, 16)])
def test_any_weights_interpolate_constants_exactly_and_keep_coarse_matrices_symmetric(grid):
    footprint = Footprint(grid, (True, True), box((1, 1)))
    couplings = Stencil(uniform(1, 9, 1, 1, *grid), footprint)
    weights = -(couplings.weights + couplings.transposed().weights) / 32
    weights[:, footprint.centre] -= weights.sum(dim=1)
    network = LearnedCycle((1, 1), channels=1, width=8, sweeps=2).double().requires_grad_(False)
    for seed, parameter in enumerate(network.parameters()):
        parameter += uniform(*parameter.shape, seed=seed) - 1.5
    level = network.prepare(Stencil(weights, footprint), coarsest=4)
    while level.coarse:
        _, below, prolong = level.coarse
        coarse = below.operator.dense()[0]
        ones = prolong(torch.ones(1, 1, *below.operator.footprint.grid).double(), None)
        torch.testing.assert_close(ones, torch.ones_like(ones))
        torch.testing.assert_close(coarse, coarse.T)
        level = below
