"""Which arrays of new data stand for those that a model was trained on."""

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, require_same_axis_order
from selfcompose.io.joining import file_shape, line_up
from selfcompose.io.keys import INPUT_KEYS, TARGET_KEYS
from selfcompose.io.picks import split_key
from selfcompose.io.reading import Collection
from selfcompose.operators.data.keys import customary
from selfcompose.operators.data.layout import Field, Layout, Reading
from selfcompose.operators.data.placing import Placed


def recall_inputs(placed: Placed, layout: Layout, given: Reading) -> list[Array | None]:
    """The inputs of a trained model: those `given`, or its own, or what stands for them.

    None stands for a mask that follows from the missing values.
    """
    return _recalled_arrays(placed, layout, given, False)


def recall_pairs(data: Collection, layout: Layout, given: Reading) -> list[Array | None]:
    """Like `recall_inputs`, followed by the targets."""
    return _recalled_arrays(Placed.for_model(data, layout, given), layout, given, True)


def _recalled_arrays(
    placed: Placed, layout: Layout, given: Reading, with_targets: bool
) -> list[Array | None]:
    data = _as_picked(placed.data, layout)
    inputs = _inputs(data, layout, given.inputs)
    targets = _targets(data, layout, given.target, inputs) if with_targets else []
    if twice := next((a for a in (*inputs, *targets) if [*inputs, *targets].count(a) > 1), None):
        raise InputError(f"{twice} would stand for two arrays of {layout.describe()}")
    if placed.points:
        inputs = list(map(_with_a_row, inputs, layout.data_inputs, strict=True))
        parameters = [a for a, f in zip(inputs, layout.inputs, strict=False) if not f.on_grid]
        return list(placed.on_points(inputs, targets, parameters))
    mask = placed.mask and (data.find(placed.mask.key) or placed.mask)
    arrays = _as_trained([*inputs, *filter(None, [mask]), *targets], layout)
    derived = [None] if layout.geometry and not mask else []
    return [*arrays[: len(inputs)], *derived, *arrays[len(inputs) :]]


def _with_a_row(array: Array, field: Field) -> Array:
    """One sample's vector of parameters must not be taken for a number of each of several."""
    is_one = not field.on_grid and not array.files and array.shape == field.shape(())
    return array.as_one_row() if is_one else array


def _inputs(data: Collection, layout: Layout, keys: tuple[str, ...]) -> list[Array]:
    if keys:
        if len(keys) != len(layout.data_inputs):
            raise InputError(
                f"the model takes {len(layout.data_inputs)} inputs: {layout.describe()}"
            )
        return [data.get(key) for key in keys]
    # Another array can stand in for a lone input only.
    if len(layout.data_inputs) == 1 and _recalled(data, layout.inputs[0].key) is None:
        if array := customary(data, INPUT_KEYS, []):
            return [array]
        fields = data.fields()
        if len(fields) == 1 and fields[0].key not in [target.key for target in layout.targets]:
            return fields
    return [_recalled(data, field.key) or data.get(field.key) for field in layout.data_inputs]


def _targets(
    data: Collection, layout: Layout, keys: tuple[str, ...], inputs: list[Array]
) -> list[Array]:
    if keys:
        if len(keys) != len(layout.targets):
            raise InputError(f"the model has {len(layout.targets)} targets: {layout.describe()}")
        return [data.get(key) for key in keys]
    # A customary name can stand in for a lone target only.
    stand_in = customary(data, TARGET_KEYS, inputs) if len(layout.targets) == 1 else None
    return [
        _recalled(data, field.key) or stand_in or data.get(field.key) for field in layout.targets
    ]


def _recalled(data: Collection, key: str) -> Array | None:
    """New files may lie in a folder of another name, or hold `x_test` in place of `x_train`."""
    name = key.rpartition("/")[2]
    own = data.find(key) or data.find(name)
    held_out = data.find(name.replace("train", "test")) if "train" in name else None
    if own and held_out:
        raise InputError(
            f"{data.origin}: holds both '{own.key}', which the model was trained on, and "
            f"'{held_out.key}'; choose with {keyword('inputs', [held_out.key])} and "
            f"{keyword('target')}, or give the test set in a file of its own"
        )
    return own or held_out


def _as_picked(data: Collection, layout: Layout) -> Collection:
    """Brackets count the axes as they were in training."""
    is_picked = any(split_key(field.key)[1] for field in layout.fields)
    return data.by_file() if is_picked and layout.samples_in_files else data


def _as_trained(arrays: list[Array], layout: Layout) -> list[Array]:
    """Line up the samples, knowing from the layout what one sample looks like."""
    for array in arrays:
        require_same_axis_order(array, arrays[-1])
    pairs = [pair for pair in zip(layout.fields, arrays, strict=False) if pair[0].on_grid]
    if not pairs:
        return arrays
    field, medium = pairs[0]
    is_one_sample = any(field.readings(file_shape(medium) or medium.shape, len(layout.grid)))
    if layout.samples_last or (is_one_sample and not medium.files):
        return arrays
    return line_up(arrays, medium, by_file=is_one_sample and len(medium) > len(medium.files))
