"""A 2D medium's approximate Green's operator, by a direct solve of the compact stencil.

It has no learned weights. Its set-up costs more than that of the sweeps, and each source less.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from selfcompose.core.limits import FACTORISED_POINTS
from selfcompose.ultrasound.waves.dissection import Dissection, dissectable
from selfcompose.ultrasound.waves.stencil import CompactStencil, cell_matrices, corner_values

# The absorbing layer's constants were set by trial, against the integral equation.
_LAYER_WAVELENGTHS = 1.5
"""The thickness of the absorbing layer."""
_LAYER_CELLS = (12, 48)
"""The least and the most that this may come to."""
_LAYER_DECAY = 7.0
"""How much a wave fades on its way straight through the layer, in nepers."""


def fits(potential: Tensor) -> bool:
    """Whether a scatterer can be factorised."""
    return potential.ndim == 2 and potential.numel() <= FACTORISED_POINTS


class FactorisedGreen:
    """Takes sources to their field in the medium, both shaped (source, *box).

    The stencil's L / M stands for -Δ - k₀². So with (L - V M) t = sources, the field is M t.
    """

    def __init__(self, wavenumber: float, potential: Tensor) -> None:
        potential = potential.to(torch.complex64)
        stencil = CompactStencil(wavenumber, potential)

        # The scatterer's box lies in the middle of a grid, whose margin is the absorbing layer.
        layer = int(np.clip(_LAYER_WAVELENGTHS * 2 * np.pi / wavenumber, *_LAYER_CELLS))
        box, touched, widths = [], [], []
        for size in potential.shape:
            cells = dissectable(size + 1 + 2 * layer)
            start = (cells + 1 - size) // 2
            box.append(range(start, start + size))
            touched.append(slice(start - 1, start + size))
            clear = range(start - 1, start + size + 1)
            widths.append(_stretched_widths(cells, clear, wavenumber).to(potential))

        # L in every cell, less V M in those that touch the box.
        matrices = cell_matrices(stencil.operator, widths)
        mass = cell_matrices(stencil.mass, [potential.new_ones(1)] * 2)[0, 0]
        corners = corner_values(functional.pad(potential, [1] * 4))
        matrices[*touched] -= corners[..., None] * mass
        self.dissection = Dissection(matrices, tuple(box))

        # M as nine taps. A node shares four cells with itself, and two with an edge's neighbour.
        centre, edge, _, corner = mass[0].real.tolist()
        taps = [corner, 2 * edge, corner, 2 * edge, 4 * centre, 2 * edge, corner, 2 * edge, corner]
        self.mass = potential.real.new_tensor(taps).repeat(potential.numel(), 1)

    def __call__(self, sources: Tensor) -> Tensor:
        return self.dissection.solve(sources.to(torch.complex64), self.mass).to(sources.dtype)


def _stretched_widths(cells: int, clear: range, wavenumber: float) -> Tensor:
    """Cell sizes that turn complex outside the nodes `clear`, as the cube of the depth.

    That is a perfectly matched layer (Bérenger, 1994), in the form of Chew and Weedon (1994).
    """
    centres = torch.arange(cells) + 0.5
    thickness = min(clear.start, cells + 1 - clear.stop)
    outside = torch.maximum(clear.start - centres, centres - (clear.stop - 1))
    depth = outside.clamp(min=0) / thickness
    return 1 + 4j * _LAYER_DECAY / (wavenumber * thickness) * depth**3
