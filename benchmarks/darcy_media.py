"""The media that `solve` is timed on, and their equations in the form that the peers take."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from common import TEST_SEED
from scipy.fft import idctn
from scipy.ndimage import gaussian_filter

import selfcompose
from selfcompose.darcy.datasets import multiscale

RESERVOIR, RESERVOIR_CELL = (60, 220, 85), (20, 10, 2)
"""The grid of the tenth SPE comparative project, and its cell in feet."""


class Medium(NamedTuple):
    coefficient: np.ndarray
    spacing: tuple[float, ...] | None = None
    """With a spacing it is one of cells, with a drop of 1 along y and its other sides sealed.
    Without, it is one of nodes, with a source of 1."""

    def solve(self, tolerance: float = 1e-6) -> Any:
        a = self.coefficient
        if self.spacing is None:
            return selfcompose.solve(a, tolerance=tolerance, dims=a.ndim)
        options = {"spacing": self.spacing, "boundary": {"y-": 1, "y+": 0}}
        return selfcompose.solve(a, tolerance=tolerance, cells=True, **options)

    def unknowns(self, solved: Any) -> np.ndarray:
        return np.asarray(solved)[(slice(None) if self.spacing else slice(1, -1),) * solved.dims]

    def equations(self) -> dict[str, np.ndarray]:
        """For each unknown, its diagonal entry, load, and conductance to the next on each axis."""
        a, dims = self.coefficient, self.coefficient.ndim
        diagonal, aheads, load = 0, [], np.zeros(a.shape) if self.spacing else None
        for axis in range(dims):
            if self.spacing:
                resistance = np.moveaxis(1 / a, axis, 0)
                outside = np.full_like(resistance[:1], 0 if axis == 1 else np.inf)
                resistance = np.concatenate([outside, resistance, outside])
                edges = 2 / (resistance[1:] + resistance[:-1]) / self.spacing[axis] ** 2
                np.moveaxis(load, axis, 0)[0] += edges[0]
            else:
                lines = np.moveaxis(a, axis, 0)[:, *[slice(1, -1)] * (dims - 1)]
                edges = (lines[1:] + lines[:-1]) * ((len(lines) - 1) ** 2 / 2)
            diagonal = diagonal + np.moveaxis(edges[1:] + edges[:-1], 0, axis)
            edges[-1] = 0
            aheads.append(np.moveaxis(edges[1:], 0, axis))
        load = np.ones(diagonal.shape) if load is None else load
        arrays = {"diagonal": diagonal, "ahead": aheads, "load": load}
        return {key: np.ascontiguousarray(values) for key, values in arrays.items()}


def noise(shape: tuple[int, ...], widths: float | tuple[float, ...]) -> np.ndarray:
    field = gaussian_filter(np.random.default_rng(TEST_SEED).standard_normal(shape), widths)
    return field / field.std()


def medium(kind: str, side: int, dims: int) -> Medium:
    rng, shape = np.random.default_rng(TEST_SEED), (side,) * dims
    if kind == "multiscale":
        plane = multiscale(rng, side)
        return Medium(plane if dims == 2 else np.sqrt(plane[:, :, None] * multiscale(rng, side)))
    if kind == "channels":
        return Medium(np.where(abs(noise(shape, side / 32)) < 0.1, 1e6, 1.0))
    squares = reduce(np.add.outer, [np.arange(side) ** 2.0] * dims)
    field = idctn(rng.standard_normal(shape) / (np.pi**2 * squares + 20))
    field = (field - field.mean()) / field.std()
    if kind == "two-phase":
        return Medium(np.where(field > 0, 12.0, 2.0))
    # Flat cells hold the log-normal field, and are 100 times as wide as they are tall.
    return Medium(np.exp(field), (*[100] * (dims - 1), 1) if kind == "flat cells" else None)


def reservoir(kind: str) -> Medium:
    """`smooth` has a contrast of 10, and the others one of 1e7 in layers that are nearly unrelated.

    `layered` is log-normal. `fluvial` has sand bodies a thousand times as permeable as the rest.
    """

    def spanning(decades: float, field: np.ndarray) -> np.ndarray:
        return 10 ** (decades * (field - field.min()) / np.ptp(field))

    if kind == "fluvial":
        sand = np.where(noise(RESERVOIR, (2, 6, 0.3)) > 0.5, 1e3, 1.0)
        return Medium(sand * spanning(4, noise(RESERVOIR[::-1], (0, 1, 1)).T), RESERVOIR_CELL)
    decades, widths = (1, 10) if kind == "smooth" else (7, (2, 4, 0.3))
    return Medium(spanning(decades, noise(RESERVOIR, widths)), RESERVOIR_CELL)


def pore_image(side: int, porosity: float = 0.35) -> np.ndarray:
    field = noise((side,) * 3, 2.5)
    return field < np.quantile(field, porosity)
