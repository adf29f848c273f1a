"""The positions of points in the forms that users store them, and the cells beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, Index, Values
from selfcompose.io.axes import Axis
from selfcompose.io.coordinates import node_count
from selfcompose.io.meshes import Cells, is_mesh_file, read_mesh
from selfcompose.io.reading import Collection

_MOST_AXES = 3
_CELL_KINDS = {(2, 3): "triangle", (3, 3): "triangle", (2, 4): "quad", (3, 4): "tetra"}
"""What a bare table of cells holds, by the axes that its nodes spread along and by its corners."""


@dataclass(frozen=True)
class Order:
    """What the user or a trained model says of the other axes."""

    samples_last: bool | None = None
    in_time: Sequence[str] = ()
    """The keys of trajectories."""
    time_last: bool = False
    may_be_lone: bool = True
    """Whether one axis beside the points counts the frames of a trajectory."""


def coordinate_keys(key: str) -> list[str]:
    """`x` and `y` for `x,y`. A comma within brackets belongs to a pick."""
    return [key] if "[" in key else [name.strip() for name in key.split(",")]


def stored_positions(
    data: Collection, named: Sequence[Array], order: Order
) -> tuple[list[Array], Order]:
    """Those of each file or group as (sample, point, axis), and the order if they show it."""
    shapes = [[part.shape for part in array.files or [array]] for array in named]
    if len(named) > _MOST_AXES or any(other != shapes[0] for other in shapes):
        raise InputError(
            f"{named[0]}: positions are one array, or up to three of the same shape, but "
            f"{' and '.join(f'{a.key!r} {a.shape}' for a in named)} are not"
        )
    first = (named[0].files or named)[0]
    by_axis = len(named) > 1 or min(first.shape[-2:], default=0) > _MOST_AXES
    if by_axis and first.long_axes == 2 and order.samples_last is None:
        order = replace(order, samples_last=_has_points_first(data, first))
    stored = []
    for parts in zip(*(array.files or [array] for array in named), strict=True):
        part = _stacked(parts, order) if by_axis else parts[0]
        if len(part.shape) == 2:
            part = (part if part.shape[1] <= _MOST_AXES else part.transposed([1, 0])).as_one_row()
        if len(part.shape) != 3 or part.shape[2] > _MOST_AXES or part.dtype.kind not in "iuf":
            raise InputError(
                f"{parts[0]} has shape {parts[0].shape}, but positions are real, and shaped "
                "(point, axis) or (sample, point, axis) with at most three axes"
            )
        stored.append(
            replace(
                part,
                declared_axes=(Axis(role="sample"), Axis(role="point"), Axis(role="channel")),
                files=(),
            )
        )
    return stored, order


def _has_points_first(data: Collection, coordinate: Array) -> bool:
    """For one coordinate of many samples. A table of cells tells which axis counts the points."""
    counts = {node_count((array.files or [array])[0]) for array in data.arrays.values()}
    fits = [size in counts for size in coordinate.shape]
    if sum(fits) != 1:
        choices = (keyword("sample_axis", choice) for choice in ("first", "last"))
        raise InputError(
            f"{coordinate} has shape {coordinate.shape}, so its samples may run along the first "
            f"axis or the last; pass {' or '.join(choices)}"
        )
    return fits[0]


def _stacked(columns: Sequence[Array], order: Order) -> Array:
    """One array of positions, from an array for each coordinate."""

    def by_sample(column: Array) -> Array:
        if len(column.shape) == 1:
            return column.as_one_row()
        is_reversed = column.shape[-1] == 1 if column.long_axes == 1 else order.samples_last
        return column.with_last_axis_first() if is_reversed else column

    columns = list(map(by_sample, columns))

    def fetch(index: Index) -> Values:
        return np.ma.stack([column.read_masked(*index[:-1]) for column in columns], -1)[
            ..., index[-1]
        ]

    first, dtype = columns[0], np.result_type(*(column.dtype for column in columns))
    shape = (*first.shape, len(columns))
    return Array(first.origin, first.key, shape, dtype, fetch, missing=first.missing)


def with_axes(positions: Array, axes: int) -> Array:
    """A plane mesh may come with a third coordinate of zeros, or without."""
    given = positions.shape[2]
    if given == axes:
        return positions

    def fetch(index: Index) -> Values:
        values = positions.read_masked(*index[:2])
        if values[..., axes:].any():
            raise InputError(f"{positions} has {given} coordinates, but the model takes {axes}")
        zeros = [0 * values[..., :1]] * (axes - given)
        return np.ma.concatenate([values[..., :axes], *zeros], axis=2)[..., index[2]]

    return replace(positions, shape=(*positions.shape[:2], axes), fetch=fetch)


def mesh_beside(
    part: Array, positions: Values, data: Collection, is_only: bool
) -> tuple[Values, Cells] | None:
    """The nodes and cells in the file or group of `part`, or anywhere if it `is_only` one."""
    if is_mesh_file(part.origin):
        return read_mesh(Path(part.origin))
    group = part.key.rpartition("/")[0]
    for array in data.arrays.values():
        for table in array.files or [array]:
            is_beside = (table.origin, table.key.rpartition("/")[0]) == (part.origin, group)
            if (is_beside or is_only) and node_count(table) == len(positions):
                cells = table.read() if len(table) > table.shape[1] else table.read().T
                axes = int(np.count_nonzero(np.ptp(positions, axis=0)))
                if kind := _CELL_KINDS.get((axes, cells.shape[1])):
                    return positions, [(kind, cells - cells.min())]
    return None
