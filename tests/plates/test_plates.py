import meshio
import numpy as np
import pytest

import selfcompose
from selfcompose.plates.elasticity import POISSON, stretch
from selfcompose.plates.meshing import Hole, random_holes, triangulate


def test_a_plate_with_no_hole_stretches_evenly():
    points, triangles = triangulate([], 16, np.random.default_rng(0))
    displacement, stress = stretch(points, triangles)
    np.testing.assert_allclose(displacement, (points - 0.5) * [1, -POISSON], atol=1e-10)
    np.testing.assert_allclose(stress, 1)


def test_a_small_hole_triples_the_stress_as_kirsch_found():
    hole = Hole(np.array([0.5, 0.5]), 0.05)
    points, triangles = triangulate([hole], 48, np.random.default_rng(0))
    assert stretch(points, triangles)[1].max() == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_the_triangles_fill_the_plate(seed):
    rng = np.random.default_rng(seed)
    holes = random_holes(rng)
    points, triangles = triangulate(holes, 16 + 4 * seed, rng)
    areas = abs(np.linalg.det(points[triangles[:, 1:]] - points[triangles[:, :1]])) / 2
    assert 1 - areas.sum() == pytest.approx(sum(np.pi * h.radius**2 for h in holes), rel=0.05)
    assert areas.min() > 0.02 * np.median(areas)
    assert len(np.unique(triangles)) == len(points)


def test_a_set_is_a_folder_of_meshes_that_is_not_replaced_unasked(tmp_path):
    selfcompose.generate("plates", tmp_path / "set", 2, resolution=16)
    assert set(meshio.read(tmp_path / "set" / "sample_1.vtu").point_data) == {
        "displacement",
        "stress",
    }
    for output, cause in (("set", "not empty"), ("set.h5", "name a folder")):
        with pytest.raises(selfcompose.InputError, match=cause):
            selfcompose.generate("plates", tmp_path / output, 1)
