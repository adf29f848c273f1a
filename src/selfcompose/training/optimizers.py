"""Optimisers, and their state as tensors and JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from selfcompose.training.settings import Settings

_LARGEST_FACTOR = 256
"""The greatest side of a preconditioner of SOAP (Vyas et al., 2024).

Axes of a weight are merged up to this size, so a 3x3 bank of 24 filters counts as one 24 x 216
matrix. That gives fewer and better factors than four separate axes would.
"""


def make_optimizer(parameters: Iterable[nn.Parameter], settings: Settings) -> Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimizer != "soap":
        kind = Adam if settings.optimizer == "adam" else AdamW
        return kind(parameters, rate, weight_decay=decay, fused=True)
    # Imported here because it takes over a second.
    from pytorch_optimizer import SOAP

    optimizer: Optimizer = SOAP(
        parameters,
        rate,
        weight_decay=decay,
        merge_dims=True,
        max_precondition_dim=_LARGEST_FACTOR,
    )
    return optimizer


def to_json(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Nested state as JSON, its tensors moved into `tensors`."""
    if isinstance(value, Tensor):
        name = f"optimizer.{len(tensors)}"
        tensors[name] = value
        # Strides decide the order of sums, and so whether a resumed run is exactly the same.
        return {"tensor": name, "strides": value.stride()}
    if isinstance(value, dict):
        return {"items": [[key, to_json(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [to_json(item, tensors) for item in value]
    return value


def from_json(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    """The inverse of `to_json`."""
    if isinstance(value, list):
        return [from_json(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "items" in value:
        return {key: from_json(item, tensors) for key, item in value["items"]}
    saved = tensors[value["tensor"]]
    return torch.empty_strided(saved.shape, value["strides"], dtype=saved.dtype).copy_(saved)
