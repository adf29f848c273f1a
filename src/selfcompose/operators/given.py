"""From the arrays that a caller passes to a model, to all the inputs that it needs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.tensors import Field, to_tensor
from selfcompose.operators.codec import Codec, Packed
from selfcompose.operators.data.layout import Layout
from selfcompose.operators.data.masks import mask_from_gaps, presence


def as_tensors(arrays: Sequence[Field], layout: Layout, device: torch.device) -> list[Tensor]:
    """For a model with a geometry, masked values become NaN."""

    def unmasked(array: Field) -> Field:
        if layout.geometry and isinstance(array, np.ma.MaskedArray):
            return np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
        return array

    return [to_tensor(unmasked(array), device) for array in arrays]


def with_geometry(tensors: list[Tensor], layout: Layout, device: torch.device) -> list[Tensor]:
    """If the geometry was left out, it follows from the inputs' gaps, or is the remembered one."""
    geometry = layout.geometry
    if geometry is None or len(tensors) != len(layout.data_inputs):
        return tensors
    if not geometry.keys and geometry.hides_inputs:
        presences = [
            presence(layout, field, (~values.isnan()).numpy(force=True))
            for field, values in zip(layout.inputs, tensors, strict=False)
            if field.on_grid and layout.lead_axes(field) == 1
        ]
        return [*tensors, to_tensor(mask_from_gaps(layout, presences), device)]
    return [*tensors, to_tensor(geometry.fixed.read(), device)] if geometry.fixed else tensors


def with_history(tensors: list[Tensor], layout: Layout) -> list[Tensor]:
    """Each trajectory is cut to the frames that a step starts from, with time before the grid."""
    stepping, arrays = layout.stepping, list(tensors)
    assert stepping is not None
    for number, (field, array) in enumerate(zip(layout.targets, tensors, strict=False)):
        axis = array.ndim - len(field.shape(layout.grid)) - 1
        frames = array.movedim(-1, axis) if stepping.time_last and axis in (0, 1) else array
        if axis not in (0, 1) or frames.shape[axis] < stepping.history:
            raise InputError(
                f"'{field.key}' has shape {tuple(array.shape)}, but needs an axis of time "
                f"with at least {stepping.history} frames of shape "
                f"{field.shape(layout.grid)}"
            )
        arrays[number] = frames.narrow(axis, -stepping.history, stepping.history)
    return arrays


def asked_positions(codec: Codec, at: Field, coefficient: Packed, extrapolate: bool) -> Tensor:
    """By (sample, point, axis). They must lie in each sample's own domain."""
    region, values = codec.layout.region, coefficient.values
    assert region is not None
    asked, axes = to_tensor(at, values.device), len(region.low)
    rows = asked[None] if asked.ndim == 2 else asked
    if rows.ndim != 3 or rows.shape[2] != axes or len(rows) not in (1, len(values)):
        raise InputError(
            f"the positions to predict at have shape {tuple(asked.shape)}, but must be "
            f"(point, {axes}) or ({len(values)}, point, {axes})"
        )
    rows = rows.expand(len(values), -1, -1)
    region.require_inside("at", rows.numpy(force=True), is_whole=False)
    if not extrapolate:
        for pair in zip(rows, values[:, -axes:].mT, strict=True):
            wanted, known = (points.numpy(force=True) for points in pair)
            region.require_covered("the positions to predict at", wanted, known, "a sample's mesh")
    return rows
