"""Cut stored arrays into single trajectories, and give each its fixed inputs."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose, prod

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array
from selfcompose.operators.data.placing import Placed
from selfcompose.operators.data.time_axis import TimeAxis, rows_of, time_step
from selfcompose.operators.data.trajectories import Trajectory

SAME_STEP = 0.01
"""Time steps that differ by less than this share are the same, as they are after rounding."""


def stored_under(placed: Placed, key: str, may_be_parameters: bool = False) -> list[Array]:
    """The arrays that a key stands for, one for each file or group. Their lengths may differ."""
    family = placed.data.family(key)
    if placed.points:
        placed.points.require_fit(family[0], may_be_parameters)
    return [replace(file, key=array.key) for array in family for file in array.files or [array]]


def members_of(
    placed: Placed,
    stored: Sequence[Sequence[Array]],
    axes: Sequence[Sequence[TimeAxis]],
    fixed_keys: Sequence[str],
) -> tuple[list[Trajectory], float | None]:
    """The trajectories, and their time step if it is known. A named geometry is fixed last."""
    data, fixed_keys = placed.data, [*fixed_keys, *filter(None, [placed.key])]
    fields = [
        [one for array, axis in zip(*pair, strict=True) for one in axis.trajectories(array)]
        for pair in zip(stored, axes, strict=True)
    ]
    for other in fields:
        if list(map(len, other)) != list(map(len, fields[0])):
            raise InputError(
                f"{other[0]} and '{fields[0][0].key}' differ in trajectories or frames"
            )
        if odd := next((one for one in other if one.shape[1:] != other[0].shape[1:]), None):
            raise InputError(f"{odd} has frames of shapes {other[0].shape[1:]} and {odd.shape[1:]}")
    steps = [time_step(data, *pair) for pair in zip(stored[0], axes[0], strict=True)]
    known = [step for step in steps if step]
    if known and not isclose(min(known), max(known), rel_tol=SAME_STEP):
        raise InputError(
            f"{data.origin}: has uneven time steps, of {min(known):.6g} in one file and "
            f"{max(known):.6g} in another"
        )
    counts = [1 if axis.is_lone else len(a) for a, axis in zip(stored[0], axes[0], strict=True)]
    fixed = [_fixed(stored_under(placed, key, True), counts, fields[0][0]) for key in fixed_keys]
    rows = zip(*fields, *fixed, strict=True)
    members = [Trajectory(row[: len(fields)], row[len(fields) :]) for row in rows]
    return members, known[0] if known else None


def _fixed(stored: Sequence[Array], counts: Sequence[int], frames: Array) -> list[Array]:
    """A fixed input for each trajectory. One with no axis of samples serves all of its file."""
    found: list[Array] = []
    if len(stored) != len(counts):
        counts = [sum(counts)] if len(stored) == 1 else [len(array) for array in stored]
    for array, count in zip(stored, counts, strict=True):
        is_frame = any(array.shape == frames.shape[i:][: len(array.shape)] for i in (1, 2))
        is_frame &= array.axes[0].role != "sample" if array.shape else False
        if prod(array.shape) == 1:
            found += [array.indexed([0] * len(array.shape))] * count
        elif len(array) == 1 and array.axes[0].role == "sample":
            found += [array.along(0, 0)] * count
        elif is_frame and len(array) == count > 1 and len(array.shape) == len(frames.shape) - 1:
            raise InputError(
                f"{array} has shape {array.shape}, so it may be one field or have a row for each "
                "trajectory; give it axes for both samples and channels"
            )
        elif len(array) == count:
            found += rows_of(array)
        elif is_frame or count == 1:
            found += [array] * count
        else:
            raise InputError(f"{array} has {len(array)} rows, but there are {count} trajectories")
    changes = any(axis.role == "time" for axis in found[0].axes) or found[0].shape == frames.shape
    if changes and len(frames) > 1:
        raise InputError(
            f"{stored[0]} changes in time, so name it with {keyword('trajectory')}; an input stays "
            "fixed along each trajectory"
        )
    return found
