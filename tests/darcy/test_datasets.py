import numpy as np
import pytest
from darcy.direct import solve_directly

import selfcompose
from selfcompose.darcy import datasets as darcy
from selfcompose.io.reading import open_data


def test_the_multiscale_coefficient_is_the_stated_product():
    rates = np.pi * 2.0 ** np.arange(6) * np.random.default_rng(3).uniform(1, 1.5, 6)
    x1, x2 = np.meshgrid(*[np.linspace(-1, 1, 21)] * 2, indexing="ij")
    factors = [(1 + np.cos(r * (x1 + x2)) / 2) * (1 + np.sin(r * (x2 - 3 * x1)) / 2) for r in rates]
    np.testing.assert_allclose(darcy.multiscale(np.random.default_rng(3), 21), np.prod(factors, 0))


@pytest.mark.parametrize(("name", "low"), [("darcy-smooth", 3), ("darcy-rough", 2)])
def test_two_phase_sets_hold_a_coefficient_and_its_solution(name, low, tmp_path):
    selfcompose.generate(name, tmp_path / "set.mat", 3, resolution=65)
    data = open_data(tmp_path / "set.mat")
    a, u = data.get("coeff").read(), data.get("sol").read()
    assert np.unique(a).tolist() == [low, 12]
    assert np.linalg.norm(solve_directly(a[2]) - u[2]) < 0.03 * np.linalg.norm(u[2])


def test_interrupted_generation_goes_on_to_the_same_file(tmp_path, monkeypatch):
    def generate(name, seed=0, **options):
        selfcompose.generate("darcy-rough", tmp_path / name, 80, resolution=9, seed=seed, **options)
        return open_data(tmp_path / name).get("sol").read()

    def interrupt(fraction, status):
        raise KeyboardInterrupt

    whole = generate("whole.h5")
    for seed in (0, 1):
        with pytest.raises(KeyboardInterrupt):
            generate("cut.h5", seed, progress=interrupt)
    assert not (tmp_path / "cut.h5").exists()
    made, sample = [], darcy.DarcySet.sample
    monkeypatch.setattr(darcy.DarcySet, "sample", lambda *a: made.append(1) or sample(*a))
    np.testing.assert_array_equal(generate("cut.h5"), whole)
    assert len(made) < 80
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.h5", "whole.h5"]
    assert not np.isin(generate("other.h5", seed=1)[:, 4, 4], whole[:, 4, 4]).any()
