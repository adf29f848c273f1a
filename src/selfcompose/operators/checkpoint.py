"""Saving an `Operator`, and building it again from its checkpoint."""

from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.config import Config
from selfcompose.core.devices import pick_device
from selfcompose.core.errors import InputError, validating
from selfcompose.core.network import Network
from selfcompose.io.arrays import reading
from selfcompose.io.checkpoint import FORMAT_VERSION, find_checkpoint, read_tensors, write_tensors
from selfcompose.io.files import PathLike
from selfcompose.operators.assembly import assembled, backbone_problem, codec_for
from selfcompose.operators.data.geometry import fixed_geometry
from selfcompose.operators.data.layout import Layout
from selfcompose.operators.operator import Operator
from selfcompose.operators.ranges import InputRange
from selfcompose.operators.registry import architecture, stored_options
from selfcompose.operators.settling import Calibration

_WAVE_MODEL = "this is a wave model, which takes no pairs; use it with simulate"
_FIXED_GEOMETRY = "geometry"


class Header(Config):
    """All that is needed to build the model that a checkpoint's weights belong to."""

    format: int = FORMAT_VERSION
    kind: Literal["operator"] = "operator"
    model: str | None
    """None for a user's own network."""
    options: dict[str, Any]
    layout: Layout
    served: list[list[int]] = Field(min_length=1, max_length=256)
    """The depths that each set of weights was trained for."""
    depth: int
    input_ranges: dict[str, InputRange] = Field(default_factory=dict)
    """By key. Format 1 has none."""
    calibration: Calibration | None = None


def save_operator(model: Operator, path: PathLike) -> None:
    kind = model.architecture
    header = Header(
        model=kind.name if kind else None,
        options=kind.model_dump() if kind else {},
        layout=model.layout,
        served=[list(depths) for depths in model.served],
        depth=model.depth,
        input_ranges=model.input_ranges,
        calibration=model.calibration,
    )
    tensors, geometry = model.state_dict(), model.layout.geometry
    if geometry and geometry.fixed:
        tensors[_FIXED_GEOMETRY] = torch.tensor(geometry.fixed.read())
    write_tensors(Path(path), tensors, header.model_dump())


def load_operator(
    model: Operator | PathLike, device: str = "auto", network: Network[Any, Any] | None = None
) -> Operator:
    """Open a run's folder, a checkpoint or a shipped model. One that is open stays as it is."""
    if isinstance(model, Operator):
        return model
    if isinstance(model, nn.Module):
        raise InputError(_WAVE_MODEL)
    path = find_checkpoint(model)
    return operator_from(path, *read_tensors(path), device, network)


def operator_from(
    path: Path,
    tensors: dict[str, Tensor],
    fields: dict[str, Any],
    device: str,
    network: Network[Any, Any] | None,
) -> Operator:
    """Build the model from the contents of the checkpoint at `path`."""
    if fields.get("kind") == "waves":
        raise InputError(_WAVE_MODEL)
    # Fresh weights are drawn before the saved ones replace them; that must not use up the
    # caller's random numbers.
    with validating(str(path)), torch.random.fork_rng(devices=[]):
        header = Header(**fields)
        layout, kind, tensors = header.layout, None, dict(tensors)
        if layout.geometry and _FIXED_GEOMETRY in tensors:
            fixed = fixed_geometry(layout.inputs[-1].key, tensors.pop(_FIXED_GEOMETRY).numpy())
            geometry = layout.geometry.model_copy(update={"fixed": fixed})
            layout = layout.model_copy(update={"geometry": geometry})
        if header.model is not None:
            options = stored_options(header.model, header.options, header.format)
            kind = architecture(header.model, options)
            problem = backbone_problem(codec_for(layout, kind, None))
            networks = [kind.network(problem) for _ in header.served]
        elif network is not None:
            networks = [deepcopy(network) for _ in header.served]
        else:
            raise InputError(
                f"{path}: holds a network of your own; open it with load(path, network=...)"
            )
    codec = codec_for(layout, kind, network)
    model = Operator(
        layout,
        kind,
        [assembled(network, codec, kind is None) for network in networks],
        header.served,
        header.depth,
        header.input_ranges,
        tensors.get("target_mean"),
        header.calibration,
    )
    with reading(str(path)):
        model.load_state_dict(tensors)
    return model.to(pick_device(device)).eval()
