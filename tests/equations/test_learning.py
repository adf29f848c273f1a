import numpy as np
import pytest
import torch
from conftest import cli_json, refusal
from equations.solvers import barely_trained, relative_residuals, uniform

import selfcompose
from selfcompose import InputError
from selfcompose.equations.gallery import GALLERY, reaction
from selfcompose.io.checkpoint import read_tensors, write_tensors
from selfcompose.io.reading import open_data

pytestmark = pytest.mark.slow

GRID = (20, 23)
A = uniform(6, *GRID)


def test_training_cuts_the_compositions_on_new_samples_and_a_larger_grid(tmp_path):
    case = GALLERY["anisotropy"]
    selfcompose.learn_solver(
        case.residual, case.inputs(8, (31, 31)), shape=(31, 31), output=tmp_path, epochs=2
    )
    solver, inputs = selfcompose.load(tmp_path, equation=case.residual), case.inputs(2, (80, 70), 1)
    trained, untrained = solver.solve(*inputs), solver.untrained().solve(*inputs)
    assert relative_residuals(case.residual, trained.solution, *inputs).max() <= 1e-6
    assert trained.depth <= 0.6 * untrained.depth


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("solver")
    return folder, barely_trained(reaction, (A, 40.0), GRID, output=folder, depths="2-4")


def test_a_saved_solver_gives_the_same_answers(run, tmp_path):
    solver = run[1].untrained()
    before = solver.solve(A, 40.0, tolerance=1e-2).solution
    with torch.no_grad():
        solver.network.finest.steps.weight += 0.01
    selfcompose.save(solver, tmp_path / "copy.safetensors")
    loaded = selfcompose.load(tmp_path / "copy.safetensors", equation=reaction)
    saved, opened = (one.solve(A, 40.0, tolerance=1e-2).solution for one in (solver, loaded))
    assert torch.equal(opened, saved)
    assert not torch.equal(opened, before)


def test_a_run_resumes_only_on_its_own_samples(run):
    folder, solver = run
    again = selfcompose.learn_solver(reaction, (A, 40.0), shape=GRID, output=folder, resume=True)
    torch.testing.assert_close(again.network.state_dict(), solver.network.state_dict())
    with pytest.raises(InputError, match="other data"):
        selfcompose.learn_solver(reaction, (A, 41.0), shape=GRID, output=folder, resume=True)


def test_a_checkpoint_needs_its_equation_and_no_other_model_takes_one(run):
    with pytest.raises(InputError, match="equation is not stored"):
        selfcompose.load(run[0])
    with pytest.raises(InputError, match="takes no equation"):
        selfcompose.load("darcy-rough", equation=reaction)


@pytest.mark.parametrize("change", [{"equation": "file.py:function"}, {"width": 1024}])
def test_a_checkpoint_that_names_code_or_misstates_its_weights_is_refused(run, change, tmp_path):
    tensors, header = read_tensors(run[0] / "model.safetensors")
    write_tensors(tmp_path / "model.safetensors", tensors, header | change)
    with pytest.raises(InputError, match=r"model\.safetensors"):
        selfcompose.load(tmp_path, equation=reaction)


def test_inputs_may_be_longer_than_the_grid_masks_or_one_number_for_each_sample():
    def equation(u, a, k, inside):
        flux = a[:, 1:] * torch.nn.functional.pad(u, (1, 1)).diff()
        return (k[:, None] * u - flux.diff() - 1).where(inside, u)

    k = np.arange(1, 7)
    solver = barely_trained(equation, (uniform(6, 42), k, np.arange(40) != 7), 40)
    a, inside = uniform(6, 501), torch.arange(499) != 90
    u = solver.solve(a, k, inside).solution
    assert relative_residuals(equation, u, a, torch.tensor(k), inside).max() <= 1e-6
    torch.testing.assert_close(solver.solve(a[2], 3, inside).solution, u[2], atol=1e-5, rtol=0)


def test_an_equation_that_the_classical_cycle_solves_at_once_still_trains():
    def equation(u, a):
        return u - 1e-7 * selfcompose.Grid(u).laplacian(u) - a

    solver = selfcompose.learn_solver(equation, A[:, :9, :9], shape=(9, 9), epochs=1, depths=2)
    assert solver.solve(A).depth <= 4


def test_a_vector_that_could_be_samples_or_points_is_refused():
    with pytest.raises(InputError, match="one for each sample or one for each point"):
        barely_trained(reaction, (uniform(12, 12), uniform(12)), 12)


def test_the_command_line_learns_and_solves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("from selfcompose.equations.gallery import reaction\n")
    np.savez("old.npz", a=A.float().numpy(), f=40 * A.numpy())
    np.save("new.npy", uniform(30, 33).numpy())
    learn = "learn-solver", "mine.py:reaction", "old.npz", "--shape", "20,23", "--minutes", 1e-9
    assert cli_json(*learn, "-o", "run")["depth"] > 0
    solve = "solve-equation", "mine.py:reaction", "run", "new.npy", "-o", "u.h5"
    assert "has no key 'a'" in refusal(*solve)
    figures = cli_json(*solve, "--input", "new", "--input", 7.5, "--tolerance", 1e-9)
    u = torch.from_numpy(open_data("u.h5").get("sol").read())
    assert relative_residuals(reaction, u[None], uniform(30, 33), 7.5) <= 1e-9
    assert figures["shape"] == [30, 33]
    assert "already exists" in refusal(*solve)
    for name, message in [("mine.py:other", "no function"), ("mine", "file.py:function")]:
        assert message in refusal("solve-equation", name, *solve[2:])
