"""The open domain as an integral equation.

With the potential V = k² - k₀², the field is u = u₀ + G w, where the contrast sources w = V u
satisfy (I - V G) w = V u₀. The unknowns fill only the bounding box of V.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from math import pi, prod

import torch
from scipy.spatial.distance import cdist
from torch import Tensor

from selfcompose.ultrasound.waves.green import Box, GreenConvolution
from selfcompose.ultrasound.waves.regridding import LEAST_POINTS_PER_WAVELENGTH, CoarseGrid
from selfcompose.ultrasound.waves.solution import Solution
from selfcompose.ultrasound.waves.sources import Points, green, point_fields

_KEPT_BYTES = 2**31
_BLOCK_BYTES = 2**24
_BATCH_POINTS, _MOST_SOURCES = 2**23, 32
_GATHER_FROM, _GATHER_BELOW = 32, 0.6
"""The receivers, and the coarse grid's share of the points, with which that grid pays."""

_Responses = tuple[CoarseGrid | None, Iterable[Tensor]]


class Scatterer:
    def __init__(self, wavenumber: float, potential: Tensor, box: Box | None = None) -> None:
        """`potential` is complex and covers the map. Its precision is that of the solve."""
        self.wavenumber, self.grid = wavenumber, tuple(map(range, potential.shape))
        # A gradient does not vanish where the potential does.
        support = (potential != 0) | potential.requires_grad
        self.box = box or _bounding_box(support)
        self.slices = tuple(slice(axis.start, axis.stop) for axis in self.box)
        self.potential = potential.detach()[self.slices].contiguous()
        self.support = support[self.slices]
        points = max(self.potential.numel(), potential.numel() // 4)
        self.batch = min(max(1, _BATCH_POINTS // points), _MOST_SOURCES)
        """How many sources to solve at once."""
        self._last_receivers: bytes | None = None
        self._kept: _Responses | None = None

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

    def coarsened(self, grid: CoarseGrid) -> Scatterer:
        potential = grid.gather(self.potential[None])[0]
        return Scatterer(self.wavenumber * grid.ratio, potential, grid.box)

    def field(self, sources: Points, contrast: Tensor) -> Tensor:
        """The total field over the whole map."""
        return self.outwards(contrast) + point_fields(sources, self.grid, self.wavenumber, contrast)

    def at(self, sources: Points, contrast: Tensor, receivers: Points) -> Tensor:
        """The total field by (source, receiver)."""
        return self.direct(sources, receivers) + self.scattered(contrast, receivers)

    def direct(self, sources: Points, receivers: Points) -> Tensor:
        values = green(cdist(sources, receivers), self.wavenumber, len(self.box))
        return torch.from_numpy(values).to(self.potential)

    def scattered(self, contrast: Tensor, receivers: Points) -> Tensor:
        again = receivers.tobytes() == self._last_receivers
        if not again:
            self._last_receivers, self._kept = receivers.tobytes(), None
        grid, blocks = self._kept or self._responses(receivers)
        if again and not self._kept and len(receivers) * self.potential.nbytes <= _KEPT_BYTES:
            # Receivers that come a second time will come again.
            blocks = [torch.cat(list(blocks))]
            self._kept = grid, blocks
        if grid:
            contrast = grid.gather(contrast)
        return torch.cat([block.flatten(1) @ contrast.flatten(1).T for block in blocks]).T

    def solution(
        self, sources: Points, contrast: Tensor, method: str, depth: int, residual: float
    ) -> Solution:
        field, at = (partial(read, sources, contrast) for read in (self.field, self.at))
        return Solution(field, at, method, depth, residual)

    def _responses(self, receivers: Points) -> _Responses:
        """The receivers' fields, in blocks. Distant ones are smooth, and need few points."""
        grid = CoarseGrid(self.box, 2 * pi / self.wavenumber / LEAST_POINTS_PER_WAVELENGTH)
        pays = len(receivers) >= _GATHER_FROM and grid.share < _GATHER_BELOW
        single = self.potential.dtype == torch.complex64
        if single and pays and grid.clears(self.support, receivers):
            wavenumber = self.wavenumber * grid.ratio
            return grid, _in_blocks(grid.place(receivers), grid.box, wavenumber, self.potential)
        return None, _in_blocks(receivers, self.box, self.wavenumber, self.potential)


def _in_blocks(points: Points, box: Box, wavenumber: float, like: Tensor) -> Iterator[Tensor]:
    size = max(1, _BLOCK_BYTES // (prod(map(len, box)) * like.itemsize))
    for start in range(0, len(points), size):
        yield point_fields(points[start : start + size], box, wavenumber, like)


def _bounding_box(support: Tensor) -> Box:
    """At least two points a side, so that even plain water needs no case of its own."""
    box = []
    for axis, size in enumerate(support.shape):
        found = support.movedim(axis, 0).flatten(1).any(dim=1).nonzero().flatten().tolist() or [0]
        start = min(found[0], size - 2)
        box.append(range(start, max(found[-1] + 1, start + 2)))
    return tuple(box)
