"""Files of the Well, whose attributes say which axes each array has.

Ohana et al., "The Well: a Large-Scale Collection of Diverse Physics Simulations for Machine
Learning", NeurIPS 2024. The layout is in docs/data_format.md of PolymathicAI/the_well.
"""

from dataclasses import replace

import h5py

from selfcompose.io.arrays import Array
from selfcompose.io.axes import Axis
from selfcompose.io.netcdf import as_text

_COMPONENT_AXES = {"t0_fields": 0, "t1_fields": 1, "t2_fields": 2}
"""The groups of scalar, vector and tensor fields, and how many axes follow the grid in each."""


def is_from_the_well(file: h5py.File) -> bool:
    return (
        "n_trajectories" in file.attrs
        and "dimensions" in file
        and "spatial_dims" in file["dimensions"].attrs
    )


def with_declared_axes(file: h5py.File, array: Array) -> Array:
    """Give a field or scalar the axes (trajectory, [time], *grid, *components).

    The Well stores only the axes along which an array varies. The others, apart from time, are
    restored by repeating it.
    """
    group, attributes = array.key.partition("/")[0], file[array.key].attrs
    if group in ("dimensions", "boundary_conditions"):
        return replace(array, kind="coordinates")
    if group not in (*_COMPONENT_AXES, "scalars") or "sample_varying" not in attributes:
        return array
    in_time = bool(attributes.get("time_varying"))
    if not attributes["sample_varying"]:
        if array.shape == (1,) and not in_time:
            array = array.indexed([0])
        array = array.repeated(int(file.attrs["n_trajectories"]))
    axes = [Axis("trajectory", "sample"), *[Axis("time", "time")] * in_time]
    if group in _COMPONENT_AXES:
        names = [as_text(name) for name in file["dimensions"].attrs["spatial_dims"]]
        varying = attributes.get("dim_varying", [True] * len(names))
        is_omitted = len(array.shape) < len(axes) + len(names) + _COMPONENT_AXES[group]
        for name, varies in zip(names, varying, strict=True):
            if not varies:
                size = file["dimensions"][name].shape[-1]
                array = _constant_along(array, len(axes), size, is_omitted)
            axes.append(Axis(name, "space"))
    axes += [Axis(role="channel")] * (len(array.shape) - len(axes))
    return replace(array, declared_axes=tuple(axes[: len(array.shape)]))


def _constant_along(array: Array, axis: int, size: int, is_omitted: bool) -> Array:
    """Repeat an array along an axis that it lacks, or that has length one."""
    if not is_omitted:
        array = array.along(axis, 0)
    order = list(range(1, len(array.shape) + 1))
    order.insert(axis, 0)
    return array.repeated(size).transposed(order)
