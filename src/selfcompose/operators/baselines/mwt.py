"""MWT (Gupta et al., 2021): a kernel in the non-standard form of Legendre multiwavelets."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.polynomial import legendre
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.grids import strided
from selfcompose.operators.backbones.architecture import Architecture, Problem
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution, Pointwise
from selfcompose.operators.layers.patches import from_patches, to_patches
from selfcompose.operators.layers.spectral import SpectralConvolution, modes_on


def legendre_filters(order: int) -> Tensor:
    """Shaped (scaling or wavelet, degree in a cell, degree in a half, which half)."""
    nodes, weights = legendre.leggauss(order)
    scale = np.sqrt(np.arange(order) + 0.5)
    inside = weights[:, None] * legendre.legvander(nodes, order - 1) * scale
    halves = [legendre.legvander((nodes + side) / 2, order - 1) * scale for side in (-1, 1)]
    scaling = np.stack([half.T @ inside for half in halves], axis=-1).reshape(order, -1) / 2**0.5
    # Gram-Schmidt on the polynomials of the first half gives the wavelets; it has no free signs.
    basis, triangle = np.linalg.qr(np.vstack([scaling, np.eye(2 * order)[::2]]).T)
    return torch.tensor((basis * np.sign(triangle.diagonal())).T).reshape(2, order, order, 2)


class MultiwaveletLayer(nn.Module):
    """A, B and C are the paper's: details to details, averages to details, details to averages."""

    filters: Tensor

    def __init__(self, groups: int, order: int, modes: Sequence[int], is_last: bool) -> None:
        super().__init__()
        dims = len(modes)
        width, self.groups = groups * order**dims, groups
        products = [
            reduce(torch.kron, [kind.contiguous()] * dims) for kind in legendre_filters(order)
        ]
        self.register_buffer("filters", torch.stack(products).flatten(2).float(), persistent=False)
        self.a, self.b, self.c = (
            nn.Sequential(first, nn.ReLU(), Pointwise(dims, width, width))
            for first in (
                SpectralConvolution(width, width, modes),
                Convolution(dims, width, width, bias=True),
                Convolution(dims, width, width, bias=True),
            )
        )
        self.coarsest = Pointwise(dims, width, width)
        self.activation = nn.Identity() if is_last else nn.ReLU()

    def forward(self, h: Tensor) -> Tensor:
        result: Tensor = self.activation(self._kernel(h))
        return result

    def _kernel(self, h: Tensor) -> Tensor:
        if max(h.shape[2:]) == 1:
            result: Tensor = self.coarsest(h)
            return result
        cells = to_patches(h, 2).unflatten(1, (self.groups, -1))
        average, detail = torch.einsum("kij,bgj...->kbgi...", self.filters, cells).flatten(2, 3)
        parts = [self._kernel(average) + self.c(detail), self.a(detail) + self.b(average)]
        both = torch.stack(parts).unflatten(2, (self.groups, -1))
        cells = torch.einsum("kij,kbgi...->bgj...", self.filters, both)
        return from_patches(cells.flatten(1, 2), 2, h.shape[2:])


class MWT(Architecture):
    name: ClassVar[str] = "mwt"
    tiny: ClassVar[Mapping[str, Any]] = {"groups": 4, "order": 2, "layers": 2}
    groups: int = Field(4, ge=1, le=64)
    order: int | None = Field(None, ge=1, le=8)
    """Polynomials on each axis of a cell. By default 4, or 2 in three dimensions."""
    modes: int = Field(12, ge=1)
    layers: int = Field(4, ge=1, le=64)

    def build(self, problem: Problem) -> SelfComposing:
        dims, margin = problem.dims, Margin(problem.grid, 0)
        order = self.order or (2 if dims == 3 else 4)
        width, modes = self.groups * order**dims, modes_on(strided(problem.grid, 2), self.modes)
        return Unshared(
            FourierLift(dims, problem.coefficients, width, margin),
            [
                MultiwaveletLayer(self.groups, order, modes, is_last=layer == self.layers - 1)
                for layer in range(self.layers)
            ],
            FourierHead(dims, width, 2 * width, problem.outputs, margin),
        )
