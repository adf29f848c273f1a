"""Which axis of an array is time, and whether the array is one trajectory or a set of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array
from selfcompose.io.axes import MAX_COMPONENTS, is_evenly_spaced
from selfcompose.io.keys import TIME_KEYS, TIME_STEP_KEYS
from selfcompose.io.reading import Collection
from selfcompose.operators.data.layout import Reading

_ALIKE = 0.5
"""Rows look like frames if neighbours differ by less than this share of what distant rows do."""
_COMPARED_ROWS = 24
"""The rows that are compared, and the entries of the second axis that are read from each.

It was set by hand. With two rows, chance made an ordinary set look like one trajectory.
"""


@dataclass(frozen=True)
class TimeAxis:
    """Where time runs in one stored array."""

    position: int
    is_lone: bool
    """Whether the array is one trajectory, with no axis of samples."""

    def trajectories(self, array: Array) -> list[Array]:
        """Each is shaped (time, *frame)."""
        axes = list(range(len(array.shape)))
        axes.insert(0 if self.is_lone else 1, axes.pop(self.position))
        moved = array.transposed(axes)
        return [moved] if self.is_lone else rows_of(moved)

    @property
    def is_last(self) -> bool:
        return self.position > (0 if self.is_lone else 1)


def rows_of(array: Array) -> list[Array]:
    return [array.along(0, row) for row in range(len(array))]


def declared_position(data: Collection, array: Array) -> int | None:
    """By the array's dimensions, by a vector of times, or by a time step beside it."""
    roles = [axis.role for axis in array.axes]
    if {"time", "space", "point"} & set(roles):
        return roles.index("time") if "time" in roles else None
    if len(array.shape) > 2 and _first_of(data, TIME_STEP_KEYS[:1]):
        return 1
    if (times := _times(data, array)) is None:
        return None
    fits = [axis for axis, size in enumerate(array.shape) if size == len(times)]
    if len(fits) == 1 and fits[0] in (0, 1, len(array.shape) - 1):
        return fits[0]
    # PDEBench's 1D files have one more time than they have frames.
    return 1 if not fits and len(array.shape) > 2 and array.shape[1] == len(times) - 1 else None


def find_time_axis(data: Collection, array: Array, reading: Reading) -> TimeAxis:
    """As the user says, or as the file declares, or else second. Doubt is refused."""
    shape, last = array.shape, len(array.shape) - 1
    position = last if reading.time_axis == "last" else declared_position(data, array)
    if reading.time_axis == "second" and position not in (0, 1):
        position = None
    looks_last = len(shape) > 3 and shape[1] == shape[2] != shape[-1] > MAX_COMPONENTS
    if position is None and reading.time_axis is None and (len(shape) == 2 or looks_last):
        raise InputError(
            f"{array} has shape {shape}, so time may come before the grid or after it; pass "
            f"{keyword('time_axis', 'second')} or {keyword('time_axis', 'last')}"
        )
    if len(shape) < 2:
        raise InputError(f"{array} has shape {shape}; a trajectory needs axes of time and space")
    if position is not None and position < last:
        return TimeAxis(position, is_lone=position == 0)
    is_lone = _is_lone(array, position == last, reading)
    return TimeAxis(position or int(not is_lone), is_lone)


def _is_lone(array: Array, time_is_last: bool, reading: Reading) -> bool:
    """Whether there is no axis of samples, where the position of time does not show it."""
    shape = array.shape[:-1] if time_is_last else array.shape
    if role := array.axes[0].role:
        return role != "sample"
    if reading.sample_axis is not None:
        return reading.sample_axis == "files"
    is_channel = shape[-1] <= MAX_COMPONENTS or reading.channel_axis == "last"
    frame_axes = len(shape) - (not time_is_last) - is_channel
    if frame_axes <= (reading.dims or 1):
        return True
    if reading.dims is None and _rows_are_alike(array):
        raise InputError(
            f"{array} has shape {array.shape}, and changes smoothly along its first axis, so it "
            f"may be one trajectory or a set of them; pass {keyword('dims')} with the number of "
            "axes of space"
        )
    return False


def _rows_are_alike(array: Array) -> bool:
    count = len(array)
    if count < 4:
        return False
    rows = np.unique(np.linspace(0, count // 2 - 1, _COMPARED_ROWS).astype(int)).tolist()
    near, far = (
        sum(np.linalg.norm(_row(array, row) - _row(array, row + gap)) for row in rows)
        for gap in (1, count // 2)
    )
    return bool(near < _ALIKE * far)


def _row(array: Array, row: int) -> np.ndarray:
    return array.read_masked(slice(row, row + 1), slice(_COMPARED_ROWS)).filled(0).astype(complex)


def time_step(data: Collection, array: Array, axis: TimeAxis) -> float | None:
    """The time between frames, if the file says. Uneven steps are refused."""
    times, frames = _times(data, array, axis), array.shape[axis.position]
    if times is not None and len(times) - frames not in (0, 1):
        times = None
    if array.axes[axis.position].is_uneven or (times is not None and not is_evenly_spaced(times)):
        raise InputError(
            f"{array} has uneven time steps, but a model learns one step of a fixed length; "
            "interpolate the frames onto even times"
        )
    if times is not None and len(times) > 1:
        return float(np.ptp(times) / (len(times) - 1))
    step = _first_of(data, TIME_STEP_KEYS)
    return float(step.read().flat[0]) if step and step.long_axes <= bool(step.files) else None


def _times(data: Collection, array: Array, axis: TimeAxis | None = None) -> np.ndarray | None:
    """The vector of times in this array's own file or group. Of several rows, the first."""
    name = array.axes[axis.position].name if axis else ""
    group = array.key.rpartition("/")[0]
    names = [f"{group}/{key}" for key in TIME_KEYS if group] + [name] * bool(name) + [*TIME_KEYS]
    found = _first_of(data, names)
    if found is None or found.dtype.kind not in "iuf":
        return None
    own = next((file for file in found.files if file.origin == array.origin), found)
    own = replace(own, files=())
    is_by_sample = len(own.shape) == 2 and len(own) == len(array) and len(array.shape) > 2
    if own.long_axes != 1 and not is_by_sample:
        return None
    times = (own.read() if own.long_axes == 1 else own.read(slice(1))).ravel().astype(float)
    # NetCDF stores zeros for a dimension that has no coordinates.
    return times if times.any() else None


def _first_of(data: Collection, names: Sequence[str]) -> Array | None:
    return next(filter(None, map(data.find, names)), None)
