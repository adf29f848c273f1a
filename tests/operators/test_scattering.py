import numpy as np
import pytest
import torch
from conftest import relative_error
from torch.nn import functional

import selfcompose
from selfcompose import InputError
from selfcompose.io.reading import open_data
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.layers.adaconv import AdaConv
from selfcompose.operators.layers.convolution import interleaved, separated
from selfcompose.operators.registry import architecture


def generated(path, samples, resolution, **options):
    selfcompose.generate("usct", path, samples, resolution=resolution, sources=2, **options)
    return {key: array.read() for key, array in open_data(path).arrays.items() if array.shape}


@pytest.fixture(scope="module")
def waves(tmp_path_factory):
    return generated(tmp_path_factory.mktemp("waves") / "waves.h5", 24, 24)


def quick(data, model="adaconv-mg", **settings):
    return selfcompose.fit(model, data, **{"epochs": 1, "depths": (1, 2)} | settings).model


def test_a_complex_gate_multiplies_a_complex_convolution():
    torch.manual_seed(0)
    layer = AdaConv(2, 1, 6, is_complex=True, shifts_phase=True)
    medium, fields = torch.randn(2, 1, 5, 7), torch.randn(4, 3, 5, 7, dtype=torch.complex64)
    gate = layer.gating(medium)
    gate = torch.complex(gate[:, 0::2], gate[:, 1::2]).repeat_interleave(2, dim=0)
    kernel = torch.complex(*layer.filter.weight.chunk(2))
    expected = gate * functional.conv2d(fields, kernel, padding=1)
    found = layer.prepare(medium)(interleaved(torch.cat([fields.real, fields.imag], dim=1)))
    torch.testing.assert_close(torch.complex(*separated(found).chunk(2, dim=1)), expected)


@pytest.mark.parametrize("grid", [(33,), (17, 22), (9, 18, 11)])
def test_the_scattering_form_is_linear_and_leaves_the_background_alone(grid):
    torch.manual_seed(0)
    kind = architecture("adaconv-mg", {"form": "scattering"})
    network = kind.network(Problem(grid, 1, 2, 2, is_complex=True))
    speed, (real, imaginary) = 1 + torch.rand(1, 1, *grid) / 4, torch.randn(2, 3, 1, *grid)
    source = torch.cat([real, imaginary], dim=1)
    with torch.no_grad():
        assert torch.equal(network(torch.ones_like(speed), source, depth=2), source)
        field = network(speed, source, depth=2)
        turned = network(speed, 2 * torch.cat([-imaginary, real], dim=1), depth=2)
    assert relative_error(field, source) > 1e-3
    assert relative_error(turned, 2 * torch.cat([-field[:, 1:], field[:, :1]], dim=1)) < 1e-5


@pytest.mark.slow
def test_waves_get_the_scattering_form_which_learns_far_faster_than_the_literal_one(waves):
    errors = {}
    for options in ({}, {"add_source": True, "width": 8}):
        result = selfcompose.fit(
            "adaconv-mg", waves, epochs=6, depths=1, batch_size=2, options=options
        )
        errors[result.model.architecture.form] = result.errors[1]
    assert errors["scattering"] < 0.3 * errors["literal"]


@pytest.mark.slow
def test_other_data_get_the_literal_form(waves):
    rng = np.random.default_rng(0)
    no_background = waves | {"speed": waves["speed"] + rng.uniform(0, 50, waves["speed"].shape)}
    source_terms = waves | {"source": rng.standard_normal(waves["source"].shape) + 0j}
    for data in (no_background, source_terms):
        assert quick(data, options={"width": 4}).architecture.form == "literal"
    with pytest.raises(InputError, match="a real speed"):
        quick((waves["speed"], waves["speed"]), options={"form": "scattering"})


@pytest.mark.slow
def test_the_units_of_speed_and_field_do_not_matter(waves):
    speed, source, field = waves["speed"], waves["source"], waves["field"]
    scaled = {"speed": speed.astype(float) / 1000, "source": source * 2**20, "field": field * 2**20}
    expected = quick(waves, optimizer="adamw")(speed, source)
    found = quick(scaled, optimizer="adamw")(scaled["speed"], scaled["source"]) / 2**20
    assert relative_error(found.numpy() - source, expected.numpy() - source) < 1e-2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fno", "bfno", "unet-self"])
def test_any_model_takes_the_scattering_form_and_is_saved_in_it(name, waves, tmp_path):
    options = {"form": "scattering", "width": 8}
    model = quick(waves, name, options=options, depths=None if name == "fno" else 2)
    selfcompose.save(model, tmp_path / "model.safetensors")
    inputs = waves["speed"][:2], waves["source"][:2]
    found = selfcompose.load(tmp_path / "model.safetensors")(*inputs)
    assert relative_error(found, model(*inputs)) < 1e-3
    assert relative_error(found, waves["field"][:2]) < 0.5


@pytest.mark.slow
def test_a_model_grows_to_a_larger_domain_without_losing_what_it_knew(waves, tmp_path):
    small = quick(waves, output=tmp_path / "small", epochs=3)
    large = generated(tmp_path / "large.h5", 4, 40)
    grown = quick(large, None, start=tmp_path / "small", depths=None, learning_rate=1e-12)
    assert grown.architecture.levels == small.architecture.levels + 1
    speed, source = (torch.tensor(large[key][:1]) for key in ("speed", "source"))
    packed = speed[:, None], torch.view_as_real(source[0]).movedim(-1, 1)
    grown.network(2).contrast.load_state_dict(small.network(2).contrast.state_dict())
    with torch.no_grad():
        before, after = (model.cpu().network(2)(*packed, depth=2) for model in (small, grown))
    assert relative_error(after - packed[1], before - packed[1]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["pt2", "onnx"])
def test_the_scattering_form_is_exported(suffix, waves, tmp_path):
    model = quick(waves, depths=1, options={"levels": 2})
    assert selfcompose.export(model, tmp_path / f"model.{suffix}")["difference"] < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(("side", "limit"), [(128, 0.02), (256, 0.08)])
def test_shipped_models_match_the_reference_solver_on_a_new_phantom(side, limit, tmp_path):
    data = generated(tmp_path / "new.h5", 1, side, seed=5)
    assert selfcompose.evaluate(f"adaconv-{side}", data).relative_l2 < limit
