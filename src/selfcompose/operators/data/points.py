"""Data on points: find the axis of each array that runs over them.

The arrays are then padded with missing values to the greatest number of points, and given an axis
of samples. From there on, the points are a grid of one axis with a mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, Values
from selfcompose.io.axes import Axis
from selfcompose.io.coordinates import node_count
from selfcompose.io.joining import join_ragged_groups, joined_files, line_up, spread
from selfcompose.io.keys import TIME_KEYS
from selfcompose.io.meshes import CENTRES, Cells, is_mesh_file
from selfcompose.io.picks import split_key
from selfcompose.io.reading import Collection
from selfcompose.operators.data.inference import point_axis
from selfcompose.operators.data.masks import as_mask, hidden
from selfcompose.operators.data.positions import (
    Order,
    coordinate_keys,
    mesh_beside,
    stored_positions,
    with_axes,
)

_MOST_CHANNELS, _MOST_PARAMETERS = 9, 64
"""Of a tensor in three dimensions; and of a design, which was set by hand."""


@dataclass(frozen=True)
class PointData:
    data: Collection
    """With the arrays on points arranged, and the positions under their own key."""
    positions: Array
    """Shaped (sample, point, axis). A lone row serves all samples, or all of its file."""
    stored: Sequence[Array]
    """The positions of each file or group, not padded."""
    samples_last: bool

    @classmethod
    def of(
        cls, data: Collection, keys: Sequence[str], mask: str | None, order: Order, axes: int | None
    ) -> PointData:
        """Keys may be joined by commas. `axes` is how many coordinates a trained model takes."""
        data = replace(data, arrays=join_ragged_groups(list(data.arrays.values()), data.origin))
        names = (
            name for key in keys for name in ([key] if data.find(key) else coordinate_keys(key))
        )
        named = list(map(data.get, names))
        stored, order = stored_positions(data, named, order)
        stored = [with_axes(part, axes or part.shape[2]) for part in stored]
        arrays = {k: a for k, a in data.arrays.items() if a not in named}
        in_time = [data.find(split_key(key)[0]) for key in order.in_time]
        if _is_a_frame_to_a_file(in_time, stored, order):
            arrays, stored = _as_one_trajectory(arrays, in_time, stored)
            in_time = [arrays[array.key] for array in in_time if array]
        arrays = {k: _arranged(a, stored, order, a in in_time) for k, a in arrays.items()}
        most, key = max(part.shape[1] for part in stored), ",".join(a.key for a in named)
        positions = joined_files([part.padded(1, most) for part in stored], data.origin, key)
        found = cls(replace(data, arrays=arrays), positions, stored, bool(order.samples_last))
        if mask is not None:
            flags = found.data.get(mask)
            found.require_fit(flags)
            del arrays[flags.key]
            flags, positions = found.lined_up([flags, positions])
            flags = as_mask(flags, after=len(flags.shape) - 2)
            positions = hidden(positions, 1, flags, allows_holes=True)
        arrays[key] = replace(positions, key=key, kind="coordinates")
        return replace(found, positions=arrays[key])

    @property
    def is_on_cells(self) -> bool:
        """Whether the points are the centres of a mesh file's cells."""
        return is_mesh_file(self.stored[0].origin) and self.stored[0].key.endswith(CENTRES)

    def require_fit(self, array: Array, may_be_parameters: bool = False) -> None:
        """Refuse an array that does not have a value for each point."""
        parts = array.files or [array]
        is_short = all(prod(part.shape[1:]) <= _MOST_PARAMETERS for part in parts)
        is_short &= len(array.shape) <= 2
        is_short &= all(axis.role != "mesh" for axis in array.axes)
        if point_axis(array) is not None or (may_be_parameters and is_short):
            return
        for part, positions in zip(parts, _partners(parts, self.stored), strict=False):
            if (count := positions.shape[1]) not in part.shape:
                raise InputError(
                    f"{part} has shape {part.shape}, but '{positions.key}' has {count} points; "
                    f"the counts must match. The data hold {self.data.listing()}"
                )
            if part.shape[0] == count:
                raise InputError(
                    f"{part} has shape {part.shape}, with its points first; if samples or time "
                    f"come last, pass {keyword('sample_axis', 'last')} or "
                    f"{keyword('time_axis', 'last')}"
                )
        raise InputError(
            f"{array} lies in {len(parts)} files or groups, but the points in {len(self.stored)}"
        )

    def lined_up(self, arrays: Sequence[Array]) -> list[Array]:
        """With a row for each sample. An array on the points may serve several."""
        placed = [array for array in arrays if point_axis(array) is not None]
        like = max(placed, key=len)
        if len(like) == 1:
            # Parameters alone then tell the number of samples.
            counts = [len(a) for a in arrays if a not in placed and a.shape]
            like = like.along(0, 0).repeated(max([1, *counts]))
        arrays = [spread(array, like) if array in placed else array for array in arrays]
        return line_up(arrays, like, by_file=False)

    def cells(self, positions: Values, first: int = 0) -> tuple[Values, Cells] | None:
        """The nodes and the cells of the mesh that has these positions, if the data give them.

        A masked point's position is NaN. The search starts with the file numbered `first`.
        """
        is_there = ~np.isnan(positions[:, 0])
        places, given = np.flatnonzero(is_there), positions[is_there]
        for part in (*self.stored[first:], *self.stored[:first]):
            for span in part.spans() if places[-1] < part.shape[1] else ():
                rows = part.read_masked(span).data
                if (is_same := (rows[:, places] == given).all(axis=(1, 2))).any():
                    return mesh_beside(
                        part, rows[is_same.argmax()], self.data, len(self.stored) == 1
                    )
        return None


def _partners(parts: Sequence[Array], stored: Sequence[Array]) -> Sequence[Array]:
    """The positions that go with each file of an array. There are none if they cannot be paired."""
    if len(stored) == 1:
        return [stored[0]] * len(parts)
    return stored if len(stored) == len(parts) else ()


def _arranged(array: Array, stored: Sequence[Array], order: Order, in_time: bool) -> Array:
    """Padded and with its axes declared, if it lies on the points. Any other stays as it is."""
    parts, most = array.files or [array], max(part.shape[1] for part in stored)
    partners = _partners(parts, stored)
    if partners and node_count(parts[0]) == partners[0].shape[1]:
        return replace(array, kind="secondary")
    found = [_declared(*pair, order, in_time) for pair in zip(parts, partners, strict=False)]
    padded = [part.padded(point_axis(part) or 0, most) for part in found if part]
    if len(padded) != len(parts):
        return array
    return replace(joined_files(padded, array.origin, array.key, ragged=True), kind=array.kind)


def _declared(part: Array, positions: Array, order: Order, in_time: bool) -> Array | None:
    """One file's array with samples first, and every axis named. None if it has no such points."""
    rows, count = positions.shape[:2]
    in_time |= any(axis.role == "time" for axis in part.axes)
    fits = [axis for axis, size in enumerate(part.shape) if size == count]
    if not fits or (fits == [0] and rows == count):
        return None
    is_last = order.time_last if in_time else order.samples_last and len(part.shape) > 1
    # With as many samples as points, the first axis counts the samples.
    axis = fits[0] if is_last else next((axis for axis in fits if axis), 0)
    if is_last and not in_time and axis == 0:
        part, axis = part.with_last_axis_first(), 1
    elif axis == 0 and not is_last:
        if prod(part.shape[1:]) > _MOST_CHANNELS:
            return None
        part, axis = part.as_one_row(), 1
    axes = [Axis(role="channel")] * len(part.shape)
    axes[0], axes[axis] = Axis(role="sample"), Axis(role="point")
    if in_time and order.time_last:
        axes[-1] = Axis(role="time")
    elif in_time:
        axes[axis - 1] = (
            Axis(role="time") if axis > 1 or order.may_be_lone or len(part) == 1 else Axis()
        )
    return replace(part, declared_axes=tuple(axes))


def _is_a_frame_to_a_file(
    in_time: Sequence[Array | None], stored: Sequence[Array], order: Order
) -> bool:
    """Like the numbered files that a solver writes for ParaView."""
    first = in_time[0] if in_time else None
    if first is None or not first.files or order.time_last:
        return False
    pairs = zip(first.files, _partners(first.files, stored), strict=False)
    return any(
        part.shape[:1] == positions.shape[1:2] and part.axes[0].role != "time"
        for part, positions in pairs
    )


def _as_one_trajectory(
    arrays: dict[str, Array], in_time: Sequence[Array | None], stored: Sequence[Array]
) -> tuple[dict[str, Array], list[Array]]:
    """The files are its frames. What is not named as changing is taken from the first."""
    nodes = stored[0].read()
    if moved := next((part for part in stored if not np.array_equal(part.read(), nodes)), None):
        raise InputError(
            f"{moved} differs from that of {stored[0].origin}, but the frames of a trajectory must "
            "lie on the same points"
        )

    def joined(array: Array) -> Array:
        if array in in_time:
            return array.by_file()
        if array.key.lower() in TIME_KEYS or not array.files:
            return replace(array, files=())
        return replace(array.files[0], key=array.key)

    return {key: joined(array) for key, array in arrays.items()}, list(stored[:1])
