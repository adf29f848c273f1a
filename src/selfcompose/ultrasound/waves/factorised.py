"""A plane medium's approximate Green's operator, by factorising the compact stencil."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from selfcompose.ultrasound.waves.dissection import Dissection, dissectable
from selfcompose.ultrasound.waves.stencil import CompactStencil, cell_matrices, corner_values

MAX_POINTS = 2**22
"""The factors take about a kilobyte for each point."""
_LAYER_CELLS = (12, 48)
"""Within these, the absorbing layer is one and a half wavelengths thick."""
_LAYER_DECAY = 7.0
"""Nepers, on the way through the absorbing layer."""


def fits(potential: Tensor) -> bool:
    return potential.ndim == 2 and potential.numel() <= MAX_POINTS


class FactorisedGreen:
    def __init__(self, wavenumber: float, potential: Tensor) -> None:
        potential = potential.to(torch.complex64)
        stencil = CompactStencil(wavenumber, potential)
        layer = int(np.clip(3 * np.pi / wavenumber, *_LAYER_CELLS))
        cells = [dissectable(size + 1 + 2 * layer) for size in potential.shape]
        starts = [
            (count + 1 - size) // 2 for count, size in zip(cells, potential.shape, strict=True)
        ]
        box = tuple(range(s, s + size) for s, size in zip(starts, potential.shape, strict=True))
        grown = tuple(range(axis.start - 1, axis.stop + 1) for axis in box)
        widths = [
            _widths(*side, wavenumber).to(potential) for side in zip(cells, grown, strict=True)
        ]
        matrices = cell_matrices(stencil.operator, widths)
        mass = cell_matrices(stencil.mass, [potential.new_ones(1)] * 2)[0, 0]
        inside = -corner_values(functional.pad(potential, [1] * 4))[..., None] * mass
        matrices[tuple(slice(axis.start, axis.stop - 1) for axis in grown)] += inside
        self.dissection = Dissection(matrices, box)
        centre, edge, _, corner = mass[0].real.tolist()
        taps = [corner, 2 * edge, corner, 2 * edge, 4 * centre, 2 * edge, corner, 2 * edge, corner]
        self.mass = potential.real.new_tensor(taps).repeat(potential.numel(), 1)

    def __call__(self, sources: Tensor) -> Tensor:
        """With (L - V M) t = sources, the field is M t."""
        return self.dissection.solve(sources.to(torch.complex64), self.mass).to(sources.dtype)


def _widths(cells: int, clear: range, wavenumber: float) -> Tensor:
    """Cell sizes that turn complex outside the nodes `clear`: a perfectly matched layer."""
    centres = torch.arange(cells) + 0.5
    thickness = min(clear.start, cells + 1 - clear.stop)
    depth = (
        torch.maximum(clear.start - centres, centres - (clear.stop - 1)).clamp(min=0) / thickness
    )
    return 1 + 4j * _LAYER_DECAY / (wavenumber * thickness) * depth**3
