"""The checkpoint container: a safetensors file with versioned JSON in its header.

It holds no pickle, so opening one never runs code. Each job decides what its JSON says.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save as serialise
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import reading
from selfcompose.io.files import PathLike, atomic

FORMAT_VERSION = 2
"""Of checkpoints, and of the saved state of runs and inversions. See docs/formats.md."""
MODEL_FILE = "model.safetensors"
"""The checkpoint in a run's folder."""
SHIPPED = Path(__file__).parents[1] / "weights"
_HEADER = "selfcompose"


def find_checkpoint(model: PathLike) -> Path:
    """The file that a run's folder, a path or a shipped model's name stands for."""
    shipped = SHIPPED / f"{Path(model).name}.safetensors".lower()
    candidates = [Path(model) / MODEL_FILE, Path(model)]
    if len(Path(model).parts) == 1:
        candidates.append(shipped)
    for path in candidates:
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in SHIPPED.glob("*.safetensors")))
    raise InputError(f"{model}: is not a run with a saved model, a checkpoint, or one of {names}")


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
    """The tensors, and the header. Its entry `format` is the version that wrote the file."""
    with reading(str(path)), safe_open(path, "pt") as file:
        if _HEADER not in (file.metadata() or {}):
            raise InputError(f"{path}: is not a selfcompose checkpoint")
        header = json.loads(file.metadata()[_HEADER])
        if header["format"] > FORMAT_VERSION:
            raise InputError(f"{path}: was written by a newer selfcompose; upgrade to open it")
        return {name: file.get_tensor(name).clone() for name in file.keys()}, header  # noqa: SIM118
