"""Independent truth for `solve` on cells, and random problems to hold against it."""

from typing import NamedTuple

import numba
import numpy as np
from darcy.pockets import random_case
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components

import selfcompose


class Problem(NamedTuple):
    k: np.ndarray
    """Shaped (axis, *cells)."""
    spacing: np.ndarray
    boundary: dict
    source: np.ndarray
    tolerance: float = 1e-6
    regions: tuple = ()
    """Masks, in each of which the error must be within the tolerance."""

    def solve(self):
        options = {"spacing": self.spacing, "boundary": self.boundary, "tolerance": self.tolerance}
        return selfcompose.solve(self.k, self.source, cells=True, **options)

    def side(self, axis, end):
        """The kind of condition, and its number."""
        given = self.boundary.get("xyz"[axis] + "-+"[end], "sealed:0")
        kind, _, number = given.partition(":") if isinstance(given, str) else ("held", "", given)
        return kind, float(number)


def layer(values, axis, end):
    return np.moveaxis(values, axis, 0)[-end]


def in_series(one, other, length):
    """The flux for a unit drop between the centres of two cells."""
    total = one + other
    return 2 * one * other / np.where(total > 0, total, 1) / length


class Network(NamedTuple):
    """Each cell's equation, in rates of flow."""

    edges: sparse.csr_array
    ground: np.ndarray
    inflow: np.ndarray
    """From sources and given fluxes."""
    driven: np.ndarray
    """From the pressures of the sides, less `offset`."""
    pumps: sparse.csr_array
    """From periodic drops; see `eliminate`."""
    offset: float


def network_of(problem):
    k, spacing, cells = problem.k, problem.spacing, problem.k.shape[1:]
    numbers, volume = np.arange(k[0].size).reshape(cells), np.prod(spacing)
    ground, driven, inflow = np.zeros(cells), np.zeros(cells), problem.source * volume
    sides = [(axis, end, *problem.side(axis, end)) for axis in range(len(cells)) for end in (0, 1)]
    offset = min((number for _, _, kind, number in sides if kind == "held"), default=0.0)
    edges = pumps = sparse.csr_array((numbers.size,) * 2)
    for axis, end, kind, number in sides:
        area, outer = volume / spacing[axis], layer(k[axis], axis, end)
        ahead = area * in_series(k[axis], np.roll(k[axis], -1, axis), spacing[axis])
        if kind == "held":
            layer(ground, axis, end)[...] += 2 * area * outer / spacing[axis]
            layer(driven, axis, end)[...] += 2 * area * outer / spacing[axis] * (number - offset)
        elif kind == "flux":
            layer(inflow, axis, end)[...] += area * number * (outer > 0)
        seam = np.zeros(cells)
        layer(seam, axis, 1)[...] = number * (kind == "periodic")
        layer(ahead, axis, 1)[...] *= kind == "periodic"
        if end:
            pairs = numbers.ravel(), np.roll(numbers, -1, axis).ravel()
            edges = edges + sparse.csr_array((ahead.ravel(), pairs), edges.shape)
            pumps = pumps + sparse.csr_array(((ahead * seam).ravel(), pairs), edges.shape)
    edges = edges + edges.T
    edges.eliminate_zeros()
    return Network(edges, ground.ravel(), inflow.ravel(), driven.ravel(), pumps.T - pumps, offset)


def floating_clusters(problem):
    """A mask for each cluster of active cells that touches no pressure."""
    network, active = network_of(problem), problem.k.any(axis=0).ravel()
    labels = connected_components(network.edges, directed=False)[1]
    free = np.setdiff1d(labels[active], labels[network.ground > 0])
    return [labels == label for label in free]


@numba.njit(cache=True)
def eliminate(edges, ground, loads, pumps):
    """Gaussian elimination in which no pivot is found by subtraction; see `direct.py`.

    `pumps[i, j]` is a flow from j to i that does not depend on the pressures. Pumps are carried
    along with the edges, since as a pair of loads they would cancel and take all digits with them.
    """
    count = len(ground)
    pivots = np.empty(count)
    for i in range(count):
        later = i + 1 + np.flatnonzero(edges[i, i + 1 :])
        pivots[i] = (ground[i] + edges[i][later].sum()) or 1.0
        for j in later:
            share = edges[i, j] / pivots[i]
            ground[j] += share * ground[i]
            loads[j] += share * loads[i]
            for m in later:
                if m > j:
                    edges[j, m] += share * edges[i, m]
                    pumps[j, m] += share * pumps[i, m] - pumps[i, j] * edges[i, m] / pivots[i]
            loads[j, 0] -= pumps[i, j] * ground[i] / pivots[i]
    for i in range(count - 1, -1, -1):
        for j in i + 1 + np.flatnonzero(edges[i, i + 1 :]):
            loads[i] += edges[i, j] * loads[j]
            loads[i, 0] += pumps[i, j]
        loads[i] /= pivots[i]
    return loads


def direct_solution(problem):
    """The pressure less the lowest side's, that offset, and the pressure for |source|."""
    network, clusters = network_of(problem), floating_clusters(problem)
    edges, ground, inflow = network.edges.toarray(), network.ground.copy(), network.inflow
    for cluster in clusters:
        pin = np.flatnonzero(cluster)[abs(inflow[cluster]).argmax()]
        ground[pin] = 1e30 * edges[pin].sum()
    loads = np.stack([inflow + network.driven, abs(inflow)], axis=1)
    u, size = eliminate(edges, ground, loads, network.pumps.toarray()).T
    for cluster in clusters:
        size[cluster] = np.minimum(size[cluster], abs(u[cluster]).max())
        u[cluster] -= u[cluster].mean() + network.offset
    cells = problem.k.shape[1:]
    return u.reshape(cells), network.offset, size.reshape(cells)


def errors(problem, solved):
    """The worst region's error, the worst cell's imbalance, and the worst breach of Darcy's law.

    The first is the relative L2 error, where a value counts as at least a thousandth of what drives
    the flow. A floating cluster has no natural zero, so a part of one is measured against the
    cluster's range of pressures. The others are relative to the greatest flow through a face.
    """
    truth, offset, size = direct_solution(problem)
    sol, k, spacing = solved.arrays["sol"], problem.k, problem.spacing
    dims, has_value = len(spacing), ~np.isnan(sol)
    may_lack_value = ~k.any(axis=0)
    span = np.zeros_like(truth)
    for cluster in floating_clusters(problem):
        span.flat[cluster] = np.ptp(truth.flat[cluster])
        may_lack_value.flat[cluster] = span.flat[cluster] == 0
    assert (has_value | may_lack_value).all()
    assert not has_value[~k.any(axis=0)].any()

    sides = [problem.side(axis, end) for axis in range(dims) for end in (0, 1)]
    drops = [
        abs(n - offset * (kind == "held")) for kind, n in sides if kind in ("held", "periodic")
    ]
    # Far from its sources, a solution may decay without bound.
    least = max(*drops, size.max() * k[k > 0].min() / k.max(), 0)
    scale = np.maximum(abs(truth), 1e-3 * np.maximum(size, least))
    rounding = 4 * np.spacing(abs(truth) + abs(offset))
    wrong = np.maximum(abs(sol - offset - truth) - rounding, 0)
    measures = [(has_value, scale)]
    measures += [(region & has_value, np.maximum(scale, span)) for region in problem.regions]
    worst = max(np.linalg.norm(wrong[at]) / (np.linalg.norm(of[at]) or 1) for at, of in measures)

    fluxes = [solved.arrays[f"flux_{name}"] for name in "xyz"[:dims]]
    outflow = sum(np.diff(fluxes[axis], axis=axis) / spacing[axis] for axis in range(dims))
    greatest = max(abs(flux).max() / length for flux, length in zip(fluxes, spacing, strict=True))
    # Where nothing flows, what is left of a flow is compared with the least that could.
    greatest = max(greatest, 1e-6 * k[k > 0].min() / spacing.max() ** 2 * max(drops, default=0))
    breach, noise = 0.0, 16 * np.spacing(np.nanmax(abs(sol), initial=0) + scale.max())
    for axis, flux in enumerate(fluxes):
        ahead = in_series(k[axis], np.roll(k[axis], -1, axis), spacing[axis])
        expected = ahead * np.nan_to_num(sol - np.roll(sol, -1, axis))
        off = abs(np.delete(flux, 0, axis) - expected) - ahead * noise
        breach = max(breach, np.delete(off, -1, axis).max(initial=0) / spacing[axis])
    return worst, *(x / (greatest or 1) for x in (abs(outflow - problem.source).max(), breach))


def random_problem(seed, sides=(56, 13)):
    """Contrasts to 1e12, cells up to 100 times as long as wide, pockets and inactive cells."""
    rng, case = np.random.default_rng([seed, 1]), random_case(seed, (0.3, 12), sides)
    k, cells, dims = case.coefficient, case.coefficient.shape, case.coefficient.ndim

    def noise(width):
        field = ndimage.gaussian_filter(rng.standard_normal(cells), width * rng.random(dims))
        return (field - field.min()) / np.ptp(field)

    match rng.integers(6):
        case 0:  # Log-normal, down to noise from cell to cell.
            k = case.contrast ** noise(3)
        case 1:  # Thin channels or barriers.
            k = np.where(abs(noise(4) - 0.5) < 0.04, case.contrast ** rng.choice([-1, 1]), 1.0)
    k = k * 10.0 ** rng.choice([0, -15])
    is_anisotropic = rng.random() < 0.3
    k = np.array([k * 10 ** (is_anisotropic * rng.uniform(-1, 1) * noise(3)) for _ in cells])
    if rng.random() < 0.45:
        solid = noise(rng.choice([0.1, 3]))
        k *= solid > np.quantile(solid, rng.uniform(0.02, 0.6))
    spacing = 10 ** rng.uniform(-6, 2) * 100 ** (rng.random(dims).round(rng.integers(2)))

    offset, drop = rng.choice([0, 0, 1e7]), 10 ** rng.uniform(-1, 3)
    typical_flux = drop * np.median(k[k > 0]) / (spacing * cells).max()
    boundary = {}
    for axis, name in enumerate("xyz"[:dims]):
        if rng.random() < 0.15:
            boundary[name + "-"] = boundary[name + "+"] = f"periodic:{drop * rng.integers(2)}"
            continue
        for end, kind in enumerate(rng.choice(["sealed", "held", "flux"], 2, p=[0.55, 0.35, 0.1])):
            if kind == "held":
                boundary[name + "-+"[end]] = offset + drop * rng.choice([0, 1, rng.random()])
            elif kind == "flux" and layer(k[axis], axis, end).any():
                boundary[name + "-+"[end]] = f"flux:{typical_flux * rng.standard_normal()}"

    source, active = np.zeros(cells), k.any(axis=0)
    if rng.random() < 0.5 or not boundary:
        wells = rng.choice(np.flatnonzero(active), 4)
        source.flat[wells] = rng.standard_normal(4)
        source = (source if rng.random() < 0.6 else case.source * active) * typical_flux
        source /= spacing.max()
    tolerance = rng.choice([1e-2, 1e-4, 1e-6, 1e-6, 1e-6, 1e-9])
    problem = Problem(k, spacing, boundary, source, tolerance, tuple(case.regions))
    # One more well makes each floating cluster's inflow sum to zero.
    clusters = floating_clusters(problem)
    wells = [rng.choice(np.flatnonzero(cluster)) for cluster in clusters]
    source.flat[wells] = 0
    inflow = network_of(problem).inflow / np.prod(spacing)
    source.flat[wells] = [-inflow[cluster].sum() for cluster in clusters]
    return problem
