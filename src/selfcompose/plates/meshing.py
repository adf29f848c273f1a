"""Random holes in the unit square, and triangles that grow smaller towards them."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from selfcompose.io.arrays import Values

_MOST_HOLES, _RADII, _GAP = 3, (0.07, 0.18), 0.08
"""Holes keep this gap from each other and from the sides, so that what is left can be meshed."""
_GROWTH = 1.25
"""Rings of nodes start at half the usual spacing on a hole, and each is this much coarser."""


class Hole(NamedTuple):
    centre: Values
    radius: float

    def distance(self, points: Values) -> Values:
        """From its edge, and negative inside."""
        return np.asarray(np.linalg.norm(points - self.centre, axis=-1) - self.radius)


def random_holes(rng: np.random.Generator) -> list[Hole]:
    holes, count = list[Hole](), rng.integers(1, _MOST_HOLES + 1)
    # Large holes may leave no room for another, so the attempts are limited.
    for radius in rng.uniform(*_RADII, 100):
        centre = rng.uniform(radius + _GAP, 1 - radius - _GAP, 2)
        if len(holes) < count and all(hole.distance(centre) > radius + _GAP for hole in holes):
            holes.append(Hole(centre, radius))
    return holes


def triangulate(holes: list[Hole], side: int, rng: np.random.Generator) -> tuple[Values, Values]:
    """The nodes and the triangles of a mesh with `side` nodes along each side of the square."""
    spacing, line = 1 / (side - 1), np.linspace(0, 1, side)
    lattice = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    is_inner = ((lattice > 0) & (lattice < 1)).all(axis=1)
    inner = lattice[is_inner] + rng.uniform(-0.25, 0.25, (is_inner.sum(), 2)) * spacing
    nodes, depth = [lattice[~is_inner]], 0.0
    for step in spacing / 2 * _GROWTH ** np.arange(np.log(2) / np.log(_GROWTH)):
        for hole in holes:
            count = round(2 * np.pi * (hole.radius + depth) / step)
            angles = 2 * np.pi * (np.arange(count) + rng.random()) / count
            ring = hole.centre + (hole.radius + depth) * np.stack(
                [np.cos(angles), np.sin(angles)], 1
            )
            room = [other.distance(ring) - depth for other in holes if other is not hole]
            room.append(2 * np.minimum(ring, 1 - ring).min(axis=1) - step / 2)
            nodes.append(ring[(np.min(room, axis=0) > step / 2) | (depth == 0)])
        depth += step
    clearance = np.min([np.ones(len(inner)), *(hole.distance(inner) for hole in holes)], axis=0)
    points = np.concatenate([*nodes, inner[clearance > depth - spacing / 4]])
    triangles = Delaunay(points).simplices
    for hole in holes:
        triangles = triangles[~np.isclose(hole.distance(points[triangles]), 0).all(axis=1)]
    return points, triangles
