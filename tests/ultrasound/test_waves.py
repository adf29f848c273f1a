"""The wave solvers against series, manufactured solutions and conservation laws."""

from math import pi
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import relative_error
from scipy import special

from selfcompose.core import loop
from selfcompose.ultrasound.waves.dissection import Dissection
from selfcompose.ultrasound.waves.factorised import FactorisedGreen
from selfcompose.ultrasound.waves.green import GreenConvolution
from selfcompose.ultrasound.waves.impedance import Impedance
from selfcompose.ultrasound.waves.receivers import Receivers
from selfcompose.ultrasound.waves.reference import Context, ReferenceIteration
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.sources import green, point_fields

DOUBLE = torch.zeros((), dtype=torch.complex128)


def offsets(shape):
    return np.meshgrid(*[np.arange(n) - (n - 1) / 2 for n in shape], indexing="ij")


def bump(shape, width):
    return np.exp(-sum(x**2 for x in offsets(shape)) / width**2)


def solve(k, potential, sources):
    scatterer = Scatterer(k, torch.tensor(potential, dtype=torch.complex128))
    approximate = FactorisedGreen(k, scatterer.potential) if potential.ndim == 2 else None
    context, sources = Context(scatterer, approximate), np.array(sources, float)
    state, _ = loop.converge(ReferenceIteration(), context, scatterer.incident(sources), 1e-7, 200)
    contrast = state.iterate.solution
    return SimpleNamespace(
        field=lambda: scatterer.field(sources, contrast),
        at=lambda points: Receivers(points).total(scatterer, sources, contrast),
    )


def band_limited_ball(size, radius, dims):
    axes = np.meshgrid(*[2 * pi * np.fft.fftfreq(size)] * dims, indexing="ij")
    x = radius * np.maximum(np.sqrt(sum(axis**2 for axis in axes)), 1e-4)
    shape = 2 * pi * special.j1(x) / x if dims == 2 else 4 * pi * special.spherical_jn(1, x) / x
    return np.fft.fftshift(np.fft.ifftn(radius**dims * shape).real)


def series(k, inside, radius, distance, angles, dims):
    """The scattered field on a circle through the source, by separation of variables."""
    n = np.arange(int(k * radius) + 20)[:, None]

    def bessel(x, outgoing=False, derivative=False):
        if dims == 2:
            return (special.h1vp if outgoing else special.jvp)(n, x, int(derivative))
        return special.spherical_jn(n, x, derivative) + outgoing * 1j * special.spherical_yn(
            n, x, derivative
        )

    def mismatch(outgoing):
        outer = k * bessel(k * radius, outgoing, True) * bessel(inside * radius)
        return outer - inside * bessel(k * radius, outgoing) * bessel(inside * radius, False, True)

    terms = -mismatch(False) / mismatch(True) * bessel(k * distance, True) ** 2
    if dims == 2:
        return 0.25j * (np.where(n, 2, 1) * terms * np.cos(n * angles)).sum(0)
    return 0.25j * k / pi * ((2 * n + 1) * terms * special.eval_legendre(n, np.cos(angles))).sum(0)


@pytest.mark.parametrize(("dims", "size", "radius"), [(2, 101, 30), (3, 33, 8)])
@pytest.mark.parametrize("loss", [0, 0.01])
def test_a_cylinder_and_a_sphere_scatter_as_their_series(dims, size, radius, loss):
    k, distance, angles = 0.8, 2.5 * radius, np.linspace(0.3, 6, 17)
    inside = k * (1.06 + 1j * loss)
    circle = size // 2 + distance * np.stack([np.cos(angles), np.sin(angles), 0 * angles][:dims], 1)
    source = size // 2 + distance * np.eye(dims)[:1]
    total = solve(k, (inside**2 - k**2) * band_limited_ball(size, radius, dims), source).at(circle)
    scattered = total[0].numpy() - green(np.linalg.norm(circle - source, axis=1), k, dims)
    assert relative_error(scattered, series(k, inside, radius, distance, angles, dims)) < 1e-3


@pytest.mark.parametrize("shape", [(41, 200), (33, 35, 60)])
@pytest.mark.parametrize("k", [0.3, 1.0, pi / 2])
def test_the_convolution_inverts_the_helmholtz_operator(shape, k):
    u, box = bump(shape, 3.2), tuple(map(range, shape))
    laplacian = (4 * sum(x**2 for x in offsets(shape)) / 3.2**4 - 2 * len(shape) / 3.2**2) * u
    found = GreenConvolution(k, box, box, DOUBLE)(torch.tensor(-laplacian - k**2 * u + 0j)[None])
    assert relative_error(found[0], u) < 1e-8


@pytest.mark.parametrize("outwards", [True, False])
def test_a_volume_in_slabs_is_convolved_as_a_whole_one(outwards, monkeypatch):
    inner, outer = (range(3, 10), range(2, 13), range(4, 9)), (range(17), range(15), range(12))
    source, target = (inner, outer) if outwards else (outer, inner)
    values = torch.randn(2, *map(len, source), dtype=DOUBLE.dtype, generator=torch.manual_seed(0))
    convolution = GreenConvolution(1.0, source, target, DOUBLE)
    whole = convolution(values)
    monkeypatch.setattr("selfcompose.ultrasound.waves.green._SLAB_POINTS", 1000)
    monkeypatch.delattr(GreenConvolution, "_convolve")
    assert relative_error(convolution(values), whole) < 1e-13


@pytest.mark.parametrize("dims", [2, 3])
def test_looked_up_fields_are_the_exact_ones(dims):
    points, box = (
        np.array([[3, 4, 5], [7.3, 0.5, 9.1], [-400, 20, 3]])[:, :dims],
        (range(2, 14),) * dims,
    )
    exact, fast = (point_fields(points, box, 1.5, like) for like in (DOUBLE, DOUBLE.cfloat()))
    assert exact.isfinite().all()
    assert max(map(relative_error, fast, exact, strict=True)) < 1e-5


@pytest.mark.parametrize("shape", [(40, 57), (14, 17, 12)])
def test_swapping_source_and_receiver_changes_nothing(shape):
    rng = np.random.default_rng(0)
    points = rng.uniform(-0.3, 1.3, (4, len(shape))) * shape
    data = solve(1.0, (0.15 + 0.01j) * rng.random(shape), points).at(points)
    assert relative_error(data.fill_diagonal_(0).T, data) < 1e-8


@pytest.mark.parametrize("loss", [0, 0.02])
def test_what_the_source_emits_leaves_or_is_absorbed(loss):
    k, shape, far = 1.0, (48, 48), 1e6
    potential, source = (0.2 + 1j * loss) * bump(shape, 9), np.array([[-6.0, 20.0]])
    solution, angles = solve(k, potential, source), np.linspace(0, 2 * pi, 256, endpoint=False)
    distant = solution.at(24 + far * np.stack([np.cos(angles), np.sin(angles)], 1))
    leaving = 2 * pi * far * k * distant.abs().square().mean()
    absorbed = (potential.imag * solution.field()[0].abs().square().numpy()).sum()
    emitted = 0.25 + (solution.at(source) - green(np.zeros(1), k, 2).item()).imag
    assert leaving + absorbed == pytest.approx(emitted.item(), rel=1e-4)


@pytest.mark.slow
def test_an_element_inside_tissue_converges_as_the_grid_is_refined():
    def data(refinement):
        shape = (48 * refinement + 1,) * 2
        potential = 0.15 * bump(shape, 7 * refinement) / refinement**2
        points = refinement * np.array([[22.0, 25.0], [21.3, 26.4], [70.0, 3.0]])
        return solve(1 / refinement, potential, points[:2]).at(points[2:])

    coarse, medium, fine = map(data, (1, 2, 4))
    assert relative_error(medium, fine) < 0.4 * relative_error(coarse, fine) < 0.4 * 5e-3


@pytest.mark.parametrize("shape", [(2, 2), (31, 90), (77, 45), (130, 127)])
@pytest.mark.slow
def test_the_factorised_stencil_is_near_the_true_green_operator(shape):
    # With several threads, MKL's batched LU has returned wrong pivots.
    torch.set_num_threads(2)
    k, box = 0.9, tuple(map(range, shape))
    potential = torch.tensor(0.1 * bump(shape, min(shape) / 5) + 0j)
    load = torch.tensor(bump(shape, min(shape) / 6) * np.exp(1j * k * offsets(shape)[0]))[None]
    field = FactorisedGreen(k, potential)(load)
    torch.set_num_threads(1)
    expected = GreenConvolution(k, box, box, DOUBLE)(load + potential * field)
    assert relative_error(field, expected) < (0.1 if min(shape) == 2 else 5e-3)


def impedance_error(size, dims):
    """For a product of functions that each meet the boundary condition, in a varying medium."""
    k, x = 9.0, np.linspace(-0.5, 0.5, size)
    c = 1j * k / (1 - 0.25j * k)
    line, curvature = 1 + c * x**2, 2 * c / (1 + c * x**2)
    u = np.prod(np.meshgrid(*[line] * dims, indexing="ij"), axis=0)
    potential = 20 * bump((size,) * dims, size / 7)
    f = -(sum(np.meshgrid(*[curvature] * dims, indexing="ij")) + k**2 + potential) * u
    h = 1 / (size - 1)
    found, _ = Impedance(k * h, torch.tensor(potential * h**2 + 0j)).fields(f.reshape(1, -1) * h**2)
    return relative_error(found.reshape(u.shape), u)


@pytest.mark.parametrize(("dims", "sizes"), [(2, (33, 65)), (3, (11, 21))])
@pytest.mark.slow
def test_the_impedance_solver_converges_to_a_manufactured_solution(dims, sizes):
    coarse, fine = (impedance_error(size, dims) for size in sizes)
    assert fine < coarse / 3.3
    assert fine < 0.03


@pytest.mark.slow
def test_the_impedance_solver_is_accurate_at_six_points_per_wavelength():
    def data(refinement):
        shape = (96 * refinement + 1,) * 2
        potential = torch.tensor(0.15 * bump(shape, 15 * refinement) / refinement**2 + 0j)
        points = refinement * np.random.default_rng(0).uniform(5, 91, (30, 2))
        return next(Impedance(1 / refinement, potential).solve(points[:2], points[2:])).data

    assert relative_error(data(1), data(3)) < 0.01


def test_the_impedance_solver_is_reciprocal_and_balances_energy():
    k, shape = 1.0, (40, 33)
    potential = 0.1 * bump(shape, 5)
    points = np.array([[10.0, 12.0], [25.4, 7.7], [0.0, 20.5]])
    (solution,) = Impedance(k, torch.tensor(potential + 0j)).solve(points, points)
    data, power = solution.data, solution.field()[0].abs().square().numpy()
    assert relative_error(data.T, data) < 1e-10
    leaving = k * sum(
        np.trapezoid(side) for side in (power[0], power[-1], power[:, 0], power[:, -1])
    )
    assert leaving == pytest.approx(data[0, 0].imag.item(), rel=1e-3)


def test_a_box_in_exact_resonance_does_not_spoil_the_factorisation():
    ring = np.array([[2, -1, -1, 0], [-1, 2, 0, -1], [-1, 0, 2, -1], [0, -1, -1, 2]]) / 2
    matrices = np.tile(ring, (8, 8, 1, 1)).astype(complex)
    matrices[:4, :4] -= (1 - np.cos(np.pi / 4)) * np.eye(4)
    whole = np.zeros((81, 81), complex)
    for i, j in np.ndindex(8, 8):
        corners = 9 * i + j + np.array([0, 1, 9, 10])
        whole[np.ix_(corners, corners)] += matrices[i, j]
    inner, box = np.arange(81).reshape(9, 9)[1:-1, 1:-1].ravel(), (range(1, 8),) * 2
    truth = np.linalg.solve(whole[np.ix_(inner, inner)], np.ones(49))
    factors = Dissection(torch.tensor(matrices, dtype=torch.complex64), box)
    found = factors.solve(torch.ones(1, 7, 7, dtype=torch.complex64), torch.eye(9)[[4] * 49])
    assert relative_error(found.flatten(), truth) < 1e-2
