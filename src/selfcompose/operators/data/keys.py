"""Which arrays of a file are the inputs, and which is the target."""

import re

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array
from selfcompose.io.joining import file_shape, holds_one_sample_a_file, line_up
from selfcompose.io.picks import split_key
from selfcompose.io.reading import Collection
from selfcompose.operators.data.layout import Layout, Reading

# OpenBreastUS calls its fields `x`, so the names of its speeds come before that.
_SPEEDS = ("speed", "slice", "breast_train", "breast_test")
_COEFFICIENTS = ("coeff", "coefficient", *_SPEEDS, "nu", "input", "inputs", "a", "x")
_SOURCES = ("source", "f", "forcing", "rhs")
_TARGETS = (
    "sol",
    "solution",
    "field",
    "tensor",
    "target",
    "targets",
    "output",
    "outputs",
    "u",
    "y",
)


def choose_keys(data: Collection, reading: Reading) -> tuple[list[Array], list[Array]]:
    """For training: the keys given, or else those with customary names."""
    data = data.by_file() if reading.sample_axis == "files" else data
    inputs = [data.get(key) for key in reading.inputs]
    targets = [data.get(key) for key in reading.target]
    if not targets and (customary := _first(data, _TARGETS, inputs)):
        targets = [customary]
    taken = [*inputs, *targets]
    if not inputs and (coefficient := _first(data, _COEFFICIENTS, taken)):
        source = _first(data, _SOURCES, taken)
        numbered = [a for key, a in data.arrays.items() if re.fullmatch(r"input\d+", key)]
        inputs = [coefficient, *numbered, *([source] if source else [])]
    rest = [a for a in data.fields() if a not in inputs and a not in targets]
    if len(rest) == 1 and inputs and not targets:
        targets = rest
    elif len(rest) == 1 and targets and not inputs:
        inputs = rest
    if not inputs or not targets:
        raise InputError(
            f"{data.origin}: cannot tell the input from the target among {data.listing()}; "
            "name them with --input KEY and --target KEY, or time steps like --input 'u[:, :4]' "
            "--target 'u[:, 4:]'"
        )
    for number, target in enumerate(targets):
        if target in inputs:
            raise InputError(f"{target} is both an input and a target")
        if target.key in [earlier.key for earlier in targets[:number]]:
            raise InputError(f"{target} is named as a target twice")
    medium = next((a for a in inputs if (a.files or [a])[0].shape[1:]), None)
    if medium is not None and reading.sample_axis != "last":
        by_file = reading.sample_axis is None and holds_one_sample_a_file(medium)
        arrays = line_up([*inputs, *targets], medium, by_file)
        inputs, targets = arrays[: len(inputs)], arrays[len(inputs) :]
    return inputs, targets


def recall_inputs(data: Collection, layout: Layout, keys: tuple[str, ...] = ()) -> list[Array]:
    """For a trained model: its own keys, or else what stands in for them without doubt."""
    return _as_trained(_inputs(_as_picked(data, layout), layout, keys), layout)


def recall_pairs(
    data: Collection, layout: Layout, keys: tuple[str, ...] = (), target_keys: tuple[str, ...] = ()
) -> list[Array]:
    """The inputs, then the targets."""
    data = _as_picked(data, layout)
    inputs = _inputs(data, layout, keys)
    return _as_trained([*inputs, *_targets(data, layout, target_keys, inputs)], layout)


def _targets(
    data: Collection, layout: Layout, keys: tuple[str, ...], inputs: list[Array]
) -> list[Array]:
    if keys:
        if len(keys) != len(layout.targets):
            raise InputError(f"the model has {len(layout.targets)} targets: {layout.describe()}")
        return [data.get(key) for key in keys]
    # A customary name can stand in for a lone target only.
    stand_in = _first(data, _TARGETS, inputs) if len(layout.targets) == 1 else None
    return [
        _recalled(data, field.key) or stand_in or data.get(field.key) for field in layout.targets
    ]


def _inputs(data: Collection, layout: Layout, keys: tuple[str, ...]) -> list[Array]:
    if keys:
        if len(keys) != len(layout.inputs):
            raise InputError(f"the model takes {len(layout.inputs)} inputs: {layout.describe()}")
        return [data.get(key) for key in keys]
    if len(layout.inputs) == 1 and _recalled(data, layout.inputs[0].key) is None:
        fields = [a for a in data.fields() if a.key not in [t.key for t in layout.targets]]
        only = fields[0] if len(data.fields()) == len(fields) == 1 else None
        if stand_in := _first(data, _COEFFICIENTS, []) or only:
            return [stand_in]
    return [_recalled(data, field.key) or data.get(field.key) for field in layout.inputs]


def _recalled(data: Collection, key: str) -> Array | None:
    """New files may lie in a folder of another name."""
    return data.find(key) or data.find(key.rpartition("/")[2])


def _as_picked(data: Collection, layout: Layout) -> Collection:
    """Brackets count the axes as they were in training."""
    picked = any(split_key(field.key)[1] for field in layout.fields)
    return data.by_file() if picked and layout.samples_in_files else data


def _as_trained(arrays: list[Array], layout: Layout) -> list[Array]:
    if twice := next((array for array in arrays if arrays.count(array) > 1), None):
        raise InputError(f"{twice} would stand for two arrays of {layout.describe()}")
    field, medium = next(
        pair for pair in zip(layout.inputs, arrays, strict=False) if pair[0].on_grid
    )
    is_one_sample = any(field.readings(file_shape(medium) or medium.shape, len(layout.grid)))
    if layout.samples_last or (is_one_sample and not medium.files):
        return arrays
    return line_up(arrays, medium, by_file=is_one_sample and len(medium) > len(medium.files))


def _first(data: Collection, names: tuple[str, ...], taken: list[Array]) -> Array | None:
    """Vectors are passed over, since `x` and `y` also name the coordinates."""
    found = (data.find(name) for name in names)
    return next(
        (a for a in found if a is not None and a not in taken and sum(n > 1 for n in a.shape) > 1),
        None,
    )
