"""MWT, the multiwavelet neural operator (Gupta, Xiao and Bogdan, 2021).

A field is split, scale by scale, into averages and details in a basis of Legendre multiwavelets
(Alpert, 1993). An integral operator then needs no coupling between different scales; this is the
non-standard form of Beylkin, Coifman and Rokhlin (1991). Small networks, shared by all scales,
stand for its blocks.
"""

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
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.fno import FourierHead, FourierLift, Margin
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution, Pointwise
from selfcompose.operators.layers.patches import from_patches, to_patches
from selfcompose.operators.layers.spectral import SpectralConvolution, modes_on

_ORDERS = {1: 4, 2: 4, 3: 2}
"""The default `order`, by the grid's number of axes. In 2D it is the published model's."""
_HEAD_EXPANSION = 2
"""The projection's hidden width over the model's. It gives the FNO's 128 at the default size."""


def legendre_filters(order: int) -> Tensor:
    """The orthogonal map from polynomials on a cell's two halves to its averages and details.

    Args:
        order: The number of polynomials, whose degrees run from 0 to `order` - 1.

    Returns:
        The filters, shaped (average or detail, degree in the cell, degree in a half, which half).
    """
    # Gaussian quadrature gives the inner products of the cell's polynomials with those of a half.
    nodes, weights = legendre.leggauss(order)
    scale = np.sqrt(np.arange(order) + 0.5)
    inside = weights[:, None] * legendre.legvander(nodes, order - 1) * scale
    halves = [legendre.legvander((nodes + side) / 2, order - 1) * scale for side in (-1, 1)]
    scaling = np.stack([half.T @ inside for half in halves], axis=-1).reshape(order, -1) / 2**0.5
    # The wavelets complete the basis, by Gram-Schmidt on the polynomials of the first half. QR does
    # that up to signs, which may depend on the LAPACK in use, so they are fixed afterwards.
    basis, triangle = np.linalg.qr(np.vstack([scaling, np.eye(2 * order)[::2]]).T)
    return torch.tensor((basis * np.sign(triangle.diagonal())).T).reshape(2, order, order, 2)


class MultiwaveletLayer(nn.Module):
    """An integral operator in the non-standard form, and then a ReLU unless the layer is the last.

    As in Gupta et al., `a` maps details to details, `b` averages to details, and `c` details to
    averages. The channels are `groups` sets of the coefficients of a cell's polynomials.
    """

    filters: Tensor

    def __init__(self, groups: int, order: int, modes: Sequence[int], is_last: bool) -> None:
        super().__init__()
        dims = len(modes)
        width, self.groups = groups * order**dims, groups
        # In several dimensions, each filter is the tensor product of those along the axes.
        products = [
            reduce(torch.kron, [kind.contiguous()] * dims) for kind in legendre_filters(order)
        ]
        self.register_buffer("filters", torch.stack(products).flatten(2).float(), persistent=False)
        first_layers = (
            SpectralConvolution(width, width, modes),
            Convolution(dims, width, width, bias=True),
            Convolution(dims, width, width, bias=True),
        )
        self.a, self.b, self.c = (
            nn.Sequential(first, nn.ReLU(), Pointwise(dims, width, width)) for first in first_layers
        )
        self.coarsest = Pointwise(dims, width, width)
        self.activation = nn.Identity() if is_last else nn.ReLU()

    def forward(self, h: Tensor) -> Tensor:
        result: Tensor = self.activation(self._kernel(h))
        return result

    def _kernel(self, h: Tensor) -> Tensor:
        """The operator on this scale and, by recursion, on all coarser ones."""
        if max(h.shape[2:]) == 1:
            result: Tensor = self.coarsest(h)
            return result
        # k is average or detail, i a coefficient of the coarse cell, and j one of its children.
        cells = to_patches(h, 2).unflatten(1, (self.groups, -1))
        average, detail = torch.einsum("kij,bgj...->kbgi...", self.filters, cells).flatten(2, 3)
        new_average = self._kernel(average) + self.c(detail)
        new_detail = self.a(detail) + self.b(average)
        both = torch.stack([new_average, new_detail]).unflatten(2, (self.groups, -1))
        cells = torch.einsum("kij,kbgi...->bgj...", self.filters, both)
        return from_patches(cells.flatten(1, 2), 2, h.shape[2:])


class MWT(Architecture):
    """Integral operators in a basis of Legendre multiwavelets."""

    name: ClassVar[str] = "mwt"
    tiny: ClassVar[Mapping[str, Any]] = {"groups": 4, "order": 2, "layers": 2}
    groups: int = Field(4, ge=1, le=64)
    """Hidden functions. Each takes one channel for each polynomial of a cell."""
    order: int | None = Field(None, ge=1, le=8)
    """Polynomials on each axis of a cell. By default 4, or 2 in three dimensions."""
    modes: int = Field(12, ge=1)
    """Fourier modes along each axis, in the block that maps details to details."""
    layers: int = Field(4, ge=1, le=64)

    def build(self, problem: Problem) -> SelfComposing:
        dims, margin = problem.dims, Margin(problem.grid, 0)
        order = self.order or _ORDERS[dims]
        width, modes = self.groups * order**dims, modes_on(strided(problem.grid, 2), self.modes)
        return Unshared(
            FourierLift(dims, problem.coefficients, width, margin),
            [
                MultiwaveletLayer(self.groups, order, modes, is_last=layer == self.layers - 1)
                for layer in range(self.layers)
            ],
            FourierHead(dims, width, _HEAD_EXPANSION * width, problem.outputs, margin),
        )
