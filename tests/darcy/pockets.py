"""Random media with pockets and islands, and the error of `solve` inside each of them."""

from typing import NamedTuple

import numpy as np
from darcy.direct import solve_without_cancellation
from scipy import ndimage

import selfcompose


class Case(NamedTuple):
    coefficient: np.ndarray
    source: np.ndarray
    regions: list[np.ndarray]
    """Masks of the pockets, their walls, and the rest."""
    mean: str
    tolerance: float
    contrast: float


def random_case(seed: int, decades: tuple[float, float], sides: tuple[int, int] = (90, 19)) -> Case:
    """`decades` bounds the barriers' contrast, and `sides` the grid in 2D and in 3D."""
    rng = np.random.default_rng(seed)
    dims = rng.choice([2, 2, 3])
    shape = tuple(rng.integers(sides[dims - 2] // 2 + 3, sides[dims - 2] + 1, dims))
    contrast = 10 ** rng.uniform(*decades)
    log_a, zones = np.zeros(shape), np.zeros(shape, int)
    for _ in range(rng.integers(1, 4)):
        centre = [rng.uniform(0.3, 0.7) * size for size in shape]
        offsets = np.moveaxis(np.indices(shape), 0, -1) - centre
        distance = np.linalg.norm(offsets, rng.choice([2, np.inf]), axis=-1)
        radius, thickness = rng.uniform(1, 0.2 * min(shape)), rng.uniform(1, 4)
        # A pocket, an island that conducts well, or a pocket within a pocket.
        for inner in [radius, radius - 2 * thickness - 1][: rng.integers(1, 3)]:
            inside, wall = distance < inner, abs(distance - inner - thickness / 2) <= thickness / 2
            if rng.random() < 0.25:
                log_a[inside] = 1
            else:
                log_a[wall] = -1
            zones = 3 * zones + inside + 2 * wall
    if rng.random() < 0.25:  # Barriers that rise gradually.
        log_a = ndimage.gaussian_filter(log_a, rng.uniform(0.5, 2.5))
    log_a /= np.ptp(log_a) or 1
    texture = ndimage.gaussian_filter(rng.standard_normal(shape), 3)
    a = contrast**log_a * np.exp(rng.choice([0, 0.5]) * texture / texture.std())

    f = [np.ones(shape), 1 + texture / texture.std(), rng.random(shape)][rng.integers(3)]
    for zone in np.unique(zones)[1:] if rng.random() < 0.5 else ():
        f[zones == zone] *= rng.random() < 0.3
    if rng.random() < 0.4:
        f[(zones > 0) | (log_a < -0.01)] = 0
    interior = np.pad(np.ones(np.subtract(shape, 2), bool), 1)
    regions = [(zones == zone) & interior for zone in np.unique(zones[interior])]
    mean, tolerance = rng.choice(["arithmetic", "harmonic"]), 10.0 ** -rng.choice([1, 2, 4, 6, 10])
    return Case(a, f, regions, str(mean), tolerance, contrast)


def worst_error(case: Case) -> tuple[float, int]:
    """The greatest relative L2 error of any region, and the depth."""
    a, f = case.coefficient, case.source
    solved = selfcompose.solve(a, f, tolerance=case.tolerance, mean=case.mean, dims=a.ndim)
    truth = solve_without_cancellation(a, f, case.mean == "harmonic")
    wrong = solved.solution.numpy() - truth
    errors = [np.linalg.norm(wrong[at]) / (np.linalg.norm(truth[at]) or 1) for at in case.regions]
    return max(errors), solved.depth
