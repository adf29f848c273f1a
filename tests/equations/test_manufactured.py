"""Solutions converge to manufactured ones at the stencil's order. SymPy finds the sources."""

import numpy as np
import pytest
import sympy
import torch
from equations.solvers import barely_trained
from sympy import I, cos, exp, pi, sin

from selfcompose import Dirichlet, Grid, InputError, Neumann, Periodic, Robin
from selfcompose.equations import gallery

pytestmark = pytest.mark.slow

AXES = x, y, z = sympy.symbols("x y z")
BUMP = sin(pi * x) * sin(2 * pi * y) * exp(x / 2)
A = 2 + sin(2 * x + y)


def function_of(expression, dims):
    return sympy.lambdify(AXES[:dims], expression, [{"I": 1j}, "torch"])


def sampled(expression, grid, size=1.0):
    """Shaped (1, *grid), or (1, channel, *grid) for a list."""
    if isinstance(expression, list):
        return torch.stack([sampled(part, grid, size) for part in expression], dim=1)
    lines = (
        (np.arange(n) + 0.5) * length / n
        for n, length in zip(grid, np.broadcast_to(size, len(grid)), strict=True)
    )
    values = sympy.lambdify(AXES[: len(grid)], expression)(*np.meshgrid(*lines, indexing="ij"))
    return torch.from_numpy(values * np.ones((1, *grid)))


def diffusion(u, a):
    matrix = a if isinstance(a, list) else sympy.diag(a, a, a).tolist()
    rows = enumerate(matrix)
    return sum(
        (entry * u.diff(AXES[j])).diff(AXES[i]) for i, r in rows for j, entry in enumerate(r)
    )


def order(equation, truth, inputs, grid=(25, 20), size=1.0):
    """Of the error's fall from `grid` to one that is twice as fine."""
    grids = grid, tuple(2 * n for n in grid)
    given = [[sampled(expression, one, size) for expression in inputs] for one in grids]
    solver = barely_trained(equation, given[0], sampled(truth, grid).shape[1:])
    errors = []
    for one, values in zip(grids, given, strict=True):
        expected = sampled(truth, one, size)
        found = solver.solve(*values, tolerance=1e-10).solution
        errors.append((found - expected).norm() / expected.norm())
    assert errors[1] < 0.1
    return float(torch.log2(errors[0] / errors[1]))


def test_convection_is_of_first_order():
    velocity, peclet = [1 + y, x - 0.5], sympy.Integer(50)
    f = velocity[0] * BUMP.diff(x) + velocity[1] * BUMP.diff(y) - diffusion(BUMP, 1) / peclet
    assert order(gallery.convection, BUMP, [velocity, peclet, f]) == pytest.approx(1, abs=0.15)


def test_anisotropy_is_of_second_order():
    angle = 0.3 + x * y
    turn = sympy.Matrix([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]])
    f = -diffusion(BUMP, (turn * sympy.diag(1, 0.01) * turn.T).tolist())
    assert order(gallery.anisotropy, BUMP, [angle, f]) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("u", "a", "grid"),
    [
        (sin(pi * x) * exp(x), 2 + sin(3 * x), (40,)),
        (BUMP, A, (25, 20)),
        (BUMP * sin(pi * z), A + z, (9, 12, 8)),
    ],
    ids=["1D", "2D", "3D"],
)
def test_reaction_is_of_second_order(u, a, grid):
    f = -diffusion(u, a) + 20 * u**3
    assert order(gallery.reaction, u, [a, f], grid) == pytest.approx(2, abs=0.15)


def test_elasticity_is_of_second_order():
    u = sympy.Matrix([BUMP, sin(pi * x) * sin(pi * y)])
    strain = (u.jacobian([x, y]) + u.jacobian([x, y]).T) / 2
    # Lamé's first parameter is 9 times the shear modulus at a Poisson's ratio of 0.45.
    stress = 2 * A * strain + 9 * A * strain.trace() * sympy.eye(2)
    force = list(-stress[:, 0].diff(x) - stress[:, 1].diff(y))
    assert order(gallery.elasticity, list(u), [A, force]) == pytest.approx(2, abs=0.15)


def test_helmholtz_is_of_second_order():
    # At both ends this has du/dn = 60i u.
    line = 1 - 60 * I * x * (1 - x)
    u, k = line * line.subs(x, y), 4 + x
    f = -diffusion(u, 1) - (1 + 0.22 * I) * k**2 * u
    assert order(gallery.helmholtz, u, [k, f]) == pytest.approx(2, abs=0.15)


def test_allen_cahn_is_of_second_order():
    u = sin(2 * pi * x) * cos(2 * pi * y)
    before = u - 0.9 * (0.02**2 * diffusion(u, 1) + u - u**3)
    assert order(gallery.allen_cahn, u, [before]) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("a", [A, [[A, x / 3], [x / 3, 1 + y]]], ids=["scalar", "matrix"])
def test_sides_with_values_are_of_second_order(a):
    u, size = exp(x / 2) * cos(1 + 2 * y), (2.0, 1.0)
    sides = {
        "x-": Dirichlet(function_of(u, 2)),
        "x+": Neumann(function_of(u.diff(x), 2)),
        "y-": Robin(2, 3, function_of(2 * u - 3 * u.diff(y), 2)),
        "y+": Neumann(function_of(u.diff(y), 2)),
    }

    def equation(v, given, f):
        grid = Grid(v, sides, size)
        coefficient = [row.unbind(1) for row in given.unbind(1)] if given.ndim > 3 else given
        return grid.diffusion(v, coefficient) - grid.derivative(v, 0) - f

    f = diffusion(u, a) - u.diff(x)
    assert order(equation, u, [a, f], size=size) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ({"x": Dirichlet()}, "y- and y\\+ each need a condition"),
        ({"x": Dirichlet(), "y-": Periodic(), "y+": Neumann()}, "both be Periodic"),
        ({"x": Dirichlet(), "y": Neumann(), "z": Neumann()}, "has no side z"),
        (Dirichlet(torch.ones(4, 4)), "must have length 1 along x"),
    ],
)
def test_sides_that_make_no_sense_are_refused(sides, message):
    u = torch.zeros(1, 4, 4)
    with pytest.raises(InputError, match=message):
        Grid(u, sides).laplacian(u)


def test_a_systems_channels_are_never_taken_for_space():
    with pytest.raises(InputError, match="channels or space"):
        Grid(torch.zeros(1, 2, 9, 9))
