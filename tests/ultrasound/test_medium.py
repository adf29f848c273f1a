"""A prepared medium: what it takes, its receivers in shadow, and that no call affects another."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, Event

import numpy as np
import pytest
import torch
from conftest import relative_error

import selfcompose
from selfcompose import InputError
from selfcompose.ultrasound import solver
from selfcompose.ultrasound.phantoms import breast_phantom
from selfcompose.ultrasound.waves import dissection
from selfcompose.ultrasound.waves.acoustics import ring_positions
from selfcompose.ultrasound.waves.factorised import FactorisedGreen

STORED = Path(__file__).parents[1] / "stored" / "1"
SCAN = {"spacing": "0.5mm", "frequency": "450kHz"}
BREAST = breast_phantom(np.random.default_rng(4), "dense", 48)
RING = ring_positions(40, 0.02)
WALL = np.exp(-(np.linspace(-2.5, 2.5, 60)[:, None] ** 4) - np.linspace(-1.3, 1.3, 90) ** 12)
"""An absorber across the whole map, with elements close on both sides."""
BESIDE_WALL = np.array([[x, y] for x in (-0.012, 0.012) for y in np.linspace(-0.008, 0.008, 6)])


def prepare(speed=BREAST, **settings):
    return selfcompose.load("usct").prepare(speed, **SCAN | settings)


@pytest.mark.parametrize("method", ["auto", "learned"])
@pytest.mark.parametrize("loss", [60, 140])
def test_each_receiver_behind_an_absorber_is_right(method, loss):
    scan = SCAN | {"attenuation": loss * WALL, "elements": BESIDE_WALL}
    found, truth = (
        selfcompose.simulate(1500 + 30 * WALL, **scan, method=name).arrays["data"][0]
        for name in (method, "reference")
    )
    assert abs(truth[:6, 6:]).max() < 0.05 * abs(truth[0, 1])
    np.testing.assert_allclose(found, truth, rtol=0.01)


def test_a_medium_records_shadows_right_and_in_its_usual_precision():
    found, truth = (
        prepare(1500 + 30 * WALL, attenuation=100 * WALL, method=method).record(
            BESIDE_WALL[:2], BESIDE_WALL[6:]
        )
        for method in ("auto", "reference")
    )
    assert found.dtype == torch.complex64
    np.testing.assert_allclose(found, truth, rtol=0.01)


@pytest.mark.slow
def test_the_fringes_behind_a_breast_cost_no_second_solve(monkeypatch):
    solves, solve = [], solver.WaveSolver._contrast
    monkeypatch.setattr(
        solver.WaveSolver, "_contrast", lambda *given: solves.append(1) or solve(*given)
    )
    speed = breast_phantom(np.random.default_rng(5), "fatty")
    data, water = (
        selfcompose.simulate(c, spacing=5e-4, frequency=5e5, sources=[0, 90]).arrays["data"]
        for c in (speed, np.full((8, 480), 1500))
    )
    assert (abs(data) < 0.1 * abs(water)).any()
    assert len(solves) == 2


@pytest.mark.parametrize(
    ("settings", "method", "learned"),
    [
        ({}, "factorisation", False),
        ({"sources": [0]}, "sweeps", True),
        ({"method": "learned"}, "sweeps", True),
        ({"method": "learned", "model": "untrained"}, "sweeps", False),
        ({"method": "reference"}, "reference", False),
    ],
)
def test_the_result_says_which_solver_ran(settings, method, learned):
    result = selfcompose.simulate(BREAST, **SCAN, elements=RING[::4], **settings)
    assert (result.methods, result.learned) == ({method}, learned)
    assert f"by {method} with{'' if learned else ' no'} learned weights" in repr(result)


def test_earlier_calls_do_not_change_an_answer():
    medium, alone = prepare(), prepare().record(RING[:2], RING)
    medium.record(RING, RING[::-1])
    medium(RING)
    assert torch.equal(medium.record(RING[:2], RING), alone)


def test_a_call_without_autograd_does_not_spoil_a_later_gradient():
    speed = torch.tensor(BREAST[:, 1:], requires_grad=True)
    medium = prepare(speed)
    with torch.inference_mode():
        medium(RING[:1])
    medium(RING[:1]).abs().sum().backward()
    assert speed.grad.abs().max() > 0


def test_threads_can_share_a_medium():
    calls = [(RING[:count], np.roll(RING, count, axis=0)) for count in (1, 3, 35, 40)]
    medium, together = prepare(), Barrier(len(calls))

    def record(call):
        together.wait()
        return [medium.record(*call) for _ in range(2)]

    with ThreadPoolExecutor(len(calls)) as pool:
        answers = list(pool.map(record, calls))
    for call, found in zip(calls, answers, strict=True):
        alone = prepare().record(*call)
        assert max(relative_error(data, alone) for data in found) < 1e-6


def test_the_first_linear_algebra_call_has_no_rival(monkeypatch):
    """Torch loads CUDA's library in that call, and fails if a second thread comes meanwhile."""
    lu, first, rival, overlaps = torch.linalg.lu, iter([True]), Event(), []

    def slow_at_first(matrices):
        if next(first, False):
            overlaps.append(rival.wait(0.2))
        rival.set()
        return lu(matrices)

    monkeypatch.setattr(torch.linalg, "lu", slow_at_first)
    dissection._load_linear_algebra.cache_clear()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(FactorisedGreen, [1.0, 1.0], torch.zeros(2, 4, 4)))
    assert overlaps == [False]


def test_arrays_may_be_reversed_views_lists_or_tensors():
    medium, densities = prepare(), np.random.default_rng(0).random((2, 48, 48))
    fields = medium(RING[:3])
    assert relative_error(medium(RING[2::-1]), fields.flip(0)) < 1e-5
    assert relative_error(medium(torch.tensor(RING[:3])), medium(RING[:3].tolist())) == 0
    assert relative_error(medium(densities[::-1]), medium(densities).flip(0)) < 1e-5
    mirrored = prepare(BREAST[::-1])(RING[:3] * [-1, 1])
    assert relative_error(mirrored.flip(1), fields) < 2e-3


@pytest.mark.parametrize("kind", [np.float32, np.array, torch.tensor, lambda x: torch.tensor([x])])
def test_quantities_may_be_numpy_scalars_or_tensors(kind):
    scan = {"spacing": kind(5e-4), "frequency": kind(4.5e5), "background": kind(1500.0)}
    found = selfcompose.simulate(BREAST, **scan, ring=2, radius=kind(0.02)).arrays["data"]
    truth = prepare().record(RING[::20], RING[::20])
    assert found[0, 0, 1] == pytest.approx(truth[0, 1].item(), rel=1e-5)
    assert torch.equal(prepare(**scan).record(RING[::20], RING[::20]), truth)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (np.zeros((0, 2)), "rows of 2"),
        ([0.02, 0.0], "rows of 2"),
        (torch.zeros(1, 2, requires_grad=True), "no gradient"),
        (np.full((1, 48, 48), np.nan), "finite"),
        (np.zeros((1, 48, 47)), "shaped like the map"),
    ],
)
def test_bad_sources_are_refused(sources, message):
    with pytest.raises(InputError, match=message):
        prepare()(sources)


def test_progress_rises_from_zero_to_one():
    seen, scan = [], SCAN | {"frequency": ["300kHz", "450kHz"]}
    selfcompose.simulate(BREAST, **scan, elements=RING, progress=lambda done, _: seen.append(done))
    assert seen == sorted(set(seen))
    assert (seen[0], len(seen), seen[-1]) == (0, 5, 1)


def test_an_output_never_replaces_an_input(tmp_path):
    np.save(tmp_path / "loss.npy", 0 * BREAST)
    path = tmp_path / "loss.npy"
    with pytest.raises(InputError, match="also an input"):
        selfcompose.simulate(BREAST, path, **SCAN, attenuation=path, overwrite=True)
    with pytest.raises(InputError, match="also an input"):
        selfcompose.calibrate(BREAST, path, path, **SCAN, overwrite=True)


@pytest.mark.slow
def test_a_run_of_format_1_goes_on_with_its_weights_and_its_background(tmp_path):
    """It was started on a map in water of 1480 m/s, when the background was 1500 by default."""
    run = shutil.copytree(STORED / "finetuned", tmp_path / "run")
    speed = np.load(STORED / "waves" / "fields.npz")["speed"] - 20
    scan = {"spacing": 5e-4, "frequency": torch.tensor([4e5, 5e5]), "resume": True}
    before = selfcompose.load(run).state_dict()
    finished = selfcompose.finetune(speed, run, **scan)
    torch.testing.assert_close(selfcompose.load(run).state_dict(), before, rtol=0, atol=0)
    deeper = selfcompose.finetune(speed, run, **scan, depths="1-2", minutes=0.005)
    assert deeper.background == 1500
    assert deeper.errors[2] < 0.2 * finished.errors[1]
