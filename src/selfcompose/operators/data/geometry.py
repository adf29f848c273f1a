"""Where a model's values lie, if they do not fill a grid: inside a mask, or on points."""

from dataclasses import replace
from math import prod
from typing import Self

import numpy as np
from pydantic import Field, InstanceOf

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, Values

_FLAT = 1e-6
"""An axis along which the points spread by less than this share of the longest is left out."""
_LEAST_MARGIN, _MARGIN_PER_SPREAD = 0.01, 0.25
"""The region passes the training points by this share of each side, and by that share of how much
their bounds vary, since a new sample may be a little larger than all the old ones."""
_SMALLEST_SAMPLE = 0.5
"""A sample under this share of the smallest trained one's size is taken to be in other units."""

_INTERVALS, _GRADED, _GRADING = 32, 0.15, 0.5
"""An axis of the latent grid is piecewise even, in so many intervals. It is graded if the points'
distribution strays from an even one by the second share. The third share of its nodes then follows
the points, and the rest stay even, so that no part of the domain goes without."""
_SIDES = (8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256)
_POINTS_PER_CELL, _MOST_NODES = 0.9, 2**15
"""The latent grid has the longest of those sides that leaves so many points for each cell of the
domain, within so many nodes. Much finer cells would be left empty by a coarser mesh."""
_NEIGHBOURS = 16
"""A place is outside a mesh if it is farther from the nearest node than so many other nodes are.

Among random points, chance leaves such a gap about once in a million places.
"""
_POOLED_POINTS = 2**16
"""About so many points, from all samples, show how they are distributed."""


class Region(Config):
    """The box that a model's points lie in, and the latent grid that covers it."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    least_size: float
    """The longest side of the smallest training sample."""
    axes: tuple[int, ...]
    """The coordinates that vary. A plane mesh often has a third, which is zero."""
    knots: tuple[tuple[float, ...], ...]
    """For each of `axes`, the coordinates that divide the latent grid into equal parts."""
    latent: tuple[int, ...]
    """The latent grid's nodes along each of `axes`."""

    @classmethod
    def of(cls, positions: Array, side: int | None) -> Self:
        """From all samples, with NaN for points that are not there. `side` is the user's choice."""
        rng, bounds, pooled = np.random.default_rng(0), [], []
        for _, block in positions.blocks():
            bounds.append(np.stack([np.nanmin(block, axis=1), np.nanmax(block, axis=1)], axis=1))
            points = _present(block)
            is_drawn = rng.random(len(points)) < _POOLED_POINTS / prod(positions.shape[:2])
            pooled.append(points[is_drawn])
        lows, highs = np.concatenate(bounds).astype(float).swapaxes(0, 1)
        low, high = lows.min(axis=0), highs.max(axis=0)
        extent = high - low
        if not extent.any():
            raise InputError(f"{positions} has all of its points in one place")
        axes = np.flatnonzero(extent > _FLAT * extent.max()).tolist()
        margin = _LEAST_MARGIN * np.where(extent > _FLAT * extent.max(), extent, extent.max())
        margin += _MARGIN_PER_SPREAD * np.maximum(np.ptp(lows, axis=0), np.ptp(highs, axis=0))
        low, high, pool = low - margin, high + margin, np.concatenate(pooled)
        knots = [_knots(pool[:, axis], low[axis], high[axis]) for axis in axes]
        first = _present(positions.read(slice(1)))[:, axes]
        return cls(
            low=low.tolist(),
            high=high.tolist(),
            least_size=(highs - lows).max(axis=1).min(),
            axes=tuple(axes),
            knots=tuple(values.tolist() for values in knots),
            latent=_latent_grid(first, knots, side),
        )

    @property
    def sides(self) -> list[float]:
        return [knots[-1] - knots[0] for knots in self.knots]

    def require_inside(self, key: str, positions: Values, is_whole: bool = True) -> None:
        """Refuse positions that lie outside. They are by (sample, point, axis), and may be NaN.

        With `is_whole`, each sample must also be of about the trained size.
        """
        lows, highs = np.nanmin(positions, axis=1), np.nanmax(positions, axis=1)
        low, high, size = lows.min(axis=0), highs.max(axis=0), (highs - lows).max(axis=1).min()
        if (low < self.low).any() or (high > self.high).any():
            raise InputError(
                f"'{key}' spans {_box(low, high)}, outside the region that the model was trained "
                f"on, {_box(self.low, self.high)}; check the coordinates' units and origin"
            )
        if is_whole and size < _SMALLEST_SAMPLE * self.least_size:
            raise InputError(
                f"'{key}' has a sample that is {size:.4g} across, but the smallest in training was "
                f"{self.least_size:.4g}; check the coordinates' units. To predict on a part of the "
                f"domain, give all of it, and the part as {keyword('at')}"
            )

    def require_covered(self, what: str, asked: Values, known: Values, where: str) -> None:
        """Refuse points that lie farther from the `known` ones than those do from each other."""
        # SciPy is slow to load, and few calls get here.
        from scipy.spatial import KDTree

        asked, tree = _present(asked), KDTree(_present(known), balanced_tree=False)
        distances, nearest = tree.query(asked)
        cell = max(side / nodes for side, nodes in zip(self.sides, self.latent, strict=True))
        far = np.flatnonzero(distances > cell)
        spacings = tree.query(tree.data[nearest[far]], [min(_NEIGHBOURS, tree.n)])[0][:, 0]
        if (outside := far[distances[far] > spacings]).size:
            first = ", ".join(f"{x:.6g}" for x in asked[outside[0]])
            raise InputError(
                f"{outside.size} of {what} lie outside {where}, the first at ({first}); pass "
                f"{keyword('extrapolate', True)} to predict all the same"
            )


class Geometry(Config):
    """A layout's last input is then a mask, or the positions of points."""

    keys: tuple[str, ...] = ()
    """Of the mask or the coordinates. With none, the mask follows from the missing values."""
    region: Region | None = None
    """For points."""
    mask: str | None = None
    """The key of a mask on the points."""
    samples_last: bool = False
    """Fields on points were stored as (point, sample)."""
    hides_inputs: bool = True
    """False if only the targets had gaps, so that the inputs count everywhere."""
    has_holes: bool = False
    """Some input had missing values where another had none."""
    fixed: InstanceOf[Array] | None = Field(default=None, exclude=True, repr=False)
    """The mask or the points, if all samples had the same. A checkpoint keeps it as a tensor."""

    @property
    def fixed_values(self) -> Values | None:
        return self.fixed.read() if self.fixed else None


def fixed_geometry(key: str, values: Values) -> Array:
    """A mask, or positions with NaN for the points that are not there."""
    return replace(Array.of("the model", key, values), nan_is_missing=values.dtype != bool)


def _present(positions: Values) -> Values:
    """The points of all samples, by (point, axis)."""
    return np.asarray(positions[~np.isnan(positions[..., 0])], float)


def _knots(coordinates: Values, low: float, high: float) -> Values:
    places = np.unique([low, *coordinates, high])
    even = (places - low) / (high - low)
    followed = np.searchsorted(np.sort(coordinates), places) / len(coordinates)
    if abs(followed - even).max() < _GRADED:
        return np.array([low, high])
    shares = np.linspace(0, 1, _INTERVALS + 1)
    return np.asarray(np.interp(shares, even + _GRADING * (followed - even), places))


def _latent_grid(points: Values, knots: list[Values], side: int | None) -> tuple[int, ...]:
    sides = np.array([values[-1] - values[0] for values in knots])
    pairs = zip(points.T, knots, strict=True)
    spread = np.stack([np.interp(x, k, np.linspace(0, 1, len(k))) for x, k in pairs], axis=1)

    def grid(side: int) -> tuple[int, ...]:
        """In multiples of four, which a backbone's levels divide evenly."""
        return tuple(max(_SIDES[0], 4 * round(side * s / sides.max() / 4)) for s in sides)

    def suits(side: int) -> bool:
        """Blocks of two cells a side are rarely empty by chance, so they measure the domain."""
        blocks = [size // 2 for size in grid(side)]
        held = np.ravel_multi_index((spread * blocks).astype(int).T, blocks, mode="clip")
        # On a surface, a block in three dimensions also holds about four cells of the domain.
        return len(points) >= _POINTS_PER_CELL * 2 ** min(len(blocks), 2) * len(np.unique(held))

    affordable = [size for size in _SIDES if prod(grid(size)) <= _MOST_NODES]
    return grid(side or max(filter(suits, affordable), default=_SIDES[0]))


def _box(low: Values | tuple[float, ...], high: Values | tuple[float, ...]) -> str:
    return " by ".join(f"{a:.6g} to {b:.6g}" for a, b in zip(low, high, strict=True))
