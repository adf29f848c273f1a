"""Waves in an open domain, as the Lippmann-Schwinger integral equation.

Let k₀ be the background's wavenumber, G the convolution with its Green's function, and u₀ the
incident field, which a source would make in the background alone. With the scattering potential
V = k² - k₀², the total field is u = u₀ + G w. The unknowns w = V u are called contrast sources
(van den Berg and Kleinman, 1997), and they satisfy

    (I - V G) w = V u₀.

They vanish in the background, so they fill only the bounding box of V. And since G radiates
outwards by itself, the equation needs no absorbing layer.
"""

from copy import copy
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from selfcompose.ultrasound.waves.green import Box, GreenConvolution
from selfcompose.ultrasound.waves.sources import Points, point_fields

_BATCH_POINTS = 2**23
"""Points in all the fields of one batch of sources. It bounds each array at 64 MB."""
_LARGEST_BATCH = 32
"""Sources. This was set by trial, for the speed of the factorisation's solves."""


class Scatterer:
    """A medium's integral equation. Fields are shaped (source, *box) unless stated otherwise.

    Args:
        wavenumber: The background's, in radians per cell.
        potential: V on the whole map. Its precision is that of the solve.
        box: The part of the map that holds the unknowns. By default it is the least that will do.
    """

    def __init__(self, wavenumber: float, potential: Tensor, box: Box | None = None) -> None:
        self.wavenumber, self.grid = wavenumber, tuple(map(range, potential.shape))
        # A gradient does not vanish where the potential does, so it needs the whole map.
        support = (potential != 0) | potential.requires_grad
        self.box = box or _bounding_box(support)
        self.slices = tuple(slice(axis.start, axis.stop) for axis in self.box)
        complex_type = torch.promote_types(potential.dtype, torch.complex64)
        self.potential = potential.detach()[self.slices].to(complex_type).contiguous()
        self.support = support[self.slices]
        """Where in the box there is something other than the background."""
        # Fields on the whole map count too, though a batch has fewer of those than on the box.
        points = max(self.potential.numel(), potential.numel() // 4)
        self.batch = min(max(1, _BATCH_POINTS // points), _LARGEST_BATCH)
        """How many sources to solve at once."""

    def in_single_precision(self) -> Self:
        """The same equation, to be solved in single precision."""
        single = copy(self)
        single.potential = self.potential.to(torch.complex64)
        for kernel in ("green", "green_to_map", "green_on_map"):
            vars(single).pop(kernel, None)
        return single

    @cached_property
    def green(self) -> GreenConvolution:
        """G, from the box to the box."""
        return GreenConvolution(self.wavenumber, self.box, self.box, self.potential)

    @cached_property
    def green_to_map(self) -> GreenConvolution:
        """G, from the box to the whole map."""
        return GreenConvolution(self.wavenumber, self.box, self.grid, self.potential)

    @cached_property
    def green_on_map(self) -> GreenConvolution:
        """G, from the whole map to the whole map."""
        return GreenConvolution(self.wavenumber, self.grid, self.grid, self.potential)

    def apply(self, contrast: Tensor) -> Tensor:
        """The equation's left side, (I - V G) w."""
        return contrast.addcmul(self.potential, self.green(contrast), value=-1)

    def incident(self, sources: Points) -> Tensor:
        """The fields u₀ of point sources."""
        return point_fields(sources, self.box, self.wavenumber, self.potential)

    def field(self, sources: Points, contrast: Tensor) -> Tensor:
        """The total fields u₀ + G w, on the whole map."""
        incident = point_fields(sources, self.grid, self.wavenumber, contrast)
        return self.green_to_map(contrast) + incident


def _bounding_box(support: Tensor) -> Box:
    """It has at least two points a side, so that even plain water needs no case of its own."""
    box = []
    for axis, size in enumerate(support.shape):
        occupied = support.movedim(axis, 0).flatten(1).any(dim=1)
        found = occupied.nonzero().flatten().tolist() or [0]
        start = min(found[0], size - 2)
        box.append(range(start, max(found[-1] + 1, start + 2)))
    return tuple(box)
