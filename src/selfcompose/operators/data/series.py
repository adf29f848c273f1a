"""Which arrays of a file are trajectories, for training and for a trained model."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from math import isclose

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array
from selfcompose.io.coordinates import is_coordinate, require_no_mesh
from selfcompose.io.keys import INPUT_KEYS, TIME_KEYS
from selfcompose.io.picks import split_key
from selfcompose.io.reading import Collection
from selfcompose.operators.data.inference import infer_layout
from selfcompose.operators.data.keys import without_geometry
from selfcompose.operators.data.layout import Field, Layout, Reading, Stepping
from selfcompose.operators.data.members import SAME_STEP, members_of, stored_under
from selfcompose.operators.data.pairs import find_pairs
from selfcompose.operators.data.placing import Placed
from selfcompose.operators.data.resolutions import margins_of
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.data.survey import with_geometry
from selfcompose.operators.data.time_axis import (
    TimeAxis,
    declared_position,
    find_time_axis,
    rows_of,
)
from selfcompose.operators.data.trajectories import Trajectories, Trajectory, first_frames


def find_training_data(placed: Placed, reading: Reading) -> Samples | Trajectories:
    """The trajectories that the user named or that the file declares, or else pairs."""
    keys, fixed_keys = reading.trajectory, reading.inputs
    asks_for_steps = reading.history or reading.time_axis
    if not keys and not reading.target and (keys := _declared(placed.data)):
        fixed_keys = fixed_keys or _declared_fixed(placed.data)
        # An initial state beside all its later frames is a pair, which a model can give at once.
        with suppress(InputError):
            pairs = None if asks_for_steps else find_pairs(placed, reading)
            if pairs and any(field.on_grid for field in pairs.layout.data_inputs):
                return pairs
    if keys:
        named = reading.model_copy(update={"points": placed.keys})
        return _trajectories(placed, keys, without_geometry(fixed_keys, named), reading)
    if asks_for_steps:
        raise InputError(f"name the fields that change in time with {keyword('trajectory')}")
    return find_pairs(placed, reading)


def _trajectories(
    placed: Placed, keys: Sequence[str], fixed_keys: Sequence[str], reading: Reading
) -> Trajectories:
    data = placed.data
    _require_no_overlap(data, keys, fixed_keys, reading)
    stored = [stored_under(placed, key) for key in keys]
    axes = [[find_time_axis(data, array, reading) for array in arrays] for arrays in stored]
    members, step = members_of(placed, stored, axes, fixed_keys)
    for frame in members[0].fields:
        require_no_mesh(frame, list(data.arrays.values()), reading.dims)
    # One step is a pair, from a frame and the fixed inputs to a frame.
    names = [*keys, *fixed_keys, *filter(None, [placed.key])]
    arrays = [replace(a, key=key) for a, key in zip(first_frames(members), names, strict=True)]
    geometry = placed.geometry(reading)
    named = (geometry, arrays.pop()) if geometry else None
    frames, fixed = arrays[: len(keys)], arrays[len(keys) :]
    plain = reading.model_copy(update={"sample_axis": "first", "many_sources": False})
    if space := sum(axis.role == "space" for axis in frames[0].axes):
        is_whole = all(axis.role for axis in frames[0].axes)
        plain = plain.model_copy(update={"dims": reading.dims or (space if is_whole else None)})
    frames = frames if placed.points else [replace(a, declared_axes=()) for a in frames]
    inputs = [*map(replace, frames), *fixed]
    pair = with_geometry(inputs, frames, infer_layout(inputs, frames, plain), named, reading)

    layout, history, time = pair.layout, reading.history or 1, axes[0][0]
    pasts = [
        field.model_copy(update={"key": f"{field.key} history", "before": (history, *field.before)})
        for field in layout.targets
    ]
    stepping = Stepping(history=history, time_last=time.is_last, lone=time.is_lone, time_step=step)
    update = {"inputs": (*pasts, *layout.inputs[len(keys) :]), "stepping": stepping}
    members, is_lone = _on_geometry(members, pair), len(members) == 1 and time.is_lone
    series = Trajectories(members, layout.model_copy(update=update), is_lone).thinned()
    if not placed.points:
        first = series.hidden(series.members[0]).fields[0]
        update["margins"] = margins_of(first, layout.targets[0], layout, reading)
    return replace(series, layout=layout.model_copy(update=update))


def _on_geometry(members: list[Trajectory], pair: Samples) -> list[Trajectory]:
    """Each with its row of the geometry of `pair` as its last fixed input."""
    if pair.geometry is None:
        return members
    count = len(pair.layout.data_inputs) - len(pair.layout.targets)
    rows = zip(members, rows_of(pair.geometry), strict=True)
    return [replace(one, fixed=(*one.fixed[:count], row)) for one, row in rows]


def recall_trajectories(
    placed: Placed, layout: Layout, given: Reading, thins: bool = True
) -> Trajectories:
    """The trajectories of a trained model: under the keys that are `given`, or under its own."""
    data, stepping, count = placed.data, layout.stepping, len(layout.targets)
    keys: Sequence[str] = given.trajectory or given.target
    assert stepping is not None
    fixed_keys = given.inputs or [field.key for field in layout.data_inputs[count:]]
    if not keys:
        keys = [field.key for field in layout.targets]
        # Another array can stand in for a lone field only, and a pick may have been made already.
        if len(layout.data_inputs) == 1 and len(data.fields()) == 1:
            only = data.fields()[0].key
            keys = keys if split_key(keys[0])[1] and data.matches(split_key(keys[0])[0]) else [only]
    if len(keys) != count or len(keys) + len(fixed_keys) != len(layout.data_inputs):
        raise InputError(f"the model takes {layout.describe()}")
    stored = [
        [_with_time(data, array, field, layout) for array in stored_under(placed, key)]
        for key, field in zip(keys, layout.targets, strict=True)
    ]
    arrays = [[array for array, _ in pairs] for pairs in stored]
    axes = [[axis for _, axis in pairs] for pairs in stored]
    members, step = members_of(placed, arrays, axes, fixed_keys)
    if step and stepping.time_step and not isclose(step, stepping.time_step, rel_tol=SAME_STEP):
        raise InputError(
            f"{data.origin}: has a time step of {step:.6g}, but the model takes steps of "
            f"{stepping.time_step:.6g}"
        )
    if layout.geometry:
        steps = {"inputs": (*layout.targets, *layout.inputs[count:]), "stepping": None}
        inputs = [*first_frames(members), *[None] * (placed.key is None)]
        pair = Samples.of(inputs, layout.model_copy(update=steps), any_grid=True, subsample=thins)
        members = _on_geometry(members, pair)
    series = Trajectories(members, layout, len(members) == 1 and stored[0][0][1].is_lone)
    return series.thinned() if thins else series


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
