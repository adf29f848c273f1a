"""How strongly the conductances vary, which decides how careful a solve must be."""

from typing import NamedTuple

import numpy as np

from selfcompose.core.compiled import kernel
from selfcompose.darcy.layout import Flat, at
from selfcompose.darcy.tasks import in_shares

# A jump is the ratio of two consecutive conductances. It is taken for the side of a barrier if it
# makes up at least half of the contrast's decades, but within these two limits.
_HARMLESS_JUMP = 6.0
"""Two phases with a contrast of 10 stay below this. In benchmarks/darcy_pockets.py, the first
pockets to miss a tolerance under the ordinary estimate lay just above it."""
_SHARP_JUMP = 50.0
"""It is twice the greatest jump seen in the multiscale coefficients, which hide no pockets."""

_MOST_SMOOTH_CONTRAST = 1e6
"""A contrast that may hide a pocket even without a sharp jump. It lies above the 3¹² that the
multiscale set can reach."""


class Contrast(NamedTuple):
    """A summary of the edges that touch an unknown. Those that conduct nothing do not count."""

    least: float
    """The least conductance."""
    greatest: float
    ratio: float
    """The greatest ratio of two conductances along the same axis. Flat cells do not raise it."""
    jump: float
    """The greatest ratio of two consecutive conductances along an axis."""

    @property
    def may_have_pockets(self) -> bool:
        """Whether some region may be nearly cut off from its surroundings."""
        barrier_jump = min(max(self.ratio**0.5, _HARMLESS_JUMP), _SHARP_JUMP)
        return self.jump > barrier_jump or self.ratio > _MOST_SMOOTH_CONTRAST


def contrast_of(conductances: Flat, offsets: Flat, free: Flat) -> Contrast:
    """Of conductances that are shaped (family, node), in the layout of `layout.py`."""
    shares = np.array(in_shares(_extremes, len(free), conductances, offsets, free))
    least, greatest, jump = shares[:, 0].min(0), shares[:, 1].max(0), shares[:, 2].max()
    if not greatest.any():
        return Contrast(1.0, 1.0, 1.0, 1.0)
    return Contrast(*map(float, (least.min(), greatest.max(), (greatest / least).max(), jump)))


@kernel
def _extremes(first: int, stop: int, edges: Flat, offsets: Flat, free: Flat) -> Flat:
    """For each family, the least and the greatest conductance, and the greatest jump."""
    found = np.empty((3, len(offsets)))
    for family in range(len(offsets)):
        offset, least, greatest, jump = offsets[family], 1e300, 0.0, 1.0
        for p in range(max(first, offset), stop):
            ahead, behind = edges[family, at(p)], edges[family, at(p - offset)]
            high = max(ahead, behind) * free[at(p)]
            low = min(ahead, behind) * free[at(p)]
            low = low if low > 0 else high
            low = low if low > 0 else 1e300
            least, greatest, jump = min(least, low), max(greatest, high), max(jump, high / low)
        found[0, family], found[1, family], found[2, family] = least, greatest, jump
    return found
