"""The learned wave model against the reference solver."""

import numpy as np
import pytest
import torch
from conftest import relative_error
from scipy.io import loadmat

import selfcompose
from selfcompose import ConvergenceError
from selfcompose.ultrasound import solver
from selfcompose.ultrasound.checkpoint import load_wave_model
from selfcompose.ultrasound.phantoms import DENSITIES, breast_phantom
from selfcompose.ultrasound.waves import factorised, reference
from selfcompose.ultrasound.waves.acoustics import ring_positions

BREAST = breast_phantom(np.random.default_rng(11), "scattered", 200)
RADII = np.hypot(*np.ogrid[-59.5:60, -59.5:60])
SKULL = np.where(abs(RADII - 40) < 5, 2800.0, np.where(RADII < 40, 1540, 1500))


def worst_error(speed, elements, spacing=5e-4, frequency=5e5, background=1500, **settings):
    common = {
        "background": background,
        "spacing": spacing,
        "frequency": frequency,
        "elements": elements,
        "fields": True,
        "dims": speed.ndim,
    }
    found = selfcompose.simulate(speed, **common, **settings)
    truth = selfcompose.simulate(speed, **common, method="reference", tolerance=1e-6)
    return max(
        map(relative_error, found.arrays["field"][0], truth.arrays["field"][0], strict=True)
    ), found


@pytest.mark.parametrize("frequency", [250e3, 650e3])
@pytest.mark.parametrize(("sources", "method"), [(3, "sweeps"), (16, "factorisation")])
def test_the_default_tolerance_is_met(frequency, sources, method):
    error, found = worst_error(BREAST, ring_positions(sources, 0.046), frequency=frequency)
    assert error < 1e-3
    assert found.methods == {method}
    assert found.depth <= 6


@pytest.mark.parametrize("tolerance", [1e-2, 1e-4, 1e-7])
@pytest.mark.parametrize("sources", [2, 10])
@pytest.mark.slow
def test_other_tolerances_are_met(tolerance, sources):
    assert worst_error(BREAST, ring_positions(sources, 0.046), tolerance=tolerance)[0] < tolerance


@pytest.mark.parametrize("sources", [2, 12])
@pytest.mark.parametrize(
    ("speed", "radius"),
    [
        (SKULL, 0.028),
        (BREAST[70:130, 20:], 0.05),
        (BREAST, 0.01),
        (np.full((50, 70), 1400.0), 0.01),
    ],
    ids=["skull", "tissue at the edge of an oblong map", "elements inside tissue", "no water"],
)
@pytest.mark.slow
def test_far_outside_training_the_tolerance_is_still_met(speed, radius, sources):
    assert worst_error(speed, ring_positions(sources, radius))[0] < 1e-3


@pytest.mark.parametrize(
    ("element", "tolerance"), [([0.1106, 0], 4e-2), ([0.03, 0.02], 1e-2), ([0.03, 0.02], 3e-3)]
)
@pytest.mark.slow
def test_waves_trapped_in_fat_do_not_slip_past_a_loose_tolerance(element, tolerance):
    speed = breast_phantom(np.random.default_rng(120), "fatty")
    error, _ = worst_error(speed, np.array([element]), frequency=6e5, tolerance=tolerance)
    assert error < tolerance


@pytest.mark.slow
def test_a_piece_of_marmousi(public):
    speed = loadmat(public("marmousi_dz10.mat"))["vel"][:200, 400:650]
    assert (
        worst_error(speed, np.array([[-950.0, 0], [300, 500]]), spacing=10, frequency=25)[0] < 1e-3
    )


@pytest.mark.parametrize("dims", [2, 3])
def test_a_map_far_smaller_than_a_wavelength(dims):
    speed = breast_phantom(np.random.default_rng(2), "fatty", 24, dims=dims)
    assert worst_error(speed, ring_positions(2, 0.005, dims), frequency=1e4)[0] < 1e-3


@pytest.mark.slow
def test_a_volume():
    speed = breast_phantom(np.random.default_rng(2), "heterogeneous", 48, dims=3)
    error, found = worst_error(speed, ring_positions(2, 0.011, 3))
    assert error < 1e-3
    assert found.depth <= 5


def test_when_composing_stalls_the_reference_takes_over_or_it_is_an_error(monkeypatch):
    monkeypatch.setattr(solver, "_MAX_DEPTH", 1)
    error, found = worst_error(SKULL, ring_positions(2, 0.028))
    assert error < 1e-3
    assert found.methods == {"reference"}
    monkeypatch.setattr(reference, "_STALL_STEPS", 3)
    monkeypatch.setattr(factorised, "FACTORISED_POINTS", 0)
    with pytest.raises(ConvergenceError, match="stalled"):
        selfcompose.simulate(SKULL, spacing=5e-4, frequency=5e5, ring=1, radius=0.028)


@pytest.mark.slow
def test_error_falls_with_depth_and_training_has_lowered_it():
    speed, ring = breast_phantom(np.random.default_rng(12), "fatty", 300), ring_positions(3, 0.07)
    settings = {"spacing": "0.5mm", "frequency": "500kHz"}
    trained, untrained = (load_wave_model(name, 2, "cpu") for name in ("usct", "untrained"))
    truth = trained(speed, ring, tolerance=1e-8, **settings)
    errors = [relative_error(trained(speed, ring, depth=d, **settings), truth) for d in range(1, 6)]
    assert all(np.divide(errors[1:], errors[:-1]) < 0.5)
    assert errors[2] < 0.7 * relative_error(untrained(speed, ring, depth=3, **settings), truth)


@pytest.mark.slow
def test_gradients_in_the_medium_match_finite_differences():
    model, ring = selfcompose.load("usct"), ring_positions(3, 0.012)
    rng = np.random.default_rng(0)
    speed = torch.tensor(breast_phantom(rng, "dense", 40), dtype=torch.float64, requires_grad=True)
    loss = torch.full_like(speed, 0.5, requires_grad=True)

    def data(speed, loss):
        medium = model.prepare(speed, spacing=5e-4, frequency=5e5, attenuation=loss, tolerance=1e-9)
        return torch.cat([medium.record(ring, -ring).flatten(), medium(ring)[:, 5, 30]])

    assert torch.autograd.gradcheck(
        data, (speed, loss), eps=1e-2, atol=1e-11, rtol=1e-4, fast_mode=True, nondet_tol=1e-12
    )


def test_the_gradient_in_the_source_is_the_adjoint():
    torch.manual_seed(0)
    medium = selfcompose.load("usct").prepare(
        BREAST[::4, ::4], spacing=5e-4, frequency=4e5, tolerance=1e-9
    )
    source, probe = torch.randn(2, 2, 50, 50, dtype=torch.complex128)
    product = torch.vdot(probe.flatten(), medium(source.requires_grad_()).flatten())
    (gradient,) = torch.autograd.grad(product.real, source)
    assert torch.vdot(gradient.flatten(), source.flatten()).item() == pytest.approx(
        product.item(), rel=1e-6
    )


def test_phantoms_grow_denser_by_class_and_sit_in_water():
    speeds = [breast_phantom(np.random.default_rng(0), density, 240) for density in DENSITIES]
    shares = [np.mean(speed[speed != 1500] > 1510) for speed in speeds]
    assert shares == sorted(shares)
    for speed in speeds:
        assert 1370 < speed.min() < 1440 < 1520 < speed.max() < 1620
        assert (speed[[0, -1]] == 1500).all()
