"""Results that were computed outside torch, as tensors through which gradients flow."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from selfcompose.io.arrays import Values

type Backward = Callable[[Mapping[str, Values]], Sequence[Values]]
"""From the gradients in those results that a loss used, to one for each input."""


def with_gradients(
    results: Mapping[str, Values], inputs: Sequence[Any], backward: Backward, device: torch.device
) -> dict[str, Tensor]:
    """The results as tensors on `device`, differentiable in those `inputs` that are tensors."""
    tensors = _Results.apply(results, backward, device, *inputs)
    return dict(zip(results, tensors, strict=True))


class _Results(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, results: Mapping[str, Values], backward: Backward, device: Any, *inputs: Any
    ) -> tuple[Tensor, ...]:
        ctx.keys, ctx.pull_back = list(results), backward
        ctx.likes = [(x.shape, x.device) if isinstance(x, Tensor) else None for x in inputs]
        ctx.set_materialize_grads(False)
        return tuple(torch.from_numpy(values).to(device) for values in results.values())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.keys, gradients, strict=True)
        used = {key: gradient.numpy(force=True) for key, gradient in pairs if gradient is not None}
        found = ctx.pull_back(used) if used else [None] * len(ctx.likes)
        by_input = (
            torch.from_numpy(values).reshape(like[0]).to(like[1]) if like and used else None
            for values, like in zip(found, ctx.likes, strict=True)
        )
        return None, None, None, *by_input
