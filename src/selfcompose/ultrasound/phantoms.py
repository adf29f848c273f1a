"""Random breast phantoms: skin around fat, with branching gland and tumours inside.

They are made to look like the phantoms of OpenBreastUS and to scatter about as strongly. Their
sizes and textures were chosen by eye, and they are no model of anatomy.
"""

from functools import reduce

import numpy as np
from scipy import fft, ndimage

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.waves.acoustics import WATER

GLAND_SHARES = {
    "fatty": (0.03, 0.12),
    "scattered": (0.12, 0.3),
    "heterogeneous": (0.3, 0.55),
    "dense": (0.55, 0.8),
}
"""The range of the breast's share that is gland, for the four classes of breast density."""
DENSITIES = tuple(GLAND_SHARES)

_SPEEDS = {"fat": (1400, 1430), "gland": (1524, 1559), "skin": (1530, 1559), "tumour": (1545, 1600)}
"""The range in m/s from which each phantom draws the speed of each tissue."""


def breast_phantom(
    rng: np.random.Generator,
    density: str,
    points: int = 480,
    spacing: float = 5e-4,
    dims: int = 2,
) -> Values:
    """Speeds in m/s on a square or cube. The breast spans a half to two thirds of its side.

    Skin, ducts and lobules have their true sizes whatever the breast's.
    """
    shape, millimetre = (points,) * dims, 1e-3 / spacing

    # The outline is a wavy ellipse, on which `level` is one. The skin lies just within it.
    radius = points * rng.uniform(0.24, 0.31)
    centre = (points - 1) / 2 + 0.05 * radius * rng.uniform(-1, 1, dims)
    stretch = 1 + 0.1 * rng.uniform(-1, 1, dims)
    level = _distance(shape, centre, stretch) / radius + 0.025 * _noise(rng, shape, 0.4 * radius)
    depth = (1 - level) * radius
    inside = depth > rng.uniform(1.5, 2.8) * millimetre

    # Gland gathers around the ducts, in lobules, and towards the centre.
    ducts = ndimage.gaussian_filter(_ducts(rng, shape, centre, radius), 0.9 * millimetre)
    lobules = _noise(rng, shape, 4 * millimetre) + 0.6 * _noise(rng, shape, 1.2 * millimetre)
    score = np.sqrt(ducts / ducts.max()) * 5 + 0.8 * lobules - 3 * level**2
    gland = score > np.quantile(score[depth > 0], 1 - rng.uniform(*GLAND_SHARES[density]))

    speed = np.where(gland, rng.uniform(*_SPEEDS["gland"]), rng.uniform(*_SPEEDS["fat"]))
    speed += rng.uniform(1, 5) * _noise(rng, shape, 0.8 * millimetre)
    # There are up to two tumours.
    for _ in range(rng.integers(3)):
        size = min(rng.uniform(2, 7) * millimetre, 0.25 * radius)
        place = centre + 0.45 * radius * rng.uniform(-1, 1, dims)
        outline = _distance(shape, place, np.ones(dims)) / size
        outline += 0.15 * _noise(rng, shape, size / 3)
        speed[outline < 1] = rng.uniform(*_SPEEDS["tumour"])
    speed = np.where(inside, speed, np.where(depth > 0, rng.uniform(*_SPEEDS["skin"]), WATER))
    # Published phantoms range from sharp labels to tissue blended over a voxel.
    contrast = ndimage.gaussian_filter(
        speed - WATER, rng.uniform(0.2, 0.6) * millimetre, truncate=3
    )
    return np.asarray(WATER + contrast, np.float32)


def _distance(shape: tuple[int, ...], centre: Values, stretch: Values) -> Values:
    """Each point's distance from `centre`, with the axes divided by `stretch`."""
    axes = zip(shape, centre, stretch, strict=True)
    return np.sqrt(reduce(np.add.outer, [((np.arange(n) - c) / s) ** 2 for n, c, s in axes]))


def _noise(rng: np.random.Generator, shape: tuple[int, ...], cells: float) -> Values:
    """A Gaussian random field of unit variance, which is smooth over so many `cells`."""
    spectrum = ndimage.fourier_gaussian(fft.rfftn(rng.standard_normal(shape)), cells, shape[-1])
    spectrum.flat[0] = 0
    noise = fft.irfftn(spectrum, shape)
    return np.asarray(noise / noise.std())


def _ducts(
    rng: np.random.Generator, shape: tuple[int, ...], centre: Values, radius: float
) -> Values:
    """Trees that wander outwards from near the centre, and thin each time that they fork."""
    dims, generations, steps = len(shape), 4, 60
    marks = np.zeros(shape)
    headings = rng.standard_normal((4 * dims, dims))
    tips = centre + 0.1 * radius * rng.standard_normal(headings.shape)
    for generation in range(generations):
        for _ in range(steps):
            headings = headings + 0.07 * rng.standard_normal(headings.shape)
            headings /= np.linalg.norm(headings, axis=1, keepdims=True)
            tips = tips + headings * 0.9 * radius / (generations * steps)
            cells = np.clip(np.rint(tips).astype(int), 0, shape[0] - 1)
            np.add.at(marks, tuple(cells.T), 0.7**generation)
        turn = 0.5 * rng.standard_normal(headings.shape)
        tips, headings = np.tile(tips, (2, 1)), np.concatenate([headings + turn, headings - turn])
    return marks
