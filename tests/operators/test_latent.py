"""The transfers between points and a latent grid, against plain geometry."""

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree

from selfcompose.io.arrays import Array
from selfcompose.operators.data.geometry import Region
from selfcompose.operators.layers.latent import Transfer, latent_coordinates, node_coordinates


def transfer(points, grid):
    points = torch.tensor(points)[None]
    return Transfer.of(points, torch.ones_like(points[..., :1]), grid)


def nodes_of(grid):
    return node_coordinates(grid, torch.zeros((), dtype=torch.float64)).flatten(0, -2)


@pytest.mark.parametrize("grid", [(9,), (9, 7), (5, 6, 7)])
def test_gathering_is_exact_for_a_plane_and_is_the_adjoint_of_scattering(grid):
    rng = np.random.default_rng(0)
    points, slope = rng.random((200, len(grid))) * (np.array(grid) - 1), rng.random((len(grid), 1))
    weights, plane = transfer(points, grid), nodes_of(grid)[None] @ torch.tensor(slope)
    np.testing.assert_allclose(weights.gather(plane)[0], points @ slope)
    values = torch.tensor(rng.standard_normal((1, 200, 1)))
    sums, _ = weights.scatter(values, weights.weights)
    torch.testing.assert_close((sums * plane).sum(), (values * weights.gather(plane)).sum())


@pytest.mark.parametrize("grid", [(24, 20), (12, 12, 12)])
def test_the_way_to_the_nearest_point_is_found_across_a_hole(grid):
    points = np.random.default_rng(0).random((3000, len(grid))) * (np.array(grid) - 1)
    points = points[np.linalg.norm(points - 6, axis=1) > 4.5]
    way, values = transfer(points, grid).nearest(torch.tensor(points)[None])
    nodes = nodes_of(grid)
    torch.testing.assert_close(nodes + way[0], values[0])
    excess = way[0].norm(dim=1).numpy() - KDTree(points).query(nodes)[0]
    assert abs(np.quantile(excess, [0, 0.9])).max() < 1e-12
    assert excess.max() < 0.5


def test_a_fit_leans_less_than_an_average_towards_the_denser_side():
    points = 15 * np.random.default_rng(0).random((600, 2)) ** [3, 1]
    weights, values = transfer(points, (16, 16)), torch.tensor(points[None, :, :1])
    sums, total = weights.scatter(values, weights.weights)
    fits = sums / total.clamp(min=1e-9), weights.fitted(values, weights.nearest(values)[1])
    plain, fitted = ((weights.gather(fit) - values).norm() for fit in fits)
    assert fitted < 0.7 * plain


def test_the_latent_grid_follows_a_strongly_graded_mesh():
    points = np.random.default_rng(0).random((1, 4000, 2)) ** [8, 1]
    region = Region.of(Array.of("", "points", points), None)
    assert [len(knots) > 2 for knots in region.knots] == [True, False]
    found = latent_coordinates(torch.tensor(points[0]), region.knots, region.latent)[:, 0]
    # Half of the points lie in the first 0.4 % of the side, and get about a quarter of the nodes.
    assert found.median() / region.latent[0] == pytest.approx(0.25, abs=0.05)
