"""Solvers for tests that need right answers, however many compositions they take."""

import torch
from torch.nn import functional

import selfcompose


def barely_trained(equation, inputs, shape, **options):
    options = {"minutes": 1e-9, "depths": 2, "device": "cpu"} | options
    return selfcompose.learn_solver(equation, inputs, shape=shape, **options)


def uniform(*shape, seed=0):
    """Between 1 and 2."""
    generator = torch.Generator().manual_seed(seed)
    return 1 + torch.rand(shape, dtype=torch.float64, generator=generator)


def laplacian(u):
    """As a user would write it with no help, at the inner nodes of the unit square."""
    p = functional.pad(u, (1, 1, 1, 1))
    around = p[:, 2:, 1:-1] + p[:, :-2, 1:-1] + p[:, 1:-1, 2:] + p[:, 1:-1, :-2]
    return (around - 4 * u) * (u.shape[-1] + 1) ** 2


def relative_residuals(equation, u, *inputs):
    at_u, at_zero = (equation(v, *inputs).flatten(1) for v in (u, torch.zeros_like(u)))
    return at_u.norm(dim=1) / at_zero.norm(dim=1)
