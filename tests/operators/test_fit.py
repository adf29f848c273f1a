import numpy as np
import pytest
import torch
from conftest import TINY, relative_error, smooth_pairs
from torch import nn

import selfcompose
from selfcompose import ConvergenceError, InputError
from selfcompose.core.units import Affine
from selfcompose.io.reading import open_data
from selfcompose.operators.data.inference import infer_layout
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.data.split import split_by_medium
from selfcompose.operators.layers.compression import Compression

X, Y = smooth_pairs()


@pytest.mark.parametrize("every_depth", [True, False])
@pytest.mark.slow
def test_test_error_falls_with_depth_on_darcy_flow(every_depth, tmp_path):
    for name, count, seed in (("train", 200, 0), ("test", 20, 1)):
        selfcompose.generate(
            "darcy-rough", tmp_path / f"{name}.h5", count, resolution=16, seed=seed
        )
    model = selfcompose.fit(
        None, tmp_path / "train.h5", depths=range(1, 4), epochs=16, every_depth=every_depth, **TINY
    ).model
    errors = [
        selfcompose.evaluate(model, tmp_path / "test.h5", depth=d).relative_l2 for d in (1, 2, 3)
    ]
    assert errors[0] > errors[1] > errors[2]
    assert model.served == ([(1, 2, 3)] if every_depth else [(1,), (2,), (3,)])
    coefficient = open_data(tmp_path / "test.h5").get("coeff").read()
    for depth, iterate in enumerate(model.iterates(coefficient), start=1):
        assert torch.equal(iterate, model(coefficient, depth=depth))


def test_a_depth_that_training_passed_over_is_refused():
    model = selfcompose.fit(None, (X, Y), depths=3, epochs=1, **TINY).model
    with pytest.raises(InputError, match="depth 2 was not trained"):
        model(X, depth=2)
    assert torch.equal(model(X, depth=4), model(X, depth=3))


@pytest.mark.parametrize("loss", ["mse", "l2", "h1"])
@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
@pytest.mark.slow
def test_each_loss_and_optimizer_learns(loss, optimizer):
    result = selfcompose.fit(
        None, (X, Y), depths=1, epochs=30, loss=loss, optimizer=optimizer, **TINY
    )
    assert result.errors[1] < result.record.untrained_error / 3


def test_epochs_are_the_whole_budget():
    record = selfcompose.fit(None, (X, Y), depths="1-3", epochs=7, **TINY).record
    assert record.checks[-1].epoch == 7
    assert [stage.depth for stage in record.stages] == [1, 2, 3]


def test_training_stops_at_the_target_error():
    result = selfcompose.fit(None, (X, Y), target_error=0.2, **TINY)
    assert result.record.finished == "the target error was met"
    assert result.model.depths == [1]
    assert result.errors[1] <= 0.2


@pytest.mark.slow
def test_with_no_budget_stages_converge_and_deepening_stops_when_it_does_not_pay():
    x, y = smooth_pairs(seed=2)
    noisy, unseen = np.stack([Y, y]) + 0.1 * np.random.default_rng(1).standard_normal((2, *Y.shape))
    result = selfcompose.fit(None, (X, noisy), **TINY)
    assert result.record.finished == "depth stopped paying"
    floor = np.mean(list(map(relative_error, y, unseen, strict=True)))
    assert selfcompose.evaluate(result.model, (x, unseen)).relative_l2 < 1.1 * floor


@pytest.mark.parametrize("name", ["mgno-self", "adaconv-mg"])
@pytest.mark.slow
def test_the_error_does_not_depend_on_units(name):
    def error(x, y, optimizer):
        result = selfcompose.fit(name, (x, y), depths=1, epochs=10, optimizer=optimizer, **TINY)
        return result.errors[1]

    plain = error(X, Y, "adamw")
    assert error(1500 + 0.3 * X.astype(float), Y * 1e-8, "adamw") == pytest.approx(plain, rel=1e-3)
    # SOAP's first bases amplify the last bit, so its scales are ones that round nothing.
    assert error(X / 2**66, Y * 2.0**66, "soap") == pytest.approx(error(X, Y, "soap"), rel=1e-6)


@pytest.mark.slow
def test_constant_channels_do_no_harm():
    x, y = np.stack([X, np.full_like(X, 1500)], 1), np.stack([1e-8 * Y, 0 * Y], 1)
    result = selfcompose.fit(None, (x, y), depths=1, epochs=30, **TINY)
    assert result.errors[1] < 0.1


@pytest.mark.slow
def test_a_scalar_parameter_is_an_input():
    gain = np.random.default_rng(1).uniform(1, 3, len(X))
    result = selfcompose.fit(None, (X, gain, Y + gain[:, None, None]), depths=1, epochs=30, **TINY)
    shift = result.model(X[0], 2.5) - result.model(X[0], 1.5)
    assert shift.mean().item() == pytest.approx(1, abs=0.1)


def test_no_medium_is_both_trained_and_validated_on():
    arrays = list(open_data((np.tile(X[:8], (5, 1, 1)), X, Y)).arrays.values())
    samples = Samples.of(arrays, infer_layout(arrays[:2], arrays[2:], Reading()))
    split = split_by_medium(samples, 0.2, 64, seed=0)
    assert sorted(split.training + split.validation) == list(range(40))
    assert split.validation
    assert not {row % 8 for row in split.training} & {row % 8 for row in split.validation}


def own_network():
    block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.Dropout(0.01), nn.GELU())
    return selfcompose.SelfComposing(nn.Conv2d(1, 8, 1), block, nn.Conv2d(8, 1, 1))


@pytest.mark.slow
def test_your_own_network_is_trained_in_place_in_physical_units(tmp_path):
    torch.manual_seed(0)
    mine, y = own_network(), 1e-6 * Y
    result = selfcompose.fit(
        mine, (X, y), tmp_path / "run", depths=range(1, 3), epochs=40, batch_size=8
    )
    with torch.no_grad():
        assert relative_error(mine(torch.tensor(X)[:, None])[:, 0], y) < 0.2
    again = selfcompose.load(tmp_path / "run", network=own_network())
    assert torch.equal(again(X), result.model(X))
    with pytest.raises(InputError, match="network of your own"):
        selfcompose.load(tmp_path / "run")


def test_divergence_is_an_error_and_spares_what_was_saved(tmp_path):
    selfcompose.fit(None, (X, Y), tmp_path, depths=1, epochs=3, **TINY)
    saved = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(ConvergenceError, match="diverged"):
        selfcompose.fit(None, (X, Y), tmp_path, resume=True, depths=2, learning_rate=1e4)
    assert (tmp_path / "model.safetensors").read_bytes() == saved


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ({"x": X, "y": Y}, {}),
        ({"x": X, "y": Y}, {"model": "fno-self"}),
        ({"x": X, "y": Y, "wet": X > -0.4}, {"mask": "wet"}),
        ({"x": X[:, 0], "y": Y[:, 0], "xy": X[0, :, :2]}, {"points": "xy"}),
        ({"u": np.stack([X, Y], axis=1)}, {"trajectory": "u", "periodic": True}),
    ],
)
def test_a_checkpoint_from_a_gpu_predicts_the_same_on_a_cpu(data, settings, tmp_path):
    selfcompose.fit(data=data, output=tmp_path, depths="1-2", epochs=3, device="cuda", **settings)
    found = (selfcompose.predict(tmp_path, data, device=device) for device in ("cuda", "cpu"))
    assert relative_error(*map(np.nan_to_num, found)) < 1e-2


@pytest.mark.parametrize("scale", [1.2, 1e4])
def test_fine_tuning_beats_training_afresh_and_keeps_every_depth(scale, trained_run):
    x, y = smooth_pairs(24, seed=5)
    few = {"data": (x, scale * y), "epochs": 4, "batch_size": 8}
    tuned = selfcompose.fit(None, start=trained_run, **few)
    fresh = selfcompose.fit(None, depths="1-3", **TINY | few)
    assert tuned.model.depths == [1, 2, 3]
    assert all(tuned.errors[depth] < fresh.errors[depth] / 2 for depth in (1, 2, 3))


def test_fine_tuning_refuses_another_model_or_other_channels(trained_run):
    x, y = smooth_pairs()
    with pytest.raises(InputError, match="sets the model"):
        selfcompose.fit("fno", (x, y), start=trained_run)
    with pytest.raises(InputError, match="2 channels"):
        selfcompose.fit(None, (np.stack([x, x], 1), y), start=trained_run)


def test_tensorboard_and_a_callback_get_each_line_of_the_log(pairs_file, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    seen = []
    logging = {"tensorboard": True, "callback": seen.append}
    result = selfcompose.fit(None, pairs_file, tmp_path, epochs=4, depths="1-2", **TINY | logging)
    assert seen == result.record.checks
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("validation_error")
    assert [event.step for event in events] == [check.step for check in seen]
    assert [event.value for event in events] == pytest.approx([c.validation_error for c in seen])


@pytest.mark.slow
def test_an_input_over_orders_of_magnitude_is_learned_like_its_logarithm():
    plain, wide = (
        selfcompose.fit(None, (x, Y), depths=2, epochs=20, **TINY) for x in (X, np.exp(6 * X))
    )
    assert wide.errors[2] < 1.5 * plain.errors[2]


def test_only_such_inputs_are_put_on_a_logarithmic_scale():
    bumps = np.exp(-(np.indices((12, 12)) ** 2).sum(axis=0) / 3) + 0 * X
    fields = np.stack([np.exp(6 * X), X, 1500 + X, np.where(X > 0, 1e3, 1), bumps], axis=1)
    compression = Compression(2, 5)
    fields = torch.tensor(fields)
    compression.fit(fields.transpose(0, 1).flatten(1), fields, Affine())
    assert compression.chosen.flatten().tolist() == [True, False, False, False, False]
