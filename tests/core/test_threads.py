"""Work that is shared among the cores gives the result of one core."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import relative_error, smooth_pairs

import selfcompose
from selfcompose.core.threads import side_by_side
from selfcompose.ultrasound.phantoms import breast_phantom

SPEED = breast_phantom(np.random.default_rng(0), "dense", 80)
SCAN = {"spacing": 5e-4, "frequency": [3e5, 4e5, 5e5], "ring": 70, "radius": 0.019, "snr": 30}


@pytest.fixture
def on_one_and_three():
    def run(job):
        alone = job()
        torch.set_num_threads(3)
        return job(), alone

    yield run
    torch.set_num_threads(1)


def test_predictions(on_one_and_three, trained_run):
    x, _ = smooth_pairs(1500)
    assert relative_error(*on_one_and_three(lambda: selfcompose.predict(trained_run, x))) < 1e-5


def test_simulation_with_noise(on_one_and_three):
    results = on_one_and_three(lambda: selfcompose.simulate(SPEED, **SCAN).arrays["data"])
    assert relative_error(*results) < 1e-4


@pytest.mark.slow
def test_inversion(on_one_and_three):
    ring, image = selfcompose.simulate(SPEED, **SCAN).arrays, {"spacing": 5e-4, "mute": 0.008}
    results = on_one_and_three(
        lambda: selfcompose.invert(ring, shape=(80, 80), **image).speed - 1500
    )
    assert relative_error(*results) < 1e-2


def test_jobs_share_the_cores_and_leave_every_other_thread_as_it_was(on_one_and_three):
    def counts():
        with side_by_side(3) as each:
            inside = list(each(lambda _: torch.get_num_threads(), range(6)))
            with ThreadPoolExecutor(1) as own:
                return inside, own.submit(torch.get_num_threads).result(), torch.get_num_threads()

    assert on_one_and_three(counts) == (([1] * 6, 3, 3), ([1] * 6, 1, 1))
