"""How strongly the conductances vary, which decides how careful a solve must be."""

from typing import NamedTuple

import numpy as np

from selfcompose.core.compiled import kernel
from selfcompose.darcy.layout import Flat, at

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
    """A summary of the edges that touch an unknown."""

    least: float
    """The least conductance."""
    ratio: float
    """The greatest ratio of two conductances along the same axis. Flat cells do not raise it."""
    jump: float
    """The greatest ratio of two consecutive conductances along an axis."""

    @property
    def may_have_pockets(self) -> bool:
        """Whether some region may be nearly cut off from its surroundings."""
        barrier_jump = min(max(self.ratio**0.5, _HARMLESS_JUMP), _SHARP_JUMP)
        return bool(self.jump > barrier_jump or self.ratio > _MOST_SMOOTH_CONTRAST)


def contrast_of(conductances: Flat, strides: Flat, free: Flat) -> Contrast:
    """Of conductances that are shaped (axis, node), in the layout of `layout.py`."""
    extremes = [_extremes(*axis, free) for axis in zip(conductances, strides, strict=True)]
    least, greatest, jumps = np.transpose(extremes)
    return Contrast(least.min(), (greatest / least).max(), jumps.max())


@kernel
def _extremes(edges: Flat, stride: int, free: Flat) -> tuple[float, float, float]:
    """The least and the greatest conductance along one axis, and the greatest jump."""
    least, greatest, jump = 1e300, 0.0, 1.0
    for p in range(stride, len(edges)):
        if free[at(p)]:
            ahead, behind = edges[at(p)], edges[at(p - stride)]
            low, high = min(ahead, behind), max(ahead, behind)
            least, greatest = min(least, low), max(greatest, high)
            if high > jump * low:
                jump = high / low
    return least, greatest, jump
