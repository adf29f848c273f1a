"""Which arrays of a file are trajectories, and which inputs stay fixed along each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import isclose, prod

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, require_finite
from selfcompose.io.coordinates import is_coordinate, require_no_mesh
from selfcompose.io.keys import INPUT_KEYS, TIME_KEYS
from selfcompose.io.picks import split_key
from selfcompose.io.reading import Collection
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Field, Layout, Reading, Stepping, infer_layout
from selfcompose.operators.data.samples import IN_MEMORY_BYTES, Samples
from selfcompose.operators.data.time_axis import (
    TimeAxis,
    declared_position,
    find_time_axis,
    rows_of,
    time_step,
)

_SAME_STEP = 0.01
"""Time steps that differ by less than this share are the same, as they are after rounding."""


@dataclass(frozen=True)
class Trajectory:
    fields: tuple[Array, ...]
    """Each is shaped (time, *frame)."""
    fixed: tuple[Array, ...]
    """The inputs that do not change in time, with no axis of samples."""

    def __len__(self) -> int:
        return len(self.fields[0])

    def part(self, frames: slice) -> Trajectory:
        cut = (
            field.indexed([frames, *[slice(None)] * (len(field.shape) - 1)])
            for field in self.fields
        )
        return replace(self, fields=tuple(cut))


@dataclass(frozen=True)
class Trajectories:
    members: Sequence[Trajectory]
    layout: Layout
    is_lone: bool
    """Whether the data were one trajectory, with no axis of samples."""

    def ending(self, frames: int) -> Trajectories:
        """Only the last frames of each."""
        return replace(self, members=[one.part(slice(-frames, None)) for one in self.members])

    def describe(self) -> str:
        frames = " to ".join(map(str, sorted({f(map(len, self.members)) for f in (min, max)})))
        return f"{len(self.members)} trajectories of {frames} frames"

    def checked(self, least_frames: int) -> Trajectories:
        """Refuse short trajectories and values that are not finite. A small set is then loaded."""
        shortest = min(self.members, key=len)
        if len(shortest) < least_frames:
            raise InputError(
                f"{shortest.fields[0]} has a trajectory of {len(shortest)} frames, too few for "
                f"the {least_frames} that a history of {self.layout.history} needs here"
            )
        size = sum(array.nbytes for one in self.members for array in (*one.fields, *one.fixed))

        def checked(array: Array, number: int, is_fixed: bool = False) -> Array:
            array = array.loaded() if size <= IN_MEMORY_BYTES and array.shape else array
            name = f"{array}, in trajectory {number},"
            for start, block in (array.as_one_row() if is_fixed else array).blocks():
                require_finite(name, block, start, "frame")
            return array

        members = [
            Trajectory(
                tuple(checked(array, number) for array in one.fields),
                tuple(checked(array, number, is_fixed=True) for array in one.fixed),
            )
            for number, one in enumerate(self.members)
        ]
        return replace(self, members=members)


def find_trajectories(data: Collection, reading: Reading) -> Trajectories | None:
    """Those that the user named, or that the file declares. None if the data are pairs."""
    keys, fixed_keys = reading.trajectory, reading.inputs
    if not keys and not reading.target:
        keys = _declared(data)
        if keys and not (reading.history or reading.time_axis) and _are_pairs(data, reading):
            return None
        fixed_keys = fixed_keys or _declared_fixed(data)
    if not keys:
        if reading.history or reading.time_axis:
            raise InputError(f"name the fields that change in time with {keyword('trajectory')}")
        return None
    _require_no_overlap(data, keys, fixed_keys, reading)
    stored = [_stored(data, key) for key in keys]
    axes = [[find_time_axis(data, array, reading) for array in arrays] for arrays in stored]
    members, step = _members(data, stored, axes, fixed_keys)
    frames = [
        field.indexed([slice(1), *[slice(None)] * (len(field.shape) - 1)])
        for field in members[0].fields
    ]
    frames = [replace(a, key=key, declared_axes=()) for a, key in zip(frames, keys, strict=True)]
    for frame in members[0].fields:
        require_no_mesh(frame, list(data.arrays.values()), reading.dims)
    fixed = [
        replace(array.as_one_row(), key=key)
        for array, key in zip(members[0].fixed, fixed_keys, strict=True)
    ]
    plain = reading.model_copy(update={"sample_axis": "first", "many_sources": False})
    if space := sum(axis.role == "space" for axis in members[0].fields[0].axes):
        is_whole = all(axis.role for axis in members[0].fields[0].axes)
        plain = plain.model_copy(update={"dims": reading.dims or (space if is_whole else None)})
    layout = infer_layout([*map(replace, frames), *fixed], frames, plain)
    history = reading.history or 1
    pasts = [
        field.model_copy(update={"key": f"{field.key} history", "before": (history, *field.before)})
        for field in layout.targets
    ]
    is_lone = len(members) == 1 and axes[0][0].is_lone
    stepping = Stepping(
        history=history, time_last=axes[0][0].is_last, lone=axes[0][0].is_lone, time_step=step
    )
    update = {"inputs": (*pasts, *layout.inputs[len(keys) :]), "stepping": stepping}
    return Trajectories(members, layout.model_copy(update=update), is_lone)


def recall_trajectories(
    data: Collection, layout: Layout, keys: Sequence[str] = (), fixed_keys: Sequence[str] = ()
) -> Trajectories:
    """The trajectories of a trained model: under `keys`, or under its own."""
    stepping, count = layout.stepping, len(layout.targets)
    assert stepping is not None
    fixed_keys = fixed_keys or [field.key for field in layout.inputs[count:]]
    if not keys:
        keys = [field.key for field in layout.targets]
        # Another array can stand in for a lone field only, and a pick may have been made already.
        if len(layout.inputs) == 1 and len(data.fields()) == 1:
            only = data.fields()[0].key
            keys = keys if split_key(keys[0])[1] and data.matches(split_key(keys[0])[0]) else [only]
    if len(keys) != count or len(keys) + len(fixed_keys) != len(layout.inputs):
        raise InputError(f"the model takes {layout.describe()}")
    stored = [
        [_with_time(data, array, field, layout) for array in _stored(data, key)]
        for key, field in zip(keys, layout.targets, strict=True)
    ]
    arrays = [[array for array, _ in pairs] for pairs in stored]
    axes = [[axis for _, axis in pairs] for pairs in stored]
    members, step = _members(data, arrays, axes, fixed_keys)
    if step and stepping.time_step and not isclose(step, stepping.time_step, rel_tol=_SAME_STEP):
        raise InputError(
            f"{data.origin}: has a time step of {step:.6g}, but the model takes steps of "
            f"{stepping.time_step:.6g}"
        )
    return Trajectories(members, layout, len(members) == 1 and stored[0][0][1].is_lone)


def require_no_picked_frames(layout: Layout) -> None:
    """A pick of frames from training would hide the last ones of a start, or skip them."""
    for field in layout.targets:
        words = (split_key(field.key)[1] or "").replace(" ", "").split(",")
        is_last = layout.stepping and layout.stepping.time_last
        if len(words) > 1 and ":" in (word := words[-1 if is_last else 1]) and word != ":":
            raise InputError(
                f"the model was trained on some frames only, '{field.key}'; say which to go on "
                f"from, as in {keyword('trajectory', [split_key(field.key)[0]])}"
            )


def _with_time(
    data: Collection, array: Array, field: Field, layout: Layout
) -> tuple[Array, TimeAxis]:
    """The axes in front of a frame tell what an array is. A bare frame gets an axis of time."""
    stepping, frame = layout.stepping, field.shape(layout.grid)
    assert stepping is not None
    extra, declared = len(array.shape) - len(frame), declared_position(data, array)
    if extra == 0:
        return array.as_one_row(), TimeAxis(0, is_lone=True)
    is_unclear = extra == 1 and stepping.history == 1 and len(array) > 1
    if extra not in (1, 2) or (is_unclear and not stepping.lone and declared is None):
        raise InputError(
            f"{array} has shape {array.shape}, but the model takes trajectories with an axis of "
            f"samples, one of time ({'last' if stepping.time_last else 'second'}), and frames of "
            f"shape {frame}; either of those two may have length one"
        )
    usual = len(array.shape) - 1 if stepping.time_last else extra - 1
    is_named = any(axis.role == "time" for axis in array.axes)
    return array, TimeAxis(declared if is_named and declared is not None else usual, extra == 1)


def _stored(data: Collection, key: str) -> list[Array]:
    """The arrays that a key stands for, one for each file or group. Their lengths may differ."""
    found = [array] if (array := data.find(key)) else data.matches(key) or [data.get(key)]
    if len({array.key.rpartition("/")[2] for array in found}) > 1 or _are_splits(found):
        data.get(key)
    return [replace(file, key=array.key) for array in found for file in array.files or [array]]


def _are_splits(arrays: Sequence[Array]) -> bool:
    """Whether the arrays' groups are named, like train and test, and not just numbered."""
    return len({"".join(c for c in array.key if not c.isdigit()) for array in arrays}) > 1


def _members(
    data: Collection,
    stored: Sequence[Sequence[Array]],
    axes: Sequence[Sequence[TimeAxis]],
    fixed_keys: Sequence[str],
) -> tuple[list[Trajectory], float | None]:
    """The trajectories, and their time step if it is known."""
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
    if known and not isclose(min(known), max(known), rel_tol=_SAME_STEP):
        raise InputError(
            f"{data.origin}: has uneven time steps, of {min(known):.6g} in one file and "
            f"{max(known):.6g} in another"
        )
    counts = [1 if axis.is_lone else len(a) for a, axis in zip(stored[0], axes[0], strict=True)]
    fixed = [_fixed(_stored(data, key), counts, fields[0][0]) for key in fixed_keys]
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


def _require_no_overlap(
    data: Collection, keys: Sequence[str], fixed_keys: Sequence[str], reading: Reading
) -> None:
    if reading.target:
        raise InputError(
            f"the target of a trajectory is its next frame, which {keyword('target')} would "
            "overlap; leave that out"
        )
    for key, fixed in product(keys, fixed_keys):
        if set(data.matches(split_key(key)[0])) & set(data.matches(split_key(fixed)[0])):
            raise InputError(
                f"{data.origin}: the input '{fixed}' overlaps the trajectory '{key}', so a model "
                f"could copy its target; to give it earlier frames, pass {keyword('history')}"
            )


def _are_pairs(data: Collection, reading: Reading) -> bool:
    """Like an initial state beside all its later frames, which a model can give at once."""
    try:
        inputs, targets = choose_keys(data, reading)
        Samples.of([*inputs, *targets], infer_layout(inputs, targets, reading))
    except InputError:
        return False
    return True


def _declared(data: Collection) -> tuple[str, ...]:
    """The fields that a file says change in time."""

    def changes(array: Array) -> bool:
        first = (array.files or [array])[0]
        position = declared_position(data, first)
        is_times = array.key.rpartition("/")[2].lower() in TIME_KEYS
        is_field = len(first.shape) > (position or 0) + 1 or (position or 0) > 1
        return position is not None and is_field and not is_times and first.shape[position] > 1

    fields = [array for array in data.fields() if array.long_axes > 1 and not is_coordinate(array)]
    timed = [array for array in fields if changes(array)]
    if len(timed) > 1 and any(array in timed for array in map(data.find, INPUT_KEYS)):
        # A field with an input's name may drive the others, and not evolve with them.
        return ()
    # Groups of unequal length hold one field under several keys.
    short = [array.key.rpartition("/")[2] for array in timed]
    return tuple(
        dict.fromkeys(s if short.count(s) > 1 else a.key for s, a in zip(short, timed, strict=True))
    )


def _declared_fixed(data: Collection) -> tuple[str, ...]:
    """The arrays that a file declares to belong to a trajectory or to its grid, and not to time."""

    def is_fixed(array: Array) -> bool:
        roles = {axis.role for axis in array.axes}
        return "time" not in roles and bool(roles & {"sample", "space"}) and array.kind == "values"

    return tuple(key for key, array in data.arrays.items() if is_fixed(array))
