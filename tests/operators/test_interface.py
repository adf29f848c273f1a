"""What `fit` and its models take and give in Python."""

import inspect
from annotationlib import Format

import numpy as np
import pytest
import torch
from conftest import TINY, cli_json, refusal, relative_error, smooth_pairs
from torch import nn
from torch.utils.data import IterableDataset, TensorDataset

import selfcompose
from selfcompose import InputError
from selfcompose.operators.settings import FitSettings

X, Y = smooth_pairs()
BRIEF = TINY | {"depths": 1, "epochs": 2, "optimizer": "adamw"}


@pytest.fixture(scope="module")
def result():
    return selfcompose.fit("unet-self", (300 + X, Y), **BRIEF)


def test_every_setting_is_a_parameter_of_fit():
    parameters = inspect.signature(selfcompose.fit, annotation_format=Format.STRING).parameters
    assert set(FitSettings.model_fields) <= set(parameters)


def test_numpy_gives_what_numpy_accepts_and_tensors_give_gradients(result):
    model = result.model
    for found in (model(300 + X), next(model.iterates(300 + X)), model.prepare(300 + X)()):
        assert np.asarray(found).shape == Y.shape
    assert torch.is_grad_enabled()
    given = torch.tensor(300 + X, requires_grad=True)
    model(given).sum().backward()
    assert given.grad.any()
    np.testing.assert_equal(np.asarray(model((300 + X).astype(">f4"))), np.asarray(model(300 + X)))


def test_results_describe_themselves(result):
    assert "unet-self" in repr(result.model)
    assert "12x12" in repr(result.model)
    assert f"{result.errors[1]:.3g}" in repr(result)
    assert len(repr(result)) < 500


class Noisy(IterableDataset):
    """Each pass gives other pairs, as a random transform would."""

    def __iter__(self):
        for x, y in zip(X, Y, strict=True):
            sign = np.random.default_rng().choice([-1, 1])
            yield {"x": sign * x, "y": sign * (y - 0.1), "name": "text"}


def test_a_torch_dataset_trains_as_its_arrays_do(result):
    dataset = TensorDataset(torch.tensor(300 + X), torch.tensor(Y))
    again = selfcompose.fit("unet-self", dataset, **BRIEF).model
    assert torch.equal(again(300 + X), result.model(300 + X))
    assert selfcompose.evaluate(again, dataset) == selfcompose.evaluate(again, (300 + X, Y))


@pytest.mark.slow
def test_a_random_dataset_keeps_its_pairs():
    assert selfcompose.fit("unet-self", Noisy(), **TINY, depths=1, epochs=20).errors[1] < 0.2


def test_own_validation_data_choose_the_model_and_all_samples_train():
    held_out = smooth_pairs(5, seed=3)
    found = selfcompose.fit("unet-self", (X[:32], Y[:32]), validation=held_out, **BRIEF)
    assert found.record.now.step == 2 * 32 // 8
    expected = selfcompose.evaluate(found.model, held_out).relative_l2
    assert found.errors[1] == pytest.approx(expected)
    assert found.record.errors[1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_an_own_loss_sees_physical_units_and_decides_what_is_learned(tmp_path):
    def towards_the_negative(prediction, target):
        assert prediction.shape[1:] == target.shape[1:] == (12, 12)
        return (prediction + target).square().mean()

    settings = TINY | {"depths": 1, "epochs": 10}
    y = 50 * (Y - 0.1)
    found = selfcompose.fit("unet-self", (X, y), tmp_path, loss=towards_the_negative, **settings)
    assert relative_error(found.model(X), -y) < 0.3
    with pytest.raises(InputError, match="loss of your own"):
        selfcompose.fit("unet-self", (X, y), tmp_path, resume=True, depths=2)
    with pytest.raises(InputError, match="one number"):
        selfcompose.fit("unet-self", (X, y), loss=torch.sub, **settings)


@pytest.mark.parametrize("change", [lambda x: x - 273, lambda x: 1e3 * x, lambda x: 1e-3 * x])
def test_inputs_in_other_units_are_refused_unless_asked_for(change, result, tmp_path):
    given = change(300 + X)
    with pytest.raises(InputError, match="extrapolate=True"):
        result.model(given)
    selfcompose.save(result.model, model := tmp_path / "model.safetensors")
    np.save(tmp_path / "x.npy", given)
    command = ("predict", model, tmp_path / "x.npy", "-o", tmp_path / "y.npy")
    assert "--extrapolate" in refusal(*command)
    assert not (tmp_path / "y.npy").exists()
    cli_json(*command, "--extrapolate")


def test_new_samples_and_one_faint_sample_are_in_range_but_a_faint_set_is_not():
    model = selfcompose.fit("unet-self", (X, Y), **BRIEF).model
    new = 2 * smooth_pairs(500, seed=9)[0]
    new[0] *= 1e-6
    assert np.isfinite(selfcompose.predict(model, new)).all()
    with pytest.raises(InputError, match="never exceeds"):
        selfcompose.predict(model, 1e-4 * new)


def test_a_prediction_never_replaces_its_input(result, tmp_path):
    np.savez(path := tmp_path / "x.npz", input=300 + X)
    with pytest.raises(InputError, match="also an input"):
        selfcompose.predict(result.model, tmp_path, path, overwrite=True)
    np.testing.assert_equal(np.load(path)["input"], 300 + X)


def test_a_source_is_refused_where_the_coefficient_would_be_ignored():
    with pytest.raises(InputError, match="sources"):
        selfcompose.build("fno", (8, 8), sources=1)
    with pytest.raises(InputError, match="coefficient"):
        selfcompose.build("mgno-self", (8, 8))(*torch.ones(2, 1, 1, 8, 8))


def test_the_seed_decides_what_dropout_drops_and_leaves_the_callers_generator_alone():
    def weights(seed):
        torch.manual_seed(0)
        network = selfcompose.SelfComposing(nn.Conv2d(1, 4, 1), nn.Dropout(), nn.Conv2d(4, 1, 1))
        before = torch.get_rng_state()
        same = (X[:1], Y[:1])
        selfcompose.fit(network, same, validation=same, depths=1, epochs=3, seed=seed)
        assert torch.equal(torch.get_rng_state(), before)
        return network.lift.weight

    assert torch.equal(weights(1), weights(1))
    assert not torch.equal(weights(1), weights(2))


def test_an_array_that_varies_by_sample_is_named_if_it_is_not_used():
    data = {"x": X, "y": Y, "walls": X[:, 0], "fixed": np.ones(len(X))}
    assert selfcompose.fit("unet-self", data, **BRIEF).summary()["unused"] == ["walls"]
