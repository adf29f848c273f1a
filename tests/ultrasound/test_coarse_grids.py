"""Work that moves to a coarser grid gives the answer of the map's own."""

import numpy as np
import pytest
import torch
from conftest import relative_error

import selfcompose
from selfcompose.ultrasound.phantoms import breast_phantom
from selfcompose.ultrasound.solver import WaveSolver
from selfcompose.ultrasound.waves.acoustics import Acoustics, ring_positions
from selfcompose.ultrasound.waves.coarse import CoarseSolver
from selfcompose.ultrasound.waves.green import GreenConvolution
from selfcompose.ultrasound.waves.receivers import Receivers
from selfcompose.ultrasound.waves.regridding import LEAST_POINTS_PER_WAVELENGTH, CoarseGrid
from selfcompose.ultrasound.waves.scattering import Scatterer

RNG = np.random.default_rng(0)
BREAST = breast_phantom(RNG, "scattered", 200)
BLOCK = np.pad(np.full((90, 70), 1420.0), 30, constant_values=1500)
SPECKLE = np.pad(RNG.choice([1350.0, 1700.0], (90, 90)), 30, constant_values=1500)
RING = ring_positions(40, 0.06)


def scatterers(speed, frequency):
    acoustics = Acoustics(torch.tensor(speed), 5e-4, frequency, 1500)
    potentials = map(acoustics.potential, (torch.complex64, torch.complex128))
    return acoustics, *(Scatterer(acoustics.wavenumber, potential) for potential in potentials)


def reference(acoustics, sources, receivers=None):
    solutions = list(WaveSolver(acoustics, None, "reference", 1e-4).solve(sources, receivers))
    data = None if receivers is None else torch.cat([solution.data for solution in solutions])
    return torch.cat([solution.field() for solution in solutions]), data


@pytest.mark.parametrize("ratio", [1.3, 2, 4.71])
@pytest.mark.parametrize("angle", [0, 0.6])
def test_the_shortest_wave_is_interpolated(ratio, angle):
    box, k = (range(5, 80), range(-3, 61)), 2 * np.pi / LEAST_POINTS_PER_WAVELENGTH
    grid, direction = CoarseGrid(box, ratio), np.array([np.cos(angle), np.sin(angle)])
    fine, coarse = (np.stack(np.meshgrid(*b, indexing="ij"), -1) for b in (box, grid.box))
    wave = torch.tensor(np.exp(1j * k * coarse @ direction))[None]
    truth = np.exp(1j * k * grid.place(fine) @ direction)
    assert np.abs(grid.interpolate(wave)[0].numpy() - truth).max() < 4e-5


@pytest.mark.parametrize("shape", [(150, 110), (60, 50, 70)])
@pytest.mark.parametrize("gap", [2, 20, 45, 400])
@pytest.mark.slow
def test_receivers_at_any_distance_get_the_direct_sum(shape, gap):
    dims = len(shape)
    _, single, double = scatterers(np.full(shape, 1450.0), 2.5e5)
    contrast = torch.randn(2, *shape, dtype=torch.complex128, generator=torch.manual_seed(0))
    receivers = np.c_[np.full(40, -gap), np.random.default_rng(1).uniform(0, 50, (40, dims - 1))]
    truth, kept = Receivers(receivers).scattered(double, contrast), Receivers(receivers, True)
    for listening in (Receivers(receivers), kept, kept):
        assert relative_error(listening.scattered(single, contrast.cfloat()), truth) < 3e-5


@pytest.mark.parametrize("box", [(range(90), range(41)), (range(20), range(31), range(17))])
@pytest.mark.parametrize("k", [0.05, np.pi / 4, 1.5])
def test_a_tabulated_kernel_matches_the_closed_form(box, k):
    sources = torch.randn(1, *map(len, box), dtype=torch.complex128, generator=torch.manual_seed(0))
    single, double = (GreenConvolution(k, box, box, x)(x) for x in (sources.cfloat(), sources))
    assert relative_error(single, double) < 3e-6


@pytest.mark.parametrize(("speed", "tolerance"), [(BREAST, 1e-3), (BREAST, 1e-2), (BLOCK, 1e-3)])
@pytest.mark.slow
def test_a_coarse_solve_meets_its_tolerance_in_fields_and_data(speed, tolerance):
    acoustics, single, _ = scatterers(speed, 2e5)
    points, solver = acoustics.indices(RING), CoarseSolver(single, tolerance)
    assert solver.pays()
    outside, inside = points[12:], acoustics.indices(RING / 10)
    fields, data = reference(acoustics, points[:12], np.r_[outside, inside])
    for receivers, truth in zip((outside, inside), data.split([28, 40], dim=1), strict=True):
        found = solver.solve(points[:12], Receivers(receivers))
        assert relative_error(found.data, truth) < tolerance
    assert max(map(relative_error, found.field(), fields, strict=True)) < tolerance


@pytest.mark.parametrize(("speed", "ring"), [(SPECKLE, RING), (BREAST, RING / 6)])
@pytest.mark.slow
def test_fine_detail_and_near_sources_go_back_to_the_map_s_grid(speed, ring):
    acoustics, single, _ = scatterers(speed, 2e5)
    points = acoustics.indices(ring[:12])
    assert CoarseSolver(single, 1e-3).solve(points) is None
    fields = selfcompose.load("usct")(speed, ring[:12], spacing=5e-4, frequency=2e5)
    assert max(map(relative_error, fields, reference(acoustics, points)[0], strict=True)) < 1e-3
