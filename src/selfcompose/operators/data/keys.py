"""Which arrays of a file are the inputs, and which are the targets."""

import re
from collections.abc import Sequence

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, require_same_axis_order
from selfcompose.io.coordinates import is_coordinate, require_no_mesh, span_a_curved_grid
from selfcompose.io.joining import file_shape, holds_one_sample_a_file, is_ragged, line_up
from selfcompose.io.keys import INPUT_KEYS, SOURCE_KEYS, TARGET_KEYS
from selfcompose.io.names import split_named
from selfcompose.io.reading import Collection
from selfcompose.operators.data.layout import Layout, Reading
from selfcompose.operators.data.steps import require_no_overlap, with_steps_as_channels

_COMPARED_BYTES = 2**20
"""An unused array up to this size is read to see if it varies. A larger one is assumed to."""


def choose_keys(data: Collection, reading: Reading) -> tuple[list[Array], list[Array]]:
    """The inputs and the targets to train on, each with one row for each sample.

    They are the keys that the user gave, or else those with customary names.
    """
    data = data.by_file() if reading.sample_axis == "files" else data
    inputs, targets = pick_keys(data, reading)
    arrays = with_steps_as_channels(inputs, targets, reading.dims)
    medium = next(filter(_may_be_on_a_grid, arrays), None)
    if medium is not None and reading.sample_axis != "last":
        by_file = reading.sample_axis is None and holds_one_sample_a_file(medium)
        arrays = line_up(arrays, medium, by_file)
    for array in arrays:
        require_same_axis_order(array, arrays[-1])
    return arrays[: len(inputs)], arrays[len(inputs) :]


def pick_keys(data: Collection, reading: Reading) -> tuple[list[Array], list[Array]]:
    """Like `choose_keys`, with the arrays as they are stored. A geometry may be the only input."""
    inputs, targets = _named_or_customary(data, reading)
    for number, target in enumerate(targets):
        require_no_mesh(target, list(data.arrays.values()), reading.dims)
        if target.key in [earlier.key for earlier in targets[:number]]:
            raise InputError(f"{target} is named as a target twice")
    if inputs and not reading.inputs:
        _require_no_coordinate_pair(data, inputs)
    require_no_overlap(inputs, targets)
    return inputs, targets


def _may_be_on_a_grid(array: Array) -> bool:
    return any(size > 1 for size in (array.files or [array])[0].shape[1:])


def _named_or_customary(data: Collection, reading: Reading) -> tuple[list[Array], list[Array]]:
    inputs = [data.get(key) for key in without_geometry(reading.inputs, reading)]
    is_settled = bool(reading.inputs)
    targets = [data.get(key) for key in reading.target]
    if not targets and (target := customary(data, TARGET_KEYS, inputs)):
        targets = [target]
    if not is_settled and (coefficient := customary(data, INPUT_KEYS, targets)):
        source = customary(data, SOURCE_KEYS, targets)
        numbered = [a for key, a in data.arrays.items() if re.fullmatch(r"input\d+", key)]
        numbered = [array for array in numbered if array.kind != "coordinates"]
        inputs = [coefficient, *numbered, *([source] if source else [])]
        is_settled = True
    if not is_settled or not targets:
        # If one side is known and one array is left, that is the other side.
        taken = [_whole(array) for array in (*inputs, *targets)]
        rest = [a for a in data.fields() if a not in taken and not is_coordinate(a)]
        has_geometry = bool(reading.points or reading.mask)
        if not targets and len(rest) == 1 and (is_settled or has_geometry):
            targets, is_settled = rest, True
        elif targets and (len(rest) == 1 or (has_geometry and not rest)):
            inputs, is_settled = rest, True
    if not is_settled or not targets:
        raise InputError(
            f"{data.origin}: cannot tell the input from the target among {data.listing()}; "
            f"{_what_was_passed_over(data)}{_how_to_name()}"
        )
    return inputs, targets


def without_geometry(keys: Sequence[str], reading: Reading) -> tuple[str, ...]:
    """The geometry is always an input. Naming it as one says that the user wants no other."""
    own = {",".join(reading.points), *reading.points, reading.mask}
    return tuple(key for key in keys if key not in own)


def _what_was_passed_over(data: Collection) -> str:
    """Why arrays with customary names were not taken, as the start of a sentence."""
    fields = data.fields()
    if len({split_named(array.key) for array in fields} - {None}) > 1:
        return "data for training and for testing are kept apart, so "
    if coordinates := [f"'{array.key}'" for array in fields if is_coordinate(array)]:
        return f"the coordinates {', '.join(coordinates)} are not data, so "
    return ""


def _how_to_name() -> str:
    return (
        f"name them with {keyword('inputs', ['KEY'])} and {keyword('target', 'KEY')}, name fields "
        f"that change in time with {keyword('trajectory', ['KEY'])}, or pick time "
        f"steps like {keyword('inputs', ['u[:, :4]'])} and {keyword('target', 'u[:, 4:]')}"
    )


def _require_no_coordinate_pair(data: Collection, inputs: Sequence[Array]) -> None:
    """Beside another field, `x` and `y` may be the coordinates of its points, and not a pair."""
    x, y = data.find("x"), data.find("y")
    if x is None or y is None or x is not inputs[0] or x.shape != y.shape:
        return
    others = [a for a in data.fields() if a not in (y, *inputs) and not split_named(a.key)]
    is_a_list = len(x.shape) == 2 and any(other.shape == x.shape for other in others)
    has_z = (z := data.find("z")) is not None and z.shape == x.shape
    if is_a_list or has_z or (others and span_a_curved_grid(x, y)):
        raise InputError(
            f"{data.origin}: 'x' and 'y' may be coordinates or data among {data.listing()}; "
            + _how_to_name()
        )


def unused_keys(data: Collection, layout: Layout) -> list[str]:
    """The keys of arrays that vary from sample to sample, but that training does not use.

    A model cannot account for what it is not given, so reports name these.
    """
    data = data.by_file() if layout.samples_in_files else data
    # A history is no array of its own, and trajectories of unequal length are several.
    named = (*layout.data_inputs[len(layout.targets) if layout.history else 0 :], *layout.targets)
    used = [_whole(data.find(field.key) or data.matches(field.key)[0]) for field in named]
    if layout.stepping and (layout.stepping.lone and not used[-1].files):
        return []
    target = used[-1]
    axis = -1 if layout.samples_last else 0
    counts = {target.shape[axis], len(target.files)}
    unused = []
    for array in data.arrays.values():
        has_samples = array.shape and counts & {array.shape[axis], len(array.files) or None}
        if not has_samples or array in used or array.kind != "values":
            continue
        # The test set is not meant to be used, and a parameter may be stored twice.
        is_held_out = split_named(array.key) not in (None, split_named(target.key))
        is_a_copy = array.key.rpartition("/")[2] in [a.key.rpartition("/")[2] for a in used]
        if not is_held_out and not is_a_copy and _varies(array, axis):
            unused.append(array.key)
    return unused


def _varies(array: Array, axis: int) -> bool:
    if is_coordinate(array):
        return False
    if array.nbytes > _COMPARED_BYTES or is_ragged(array):
        return True
    if file_shape(array) and array.axes[0].role != "sample":
        array, axis = array.by_file(), 0
    rows = np.moveaxis(array.read_masked().filled(0), axis, 0)
    return bool((rows != rows[0]).any())


def customary(data: Collection, names: tuple[str, ...], taken: list[Array]) -> Array | None:
    """The first array with one of these names, or else with one like `x_train` or `train_x`.

    Vectors and coordinates are passed over, since they too are often called `x` and `y`.
    """
    for_training = [key for name in names for key in (f"{name}_train", f"train_{name}")]
    for array in filter(None, map(data.find, [*names, *for_training])):
        is_a_field = sum(size > 1 for size in array.shape) > 1
        if is_a_field and array not in taken and not is_coordinate(array):
            return array
    return None


def _whole(array: Array) -> Array:
    return array.part_of[0] if array.part_of else array
