"""A compact finite-difference Helmholtz operator, fitted to have almost no dispersion.

It couples each point to its nearest 8 neighbours in 2D, or 26 in 3D. Fitting the weights to the
wavenumbers at hand follows Jo, Shin and Suh (1996) and Stolk (2016).
"""

from collections.abc import Sequence
from itertools import pairwise, product
from math import pi

import numpy as np
import torch
from torch import Tensor

_MODULI = 8
"""The wavenumbers that are fitted, from 2 % below the medium's least to 2 % above its greatest."""
_DIRECTIONS = 64
"""The random directions of travel in which each is fitted."""
_FAR_WEIGHT = 3e-5
"""The weight of two wavenumbers that the medium lacks. They only keep the fit well posed."""


class CompactStencil:
    """Two stencils L and M, such that L / M stands for -Δ - k₀² on the waves in a medium.

    Both are polynomials in the axes' second differences. Entry n of `operator` (L) and of `mass`
    (M) is the weight of the products of n of them.
    """

    def __init__(self, wavenumber: float, potential: Tensor) -> None:
        dims, extremes = potential.ndim, potential.detach().real.aminmax()
        low = max(wavenumber**2 + min(extremes.min.item(), 0), 0) ** 0.5
        high = (wavenumber**2 + max(extremes.max.item(), 0)) ** 0.5
        moduli = np.r_[np.linspace(0.98 * low, 1.02 * high, _MODULI), 0.3 * low, min(2 * high, pi)]
        weights = np.r_[np.ones(_MODULI), _FAR_WEIGHT, _FAR_WEIGHT].repeat(_DIRECTIONS)
        directions = np.random.default_rng(0).standard_normal((_DIRECTIONS, dims))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)

        # What each second difference, and then each term, multiplies those plane waves by.
        differences = 2 - 2 * np.cos(moduli[:, None, None] * directions).reshape(len(weights), -1)
        terms = np.zeros((len(weights), dims + 1))
        for chosen in product((False, True), repeat=dims):
            terms[:, sum(chosen)] += differences[:, chosen].prod(axis=1)

        # L = exact M is linear in the weights, once the first weight of M is fixed at one.
        exact = (moduli**2 - wavenumber**2).repeat(_DIRECTIONS)
        matrix = np.c_[terms, -exact[:, None] * terms[:, 1:]]
        fit = np.linalg.lstsq(weights[:, None] * matrix, weights * exact)[0].tolist()
        self.operator, self.mass = fit[: dims + 1], [1.0, *fit[dims + 1 :]]

    @property
    def self_term(self) -> float:
        """The field of a sheet of sources on the sheet, less that of the waves it sends out."""
        return float(self.mass[1] / self.operator[1])


def cell_matrices(weights: Sequence[float], widths: Sequence[Tensor]) -> Tensor:
    """Each cell's share of a polynomial in second differences, shaped (*cells, corner, corner).

    `widths` are the cells' sizes along each axis; complex ones absorb. Summed over the cells,
    the shares give the operator with reflecting walls.
    """
    slope = widths[0].new_tensor([[1, -1], [-1, 1]])
    # The axes are taken in one at a time. Meanwhile terms[n] is the factor of those products in
    # which n of the remaining axes are differenced.
    terms = [widths[0].new_full((1, 1, 1), weight) for weight in weights]
    for width in (width[:, None, None] for width in widths):
        plain, differenced = width * slope.diag().diag() / 2, slope / width
        terms = [torch.kron(a, plain) + torch.kron(b, differenced) for a, b in pairwise(terms)]
    return terms[0].unflatten(0, [len(width) for width in widths])


def corner_values(values: Tensor) -> Tensor:
    """The values at each cell's corners, shaped (*cells, corner), of a field on the nodes."""
    for axis in range(values.ndim):
        values = values.unfold(axis, 2, 1)
    return values.flatten(values.ndim // 2)
