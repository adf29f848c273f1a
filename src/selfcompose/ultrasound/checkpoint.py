"""Saving a `WaveModel`, and building it again from its checkpoint."""

from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.config import Config
from selfcompose.core.devices import pick_device
from selfcompose.core.errors import InputError, validating
from selfcompose.io.arrays import reading
from selfcompose.io.checkpoint import (
    FORMAT_VERSION,
    SHIPPED,
    find_checkpoint,
    read_tensors,
    write_tensors,
)
from selfcompose.io.files import PathLike
from selfcompose.ultrasound.model import WaveModel

_SHIPPED_MODELS = {2: "usct", 3: "usct-3d"}


class Header(Config):
    """All that is needed to build the model that a checkpoint's weights belong to."""

    format: int = FORMAT_VERSION
    kind: Literal["waves"] = "waves"
    dims: int = Field(ge=2, le=3)
    width: int = Field(default=16, ge=2, le=1024)


def save_wave_model(model: WaveModel, path: PathLike) -> None:
    header = Header(dims=model.dims, width=model.width)
    write_tensors(Path(path), model.state_dict(), header.model_dump())


def load_wave_model(model: WaveModel | PathLike | None, dims: int, device: str) -> WaveModel:
    """Open a run's folder or a checkpoint, or by default the shipped model for `dims` axes.

    The name `untrained` gives the purely physical sweeps, from which training starts.
    """
    if model == "untrained":
        return _untrained(Header(dims=dims)).to(pick_device(device))
    opened = model or SHIPPED / f"{_SHIPPED_MODELS[dims]}.safetensors"
    if not isinstance(opened, nn.Module):
        path = find_checkpoint(opened)
        tensors, header = read_tensors(path)
        if header.get("kind") == "waves":
            opened = wave_model_from(path, tensors, header, device)
    if not isinstance(opened, WaveModel) or opened.dims != dims:
        raise InputError(f"this is not a wave model for {dims} dimensions, as finetune makes")
    return opened


def wave_model_from(
    path: Path, tensors: dict[str, Tensor], fields: dict[str, Any], device: str
) -> WaveModel:
    """Build the model from the contents of the checkpoint at `path`."""
    with validating(str(path)):
        model = _untrained(Header(**fields))
    with reading(str(path)):
        model.load_state_dict(tensors)
    return model.to(pick_device(device)).eval()


def _untrained(header: Header) -> WaveModel:
    # The hidden layers start from the same random weights each time, and the caller's random
    # numbers are not used up.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return WaveModel(header.dims, header.width)
