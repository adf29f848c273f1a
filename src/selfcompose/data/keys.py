"""Which arrays of a file are the inputs, and which is the target."""

import re

from selfcompose.core.errors import InputError
from selfcompose.data.arrays import Array
from selfcompose.data.layout import Layout, Reading
from selfcompose.data.reading import Collection

_COEFFICIENTS = ("coeff", "coefficient", "speed", "nu", "input", "inputs", "a", "x")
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


def choose_keys(data: Collection, reading: Reading) -> tuple[list[Array], Array]:
    """For training: the keys given, or else those with customary names."""
    inputs = [data.get(key) for key in reading.inputs]
    target = data.get(reading.target) if reading.target else _first(data, _TARGETS, inputs)
    taken = [*inputs, *([target] if target else [])]
    if not inputs and (coefficient := _first(data, _COEFFICIENTS, taken)):
        source = _first(data, _SOURCES, taken)
        numbered = [a for key, a in data.arrays.items() if re.fullmatch(r"input\d+", key)]
        inputs = [coefficient, *numbered, *([source] if source else [])]
    rest = [a for a in data.fields() if a not in inputs and a is not target]
    if len(rest) == 1 and inputs and target is None:
        target = rest[0]
    elif len(rest) == 1 and target is not None and not inputs:
        inputs = rest
    if not inputs or target is None:
        raise InputError(
            f"{data.origin}: cannot tell the input from the target among {data.listing()}; "
            "name them with --input KEY and --target KEY"
        )
    if target in inputs:
        raise InputError(f"{target} is both an input and the target")
    return inputs, target


def recall_inputs(data: Collection, layout: Layout, keys: tuple[str, ...] = ()) -> list[Array]:
    """For a trained model: its own keys, or else what stands in for them without doubt."""
    if keys:
        if len(keys) != len(layout.inputs):
            raise InputError(f"the model takes {len(layout.inputs)} inputs: {layout.describe()}")
        return [data.get(key) for key in keys]
    if len(layout.inputs) == 1 and data.find(layout.inputs[0].key) is None:
        fields = [a for a in data.fields() if a.key != layout.target.key]
        only = fields[0] if len(data.fields()) == len(fields) == 1 else None
        if stand_in := _first(data, _COEFFICIENTS, []) or only:
            return [stand_in]
    return [data.get(field.key) for field in layout.inputs]


def recall_pairs(
    data: Collection, layout: Layout, keys: tuple[str, ...] = (), target: str | None = None
) -> list[Array]:
    """The inputs, then the target."""
    inputs = recall_inputs(data, layout, keys)
    key = layout.target.key
    found = None if target else data.find(key) or _first(data, _TARGETS, inputs)
    return [*inputs, found or data.get(target or key)]


def _first(data: Collection, names: tuple[str, ...], taken: list[Array]) -> Array | None:
    """Vectors are passed over, since `x` and `y` also name the coordinates."""
    found = (data.find(name) for name in names)
    return next(
        (a for a in found if a is not None and a not in taken and sum(n > 1 for n in a.shape) > 1),
        None,
    )
