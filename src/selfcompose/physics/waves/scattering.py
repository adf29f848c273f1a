"""The open domain as an integral equation.

With the potential V = k² - k₀², the field is u = u₀ + G w, where the contrast sources w = V u
satisfy (I - V G) w = V u₀. The unknowns fill only the bounding box of V.
"""

from functools import cached_property

import numpy as np
import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from selfcompose.physics.waves.green import Box, GreenConvolution
from selfcompose.physics.waves.sources import Points, green, point_fields

_KEPT_BYTES = 2**31
_BLOCK_BYTES = 2**24
_BATCH_POINTS, _MOST_SOURCES = 2**23, 32


class Scatterer:
    def __init__(self, wavenumber: float, potential: Tensor, box: Box | None = None) -> None:
        """`potential` is complex and covers the map. Its precision is that of the solve."""
        self.wavenumber, self.grid = wavenumber, tuple(map(range, potential.shape))
        self.box = box or _bounding_box(potential != 0)
        self.slices = tuple(slice(axis.start, axis.stop) for axis in self.box)
        self.potential = potential[self.slices].contiguous()
        points = max(self.potential.numel(), potential.numel() // 4)
        self.batch = min(max(1, _BATCH_POINTS // points), _MOST_SOURCES)
        """How many sources to solve at once."""
        self.kept: dict[bytes, Tensor] = {}

    @cached_property
    def green(self) -> GreenConvolution:
        return GreenConvolution(self.wavenumber, self.box, self.box, self.potential)

    @cached_property
    def outwards(self) -> GreenConvolution:
        return GreenConvolution(self.wavenumber, self.box, self.grid, self.potential)

    @cached_property
    def across(self) -> GreenConvolution:
        return GreenConvolution(self.wavenumber, self.grid, self.grid, self.potential)

    def apply(self, contrast: Tensor) -> Tensor:
        """I - V G."""
        return contrast.addcmul(self.potential, self.green(contrast), value=-1)

    def incident(self, points: Points) -> Tensor:
        return point_fields(points, self.box, self.wavenumber, self.potential)

    def keep(self, receivers: Points) -> None:
        """Hold what `at` needs for these receivers, if it fits, as several calls will come."""
        if len(receivers) * self.potential.nbytes <= _KEPT_BYTES:
            self.kept = {receivers.tobytes(): self.incident(receivers)}

    def field(self, sources: Points, contrast: Tensor) -> Tensor:
        """The total field over the whole map."""
        return self.outwards(contrast) + point_fields(sources, self.grid, self.wavenumber, contrast)

    def at(self, sources: Points, contrast: Tensor, receivers: Points) -> Tensor:
        """The total field by (source, receiver)."""
        direct = green(cdist(sources, receivers), self.wavenumber, len(self.box))
        if receivers.tobytes() in self.kept:
            blocks = iter([self.kept[receivers.tobytes()]])
        else:
            count = -(-len(receivers) * self.potential.nbytes // _BLOCK_BYTES)
            blocks = map(self.incident, np.array_split(receivers, min(count, len(receivers))))
        scattered = torch.cat([block.flatten(1) @ contrast.flatten(1).T for block in blocks])
        return scattered.T + torch.from_numpy(direct).to(contrast)


def _bounding_box(support: Tensor) -> Box:
    """At least two points a side, so that even plain water needs no case of its own."""
    box = []
    for axis, size in enumerate(support.shape):
        found = support.movedim(axis, 0).flatten(1).any(dim=1).nonzero().flatten().tolist() or [0]
        start = min(found[0], size - 2)
        box.append(range(start, max(found[-1] + 1, start + 2)))
    return tuple(box)
