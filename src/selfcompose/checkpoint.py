"""Checkpoints: safetensors, with versioned JSON in the header that rebuilds the model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import torch
from pydantic import Field
from safetensors import safe_open
from safetensors.torch import save as serialise
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, validating
from selfcompose.core.files import PathLike, atomic
from selfcompose.core.runtime import pick_device
from selfcompose.data.arrays import reading
from selfcompose.data.layout import Layout
from selfcompose.models.operator import Operator, codec_for
from selfcompose.models.registry import architecture

if TYPE_CHECKING:
    from selfcompose.models.waves import WaveModel

FORMAT_VERSION = 1
MODEL_FILE = "model.safetensors"
SHIPPED = Path(__file__).parent / "weights"
WAVE_MODELS = {2: "usct", 3: "usct-3d"}
_HEADER = "selfcompose"


class WaveHeader(Config):
    kind: Literal["waves"] = "waves"
    dims: int = Field(ge=2, le=3)
    width: int = Field(default=16, ge=2, le=1024)


class OperatorHeader(Config):
    kind: Literal["operator"] = "operator"
    model: str | None
    """None for a user's own network."""
    options: dict[str, Any]
    layout: Layout
    served: list[list[int]] = Field(min_length=1, max_length=256)
    depth: int


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    with atomic(path) as scratch:
        scratch.write_bytes(
            serialise(copies, {_HEADER: json.dumps({"format": FORMAT_VERSION, **header})})
        )


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with reading(str(path)), safe_open(path, "pt") as file:
        if _HEADER not in (file.metadata() or {}):
            raise InputError(f"{path}: is not a selfcompose checkpoint")
        header = json.loads(file.metadata()[_HEADER])
        if header.pop("format") > FORMAT_VERSION:
            raise InputError(f"{path}: was written by a newer selfcompose; upgrade to open it")
        return {name: file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118


def save(model: Operator | WaveModel, path: PathLike) -> None:
    header: Config
    if isinstance(model, Operator):
        kind = model.architecture
        header = OperatorHeader(
            model=kind.name if kind else None,
            options=kind.model_dump() if kind else {},
            layout=model.layout,
            served=[list(depths) for depths in model.served],
            depth=model.depth,
        )
    else:
        header = WaveHeader(dims=model.network.dims, width=model.network.width)
    write_tensors(Path(path), model.state_dict(), header.model_dump())


def load(
    model: PathLike, *, device: str = "cpu", network: SelfComposing | None = None
) -> Operator | WaveModel:
    """Open a run folder, a checkpoint or a shipped model.

    A checkpoint holds no code, so one of your own network needs a `network` of that shape.
    """
    candidates = (
        Path(model) / MODEL_FILE,
        Path(model),
        SHIPPED / f"{Path(model)}.safetensors".lower(),
    )
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        names = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.safetensors")))
        raise InputError(
            f"{model}: is not a run with a saved model, a checkpoint, or one of {names}"
        )
    tensors, fields = read_tensors(path)
    with validating(str(path)), torch.random.fork_rng(devices=[]):
        if fields.get("kind") == "waves":
            opened: Operator | WaveModel = _wave_model(WaveHeader(**fields))
        else:
            opened = _operator(OperatorHeader(**fields), network, path)
    with reading(str(path)):
        opened.load_state_dict(tensors)
    return opened.to(pick_device(device)).eval()


def load_operator(
    model: Operator | PathLike, device: str = "auto", network: SelfComposing | None = None
) -> Operator:
    opened = model if isinstance(model, nn.Module) else load(model, device=device, network=network)
    if not isinstance(opened, Operator):
        raise InputError("this is a wave model, which takes no pairs; use it with simulate")
    return opened


def load_wave_model(model: WaveModel | PathLike | None, dims: int, device: str) -> WaveModel:
    """By default the shipped one. `untrained` is the physical scheme that training starts from."""
    if model == "untrained":
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return _wave_model(WaveHeader(dims=dims)).to(pick_device(device))
    model = model or SHIPPED / f"{WAVE_MODELS[dims]}.safetensors"
    opened = model if isinstance(model, nn.Module) else load(model, device=device)
    if isinstance(opened, Operator) or opened.network.dims != dims:
        raise InputError(f"this is not a wave model for {dims} dimensions, as finetune makes")
    return opened


def _wave_model(header: WaveHeader) -> WaveModel:
    # Imported here because SciPy and numba are slow to load, and operators need neither.
    from selfcompose.backbones.waves.network import WaveNetwork
    from selfcompose.models.waves import WaveModel

    return WaveModel(WaveNetwork(header.dims, header.width))


def _operator(header: OperatorHeader, network: SelfComposing | None, path: Path) -> Operator:
    kind = architecture(header.model, header.options) if header.model else None
    if kind is not None:
        problem = codec_for(header.layout, kind, None).problem
        networks = [kind.network(problem) for _ in header.served]
    elif network is not None:
        networks = [deepcopy(network) for _ in header.served]
    else:
        raise InputError(
            f"{path}: holds a network of your own; open it with load(path, network=...)"
        )
    return Operator(header.layout, kind, networks, header.served, header.depth)
