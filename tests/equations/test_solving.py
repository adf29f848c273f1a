import numpy as np
import pytest
import torch
from equations.solvers import barely_trained, laplacian, relative_residuals, uniform

from selfcompose import ConvergenceError, Grid, InputError, Neumann, Periodic
from selfcompose.equations.gallery import GALLERY, reaction

pytestmark = pytest.mark.slow

GRID = (21, 24)
A, F = uniform(3, *GRID), 50 * uniform(3, *GRID, seed=1)


@pytest.fixture(scope="module")
def solver():
    return barely_trained(reaction, (A, F), GRID)


@pytest.mark.parametrize("grid", [(2, 2), (5, 40), (32, 32), (65, 50)])
@pytest.mark.parametrize("tolerance", [1e-3, 1e-10])
def test_the_reported_residual_is_the_true_one_on_any_grid(solver, grid, tolerance):
    a, f = uniform(2, *grid), 50 * uniform(2, *grid, seed=1)
    solved = solver.solve(a, f, tolerance=tolerance)
    true = relative_residuals(reaction, solved.solution, a, f).max()
    assert true <= tolerance
    assert solved.residual == pytest.approx(true)


def test_samples_may_be_single_shared_numbers_numpy_or_single_precision(solver):
    a, f = A[0].float(), torch.full(GRID, 30.0)
    expected = solver.solve(a[None].double(), f[None].double()).solution[0]
    torch.testing.assert_close(solver.solve(a.numpy(), 30).solution, expected)
    stack = np.asarray(solver.solve(a, torch.stack([2 * f, 0 * f, f]), tolerance=1e-9))
    assert stack.shape == (3, *GRID)
    assert not stack[1].any()
    np.testing.assert_allclose(stack[2], expected, rtol=1e-4)
    assert solver.solve(1.0, 30, shape=(9, 8)).solution.shape == (9, 8)
    with torch.inference_mode():
        torch.testing.assert_close(solver.solve(a.clone(), 30).solution, expected)


def test_a_solution_as_the_guess_needs_no_composition(solver):
    solved = solver.solve(A, F)
    assert solved.depth > 0
    assert solver.solve(A, F, guess=solved.solution).depth == 0


def boundary_rows(u, f):
    """With the other sign than inside, and scales of their own."""
    r = laplacian(u) + f
    r[:, :, 0], r[:, :, -1] = 40 * (u[:, :, 0] - u[:, :, 1]), u[:, :, -1] - u[:, :, -2]
    r[:, 0], r[:, -1] = u[:, 0] - 300, u[:, -1] - 290
    return r


def disc(u, f):
    x, y = Grid(u).points
    return (laplacian(u) + f).where((x - 0.5) ** 2 + (y - 0.5) ** 2 < 0.2, u)


def free_constant(u, f):
    return Grid(u, Periodic()).laplacian(u) - (f - f.mean(dim=(1, 2), keepdim=True))


def tiny_units(u, f):
    return 1e-30 * laplacian(u) + 1e-45 * f


def mixed_units(u, f):
    a, b = 1e6 * u[..., 0], u[..., 1]
    return torch.stack([-laplacian(a) + 300 * (a - b) - f, -laplacian(b) + 300 * (b - a)], dim=-1)


def kerr(u, f):
    """Not differentiable in the complex sense."""
    return 1j * (laplacian(u) - u.abs() ** 2 * u) - u - 30 * f


def bratu(u, f):
    return laplacian(u) + 4 * f * u.exp()


@pytest.mark.parametrize(
    "equation", [boundary_rows, disc, free_constant, tiny_units, mixed_units, kerr, bratu]
)
def test_however_an_equation_is_written_multigrid_stays_fast(equation):
    f = uniform(2, 45, 50)
    shape = (45, 50, 2) if equation is mixed_units else (45, 50)
    solved = barely_trained(equation, (f,), shape).untrained().solve(f)
    assert relative_residuals(equation, solved.solution, f).max() <= 1e-6
    assert solved.depth <= 12


def test_probing_finds_the_reach_and_the_periodic_axes():
    def equation(u, f):
        grid = Grid(u, {"x": Periodic(), "y": Neumann()})
        # The wide term vanishes at u = 0.
        wide = (u.roll(3, 1) - u) ** 3
        return u - grid.laplacian(u) - wide - f

    solver = barely_trained(equation, (F,), GRID)
    assert dict(solver.header.pattern) == {"reach": (3, 1), "periodic": (True, False)}
    assert relative_residuals(equation, solver.solve(F).solution, F).max() <= 1e-6


def test_a_ruined_cycle_gives_way_to_the_classical_one(solver):
    ruined = solver.untrained()
    with torch.no_grad():
        ruined.network.finest.steps.bias.fill_(1e12)
    solved = ruined.solve(A, F)
    assert solved.fell_back
    assert relative_residuals(reaction, solved.solution, A, F).max() <= 1e-6
    assert not solver.solve(A, F).fell_back


@pytest.mark.parametrize("name", GALLERY)
def test_gradients_in_all_inputs_match_finite_differences(name):
    case = GALLERY[name]
    inputs = [value.requires_grad_() for value in case.inputs(2, GRID)]
    solver = barely_trained(case.residual, inputs, case.shape(GRID))

    def loss(*values):
        u = solver.solve(*values, tolerance=1e-11).solution
        return (uniform(*u.shape) * (u + u * u.abs()) * (1 + 2j)).real.sum()

    gradients = torch.autograd.grad(loss(*inputs), inputs)
    with torch.no_grad():
        for position, (value, gradient) in enumerate(zip(inputs, gradients, strict=True)):
            step = 1e-5 * value * uniform(*value.shape, seed=2)
            ahead, behind = (
                loss(*inputs[:position], value + sign * step, *inputs[position + 1 :])
                for sign in (1, -1)
            )
            assert float((ahead - behind) / 2 / (gradient * step).sum()) == pytest.approx(1, 1e-4)


def test_gradients_reach_a_tensor_that_the_equation_closes_over():
    k = torch.tensor(2.0, requires_grad=True)
    u = barely_trained(lambda u, f: k * laplacian(u) + f, F, GRID).solve(F).solution
    u.sum().backward()
    assert k.grad == pytest.approx(-u.sum().item() / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        (lambda u, f: (laplacian(u) - f)[:, 1:-1], r"shape \(3, 19, 24\), but must have"),
        (lambda u, f: (laplacian(u) - f).sum(), "must have the shape of u"),
        (lambda u, f: laplacian(u) - f * u.log(), "the residual is not finite"),
        (lambda u, f: laplacian(u) + u.sqrt() - f, "derivative is not finite"),
        (lambda u, f: laplacian(u) + u.mean(dim=(1, 2), keepdim=True) - f, "not local"),
        (lambda u, f: laplacian(u) + u.cumsum(1) - f, "not local"),
        (lambda u, f: laplacian(u) + u.roll(1, 0) - f, "other samples"),
        (lambda u, f: laplacian(u) - f / f.mean(), "other samples"),
        (lambda u, f: laplacian(u.detach()) - f, "does not depend on u"),
        (lambda u, f: (laplacian(u) - f).real.float(), "is torch.float32"),
        (lambda u, f: u**3 - f, "derivative is zero everywhere"),
        (lambda u: laplacian(u), "a function of u and 1 more"),
    ],
)
def test_a_residual_that_cannot_be_solved_is_refused(equation, message):
    with pytest.raises(InputError, match=message):
        barely_trained(equation, (F,), GRID)


def test_a_guess_serves_where_zero_is_outside_the_domain():
    solver = barely_trained(lambda u, f: u.log() - f, (A,), GRID, guess=1.0)
    torch.testing.assert_close(solver.solve(A, guess=1, tolerance=1e-10).solution, A.exp())


@pytest.mark.parametrize(
    "equation",
    [lambda u, f: Grid(u, Neumann()).laplacian(u) - f, lambda u, f: laplacian(u) + 9 * f * u.exp()],
    ids=["a source in a sealed box", "Bratu past its fold"],
)
def test_an_equation_with_no_solution_is_an_error(equation):
    with pytest.warns(RuntimeWarning, match="failed on sample"):
        solver = barely_trained(equation, (A,), GRID)
    with pytest.raises(ConvergenceError, match="may have no solution"):
        solver.solve(A)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((A,), {}, r"takes 2 inputs \(a, f\)"),
        ((A, F[:2]), {}, "`a` has 3, `f` has 2"),
        ((A, F[:, 1:]), {}, "different grids"),
        ((A[0, 0], F), {}, "must have 2 axes"),
        ((A / 0, F), {}, "`a` is not finite"),
        ((A, F), {"guess": A[0, 0]}, "`guess` has shape"),
        ((A, F), {"tolerance": 0}, "between 0 and 1"),
        ((A, F), {"shape": (2, *GRID)}, "only in the grid's sizes"),
    ],
)
def test_bad_inputs_are_refused(solver, inputs, options, message):
    with pytest.raises(InputError, match=message):
        solver.solve(*inputs, **options)


@pytest.mark.parametrize("options", [{"max_depth": 2}, {"tolerance": 1e-20}])
def test_a_tolerance_out_of_reach_is_an_error(solver, options):
    with pytest.raises(ConvergenceError, match="tolerance"):
        solver.solve(A, F, **options)


@pytest.mark.cuda
def test_training_solving_and_gradients_on_a_gpu_agree_with_the_cpu():
    solver, results = barely_trained(reaction, (A, F), GRID, device="cuda"), []
    for device in ("cpu", "cuda"):
        a = A.to(device, copy=True).requires_grad_()
        u = solver.solve(a, F, tolerance=1e-10).solution
        assert u.device.type == device
        results.append([u, *torch.autograd.grad(u.sum(), a)])
    torch.testing.assert_close(*results, check_device=False)
