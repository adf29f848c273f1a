"""Checkpoints: safetensors, with versioned JSON in the header that rebuilds the model."""

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from selfcompose.core.composition import SelfComposing
from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, validating
from selfcompose.core.files import PathLike, atomic
from selfcompose.core.runtime import pick_device
from selfcompose.data.arrays import reading
from selfcompose.data.layout import Layout
from selfcompose.models.operator import Operator, codec_for
from selfcompose.models.registry import architecture

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
_HEADER = "selfcompose"


class OperatorHeader(Config):
    model: str | None
    """None for a user's own network."""
    options: dict[str, Any]
    layout: Layout
    served: list[list[int]]
    depth: int


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    with atomic(path) as scratch:
        save_file(copies, scratch, {_HEADER: json.dumps({"format": FORMAT_VERSION, **header})})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with reading(str(path)), safe_open(path, "pt") as file:
        if _HEADER not in (file.metadata() or {}):
            raise InputError(f"{path}: is not a selfcompose checkpoint")
        header = json.loads(file.metadata()[_HEADER])
        if header.pop("format") > FORMAT_VERSION:
            raise InputError(f"{path}: was written by a newer selfcompose; upgrade to open it")
        return {name: file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118


def save(model: Operator, path: PathLike) -> None:
    kind = model.architecture
    header = OperatorHeader(
        model=kind.name if kind else None,
        options=kind.model_dump() if kind else {},
        layout=model.layout,
        served=[list(depths) for depths in model.served],
        depth=model.depth,
    )
    write_tensors(Path(path), model.state_dict(), header.model_dump())


def load(model: PathLike, *, device: str = "cpu", network: SelfComposing | None = None) -> Operator:
    """Open a run folder or a checkpoint.

    A checkpoint holds no code, so one of your own network needs a `network` of that shape.
    """
    path = Path(model) / MODEL_FILE if Path(model).is_dir() else Path(model)
    if not path.is_file():
        raise InputError(f"{model}: is neither a run with a saved model nor a checkpoint")
    tensors, fields = read_tensors(path)
    with validating(str(path)):
        header = OperatorHeader(**fields)
    kind = architecture(header.model, header.options) if header.model else None
    if kind is not None:
        with torch.random.fork_rng(devices=[]):
            network = kind.build(codec_for(header.layout, kind, None).problem)
    elif network is None:
        raise InputError(
            f"{path}: holds a network of your own; open it with load(path, network=...)"
        )
    networks = [deepcopy(network) for _ in header.served]
    with reading(str(path)):
        operator = Operator(header.layout, kind, networks, header.served, header.depth)
        operator.load_state_dict(tensors)
    return operator.to(pick_device(device)).eval()
