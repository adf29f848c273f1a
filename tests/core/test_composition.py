import pytest
import torch
from torch import nn

import selfcompose
from selfcompose import InputError, SelfComposing


class Jacobi(nn.Module):
    """Iterates towards the solution of a u = f, and counts its preparations."""

    prepared = 0

    def prepare(self, coefficient):
        self.prepared += 1
        return 1 - coefficient

    def forward(self, state, context):
        u, f = state.chunk(2, dim=1)
        return torch.cat([f + context * u, f], dim=1)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def jacobi_solver():
    lift = Apply(lambda f: torch.cat([torch.zeros_like(f), f], dim=1))
    return SelfComposing(lift, Jacobi(), Apply(lambda state: state[:, :1]))


def test_any_module_is_composed_depth_times():
    model = SelfComposing(Apply(lambda x: x + 1), Apply(lambda h: 2 * h), Apply(lambda h: -h), 3)
    x = torch.zeros(1, 1, 4)
    assert model(x).unique().tolist() == [-8]
    assert model(x, depth=5).unique().tolist() == [-32]
    assert [u[0, 0, 0].item() for u in model.iterates(x)] == [-2, -4, -8]
    with pytest.raises(InputError, match="at least 1"):
        model(x, depth=0)


def test_one_preparation_serves_every_source_and_depth():
    model = jacobi_solver()
    medium = model.prepare(torch.full((1, 1, 5), 0.5))
    sources = torch.rand(3, 1, 5)
    for depth in (1, 4, 9):
        torch.testing.assert_close(medium(sources, depth=depth), 2 * (1 - 0.5**depth) * sources)
    assert model.backbone.prepared == 1


def stored_bytes_and_gradients(name, depth, recompute):
    torch.manual_seed(0)
    model = selfcompose.build(name, (16, 16), width=8)
    model.recompute = recompute
    stored = {}

    def note(tensor):
        stored[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = model(torch.randn(8, 1, 16, 16), depth=depth).square().sum()
    return sum(stored.values()), torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("name", ["mgno-self", "fno-self", "adaconv-mg"])
def test_recomputing_gives_the_same_gradients_from_far_less_memory(name):
    plain_bytes, plain = stored_bytes_and_gradients(name, 8, recompute=False)
    lean_bytes, lean = stored_bytes_and_gradients(name, 8, recompute=True)
    torch.testing.assert_close(lean, plain)
    assert lean_bytes < plain_bytes / 2.5
