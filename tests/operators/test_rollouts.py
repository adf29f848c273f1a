import h5py
import numpy as np
import pytest
import torch
from conftest import cli_json, refusal, relative_error
from scipy.ndimage import gaussian_filter1d

import selfcompose
from selfcompose import ConvergenceError, InputError
from selfcompose.operators.rollout_scores import spectrum
from selfcompose.operators.statistics import MeanField
from selfcompose.operators.symmetry import has_even_mean

QUICK = {"options": {"width": 16}, "periodic": True, "precision": "float32", "depths": "1-2"}


def travelling(count, frames=12, seed=0):
    """Waves that move by one cell a step, on top of an offset."""
    noise = np.random.default_rng(seed).standard_normal((count, 16))
    start = 300 + gaussian_filter1d(noise, 1.5, mode="wrap")
    return np.stack([np.roll(start, step, axis=1) for step in range(frames)], axis=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rollouts") / "run"
    selfcompose.fit(
        None, {"u": travelling(100), "dt": 0.1}, folder, trajectory="u", epochs=8, **QUICK
    )
    return folder


@pytest.mark.slow
def test_evaluate_rolls_out_from_the_first_frames(run, tmp_path):
    u = travelling(40, seed=1)
    np.savez(tmp_path / "test.npz", u=u)
    report = cli_json("evaluate", run, tmp_path / "test.npz", "--steps", 10)
    predicted, truth = selfcompose.load(run).rollout(u[:, :1], steps=10).numpy(), u[:, 1:11]

    def errors(frames, axis):
        return np.mean(
            np.linalg.norm(frames - truth, axis=axis) / np.linalg.norm(truth, axis=axis), 0
        )

    np.testing.assert_allclose(report["by_step"], errors(predicted, 2), rtol=1e-2)
    np.testing.assert_allclose(report["baseline_by_step"], errors(u[:, :1], 2))
    assert report["relative_l2"] == pytest.approx(errors(predicted, (1, 2)), rel=1e-2)
    assert report["relative_l2"] < 0.1 * report["fields"]["u"]["baseline_l2"]
    assert report["correlated_steps"] == 10
    assert 0.75 < report["bound_coverage"] < 1
    np.testing.assert_allclose(*(power[:3] for power in report["spectrum"].values()), rtol=0.2)
    assert (run / "rollout.gif").read_bytes().startswith(b"GIF8")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["h5", "npy"])
def test_predict_goes_on_from_the_last_frames_and_keeps_the_mean(run, suffix, tmp_path):
    u, output = travelling(3, seed=2), tmp_path / f"later.{suffix}"
    np.save(tmp_path / "start.npy", u[:, :5])
    cli_json("predict", run, tmp_path / "start.npy", "-o", output, "--steps", 40)
    later = np.load(output) if suffix == "npy" else h5py.File(output)["u"][:]
    assert later.shape == (3, 40, 16)
    assert relative_error(later[:, :7] - 300, u[:, 5:] - 300) < 0.1
    assert abs(later.mean(axis=2) - u[:, :1].mean(axis=2)).max() < 1e-9
    if suffix == "h5":
        bounds = h5py.File(output)["error_bound"][:]
        assert bounds.shape == (3, 40)
        assert (bounds[:, -1] > 3 * bounds[:, 0]).all()


@pytest.mark.slow
def test_a_rollout_is_differentiable(run):
    model, start = (
        selfcompose.load(run).double(),
        torch.tensor(travelling(1, 1), requires_grad=True),
    )
    assert torch.autograd.gradcheck(lambda u: model.rollout(u, steps=3), start, fast_mode=True)


@pytest.mark.slow
def test_an_export_is_one_step(run, tmp_path):
    selfcompose.export(run, tmp_path / "step.pt2")
    start = torch.tensor(travelling(2, 1))
    found = torch.export.load(tmp_path / "step.pt2").module()(start)
    assert (
        relative_error(
            found - 300, selfcompose.load(run).rollout(start.numpy(), steps=1)[:, 0] - 300
        )
        < 1e-4
    )


@pytest.mark.slow
def test_a_rollout_that_blows_up_names_its_step_and_writes_nothing(run, tmp_path):
    model = selfcompose.load(run)
    model.network(model.depth).conserved.zero_()
    model.network(model.depth).units.solution.shift += 1.5
    with pytest.raises(ConvergenceError, match=r"blew up at step [2-9]:"):
        selfcompose.predict(model, travelling(2), tmp_path / "out.h5", steps=50)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_starts_that_do_not_fit_are_refused(run, trained_run, pairs_file, tmp_path):
    u = travelling(4)
    for data, cause in [
        ({"u": u, "dt": 0.2}, r"time step of 0\.2"),
        ({"u": u[:, 0]}, "axis of samples, one of time"),
        ({"u": u - 273}, "far outside"),
    ]:
        with pytest.raises(InputError, match=cause):
            selfcompose.predict(run, data, steps=2)
    with pytest.raises(InputError, match="passes the end"):
        selfcompose.evaluate(run, {"u": u}, steps=12)
    assert "trained on pairs" in refusal("evaluate", trained_run, pairs_file, "--steps", 2)


@pytest.mark.slow
def test_a_history_several_fields_and_a_parameter_with_time_last():
    rng, steps = np.random.default_rng(0), np.arange(10)
    rate = rng.uniform(0.3, 0.9, 60)
    cosine, sine = rng.standard_normal((2, 60, 6, 1))
    angle = rate[:, None, None] * steps
    # An oscillator's next position follows from two frames and its rate, but not from one.
    u = cosine * np.cos(angle) + sine * np.sin(angle)
    z = (cosine + 1j * sine) * np.exp(0.5j * steps)
    data = {"u": u, "z": z, "rate": rate}
    reading = {"trajectory": ["u", "z"], "inputs": "rate", "history": 2, "time_axis": "last"}
    model = selfcompose.fit(None, data, epochs=20, **reading, **QUICK | {"depths": 1}).model
    later = model.rollout(u[..., :4], z[..., :4], rate, steps=3)
    assert relative_error(later["u"], u[..., 4:7]) < 0.15
    assert relative_error(later["z"], z[..., 4:7]) < 0.15
    written = selfcompose.predict(model, {"u": u[..., :4], "z": z[..., :4], "rate": rate}, steps=3)
    assert relative_error(written["z"], later["z"]) < 1e-3


@pytest.mark.slow
def test_a_periodic_model_learns_a_fixed_forcing():
    forcing = np.sin(2 * np.pi * np.arange(16) / 16)
    frames = [travelling(60, 1)[:, 0] - 300]
    for _ in range(7):
        frames.append(0.8 * np.roll(frames[-1], 1, axis=1) + 0.3 * forcing)
    result = selfcompose.fit(None, {"u": np.stack(frames, 1)}, trajectory="u", epochs=12, **QUICK)
    assert result.rollout.relative_l2 < 0.08


@pytest.mark.slow
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    def interrupt(check):
        raise KeyboardInterrupt

    data, settings = {"u": travelling(20)}, QUICK | {"trajectory": "u", "epochs": 3}
    whole = selfcompose.fit(None, data, **settings).model
    with pytest.raises(KeyboardInterrupt):
        selfcompose.fit(None, data, tmp_path, callback=interrupt, **settings)
    resumed = selfcompose.fit(None, data, tmp_path, resume=True).model
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_the_spectrum_puts_a_waves_power_at_its_wavenumber():
    x, y = 2 * np.pi * np.indices((16, 8)) / 16
    power = spectrum(torch.tensor(5 + 2 * np.sin(3 * x + 4 * y))[None, None])
    np.testing.assert_allclose(power, [0, 0, 0, 0, 2, 0, 0, 0], atol=1e-12)


@pytest.mark.parametrize(("forcing", "is_even"), [(0, True), (0.5, False)])
def test_a_fixed_forcing_shows_in_the_mean_and_rules_out_shifts(forcing, is_even):
    mean = MeanField()
    mean.add(torch.tensor(travelling(100, 1) + forcing * np.sin(np.arange(16) * np.pi / 8)))
    assert has_even_mean(mean, 100) == is_even


@pytest.mark.slow
def test_a_weak_fixed_forcing_is_learned_from_the_place():
    """From rest there is no field yet from which it could be guessed."""
    forcing = 0.05 * np.sin(np.arange(16) * np.pi / 8)
    u = (travelling(60, 1) - 300) * 0.9 ** np.arange(12)[:, None]
    u += forcing * ((1 - 0.9 ** np.arange(12)) / 0.1)[:, None]
    model = selfcompose.fit(None, {"u": u}, trajectory="u", epochs=8, **QUICK).model
    assert relative_error(model(np.zeros((1, 1, 16)))[0], forcing) < 0.2
