"""Where a scan's elements lie: which way they face, what they enclose, and what they can see."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, pi

import numpy as np
from scipy.spatial import ConvexHull, Delaunay, KDTree
from scipy.spatial.distance import cdist

from selfcompose.io.arrays import Values

DIRECTIONS = 18
"""Coverage is counted in so many bins of direction. Each is 10° wide, as a path has no sense."""
_ROUND = 0.01
"""The spread of the radii, over their mean, up to which elements lie on a ring. A choice."""
_NEIGHBOURS = 5
"""Off a ring, an element faces away from the line through so many of the nearest."""
_GRAZING = 0.05
"""A path whose cosine to an element's normal is less than this runs along a linear array."""
_NEAR = 0.05
"""A path sees the points within this share of the width. That is a pitch in a ring of 64."""
_MOST_PATHS = 20_000
"""Coverage is judged on about so many, to save time."""


@dataclass(frozen=True, eq=False)
class Layout:
    """The elements as the file states them, in metres and shaped (element, axis)."""

    elements: Values

    @cached_property
    def centre(self) -> Values:
        """That of the circle that fits the elements best (Kåsa, 1976), even if it has a gap."""
        mean = self.elements.mean(axis=0)
        squares = np.sum((self.elements - mean) ** 2, axis=1)
        return np.asarray(mean + np.linalg.lstsq(2 * (self.elements - mean), squares, 1e-3)[0])

    @cached_property
    def radii(self) -> Values:
        return np.asarray(np.linalg.norm(self.elements - self.centre, axis=1))

    @cached_property
    def width(self) -> float:
        """The distance between the farthest two."""
        return float(cdist(self.elements, self.elements).max())

    @property
    def pitch(self) -> float:
        """The usual distance between neighbours."""
        return float(np.median(KDTree(self.elements).query(self.elements, 2)[0][:, 1]))

    @property
    def is_ring(self) -> bool:
        """Whether they lie on a circle, though perhaps not all around it."""
        return bool(self.radii.std() < _ROUND * self.radii.mean())

    @cached_property
    def normals(self) -> Values:
        """Unit vectors in the direction that each element faces."""
        inwards = self.centre - self.elements
        if self.is_ring:
            return np.asarray(inwards / self.radii[:, None])
        count = min(_NEIGHBOURS, len(inwards))
        near = self.elements[KDTree(self.elements).query(self.elements, count)[1]]
        across = np.linalg.svd(near - near.mean(axis=1, keepdims=True))[2][:, -1]
        return np.asarray(across * np.where(np.vecdot(across, inwards) < 0, -1, 1)[:, None])

    def depth(self, axes: list[Values]) -> Values:
        """How far inside the elements each point of a grid lies. Outside, it is not positive."""
        if self.is_ring:
            x, y = (axis - middle for axis, middle in zip(axes, self.centre, strict=True))
            return np.asarray(self.radii.min() - np.hypot(x[:, None], y))
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        inside = Delaunay(self.elements, qhull_options="QJ").find_simplex(points) >= 0
        return np.asarray(inside * KDTree(self.elements).query(points)[0])

    def clearances(self, sources: Values) -> Values:
        """How far from the centre the line between each (source, element) passes."""
        starts, ends = (self.elements[sources] - self.centre).T, (self.elements - self.centre).T
        area = np.abs(np.outer(starts[0], ends[1]) - np.outer(starts[1], ends[0]))
        lengths = cdist(starts.T, ends.T)
        return np.asarray(area / np.where(lengths > 0, lengths, np.inf))

    def outermost(self, sources: Values, used: Values, share: float) -> Values:
        """This share of the pairs `used` whose paths pass farthest from the centre.

        On a ring they are the shortest. Paths that run along a linear array do not count, since
        elements hardly send or hear that way.
        """
        offsets = self.elements - self.elements[sources, None]
        forwards = np.vecdot(offsets, self.normals[sources, None])
        facing = used & (np.abs(forwards) > _GRAZING * np.linalg.norm(offsets, axis=-1))
        if not facing.any():
            return np.asarray(facing)
        clearances = self.clearances(sources)
        return np.asarray(facing & (clearances >= np.quantile(clearances[facing], 1 - share)))

    def passing_by(self, sources: Values, points: Values) -> Values:
        """Booleans by (source, element): the pairs whose line has all the `points` on one side."""
        starts = (self.elements[sources] @ [1, 1j])[:, None]
        paths = (self.elements @ [1, 1j] - starts).conj()
        hull = points[ConvexHull(points, qhull_options="QJ").vertices] @ [1, 1j]
        left = sum(((point - starts) * paths).imag > 0 for point in hull)
        return np.asarray(left % len(hull) == 0)

    def directions_seen(self, sources: Values, used: Values, points: Values) -> Values:
        """Booleans by (point, direction): whether a path in use passes the point that way.

        Directions are angles from the first axis towards the second, in `DIRECTIONS` bins.
        """
        pairs = np.argwhere(used)
        # An even stride could fall in step with the ring, and skip whole directions.
        pairs = np.random.default_rng(0).permutation(pairs)[:: ceil(len(pairs) / _MOST_PATHS) or 1]
        starts = self.elements[sources[pairs[:, 0]]] @ [1, 1j]
        paths = self.elements[pairs[:, 1]] @ [1, 1j] - starts
        bins = (np.angle(paths) / pi * DIRECTIONS).round(6) // 1 % DIRECTIONS
        seen = np.zeros((len(points), DIRECTIONS), bool)
        for row, point in zip(seen, points @ [1, 1j], strict=True):
            # The real part is the share of the path that lies before the point.
            place = (point - starts) / paths
            near = np.abs(place.imag * paths) < _NEAR * self.width
            row[bins[near & (np.abs(place.real - 0.5) < 0.5)].astype(int)] = True
        return seen

    def coverage(self, sources: Values, used: Values) -> float:
        """The share of all directions in which paths cross the centre."""
        return float(self.directions_seen(sources, used, self.centre[None]).mean())
