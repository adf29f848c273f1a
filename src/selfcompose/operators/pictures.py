"""The picture of one prediction beside its truth."""

from pathlib import Path

import torch

from selfcompose.core.tensors import to_tensor, widened
from selfcompose.io.arrays import Values
from selfcompose.io.meshes import MeshOf
from selfcompose.io.pictures import colours, picture, signed
from selfcompose.operators.batches import finite_targets
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.layout import Field
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.operator import Operator
from selfcompose.operators.panels import Panels

_MOST_TARGETS = 6
"""Each target takes a row, and more rows would be too small to read."""


@torch.no_grad()
def draw_sample(path: Path, model: Operator, samples: Samples, row: int, mesh: MeshOf) -> None:
    """A row for each target: an input, the truth, the prediction and the error."""
    layout, items = model.layout, [(row, slice(0, 1))]
    batch = [widened(to_tensor(array, model.device)) for array in samples.read(items)]
    inputs, truths = batch[: len(layout.inputs)], batch[len(layout.inputs) :]
    predictions = finite_targets(model(*inputs, extrapolate=True), samples, items)
    given = [pair for pair in zip(layout.data_inputs, inputs, strict=False) if pair[0].on_grid]
    rows = list(zip(layout.targets, truths, predictions, strict=True))[:_MOST_TARGETS]
    draw = Panels(layout, model.codec.inputs(inputs)[0].values, mesh).draw
    columns = 3 + bool(given)
    with picture(path, rows=len(rows), columns=columns, size=(3.8, 3.1)) as panels:
        for number, (target, truth, prediction) in enumerate(rows):
            *first, second, third, fourth = panels[columns * number :][:columns]
            if number < len(given):
                field, values = given[number][0], _first_channel(model.codec, *given[number])
                draw(first[0], values, f"input: {_name(field)}", field.unit, **colours(values))
            elif first:
                first[0].set_axis_off()
            true, found = (_first_channel(model.codec, target, x) for x in (truth, prediction))
            draw(second, true, f"truth: {_name(target)}", target.unit, **colours(true))
            draw(third, found, "prediction", target.unit, **colours(true))
            draw(fourth, found - true, "error", target.unit, **signed(found - true))


def _first_channel(codec: Codec, field: Field, array: torch.Tensor) -> Values:
    return codec.pack(field, array).values[0, 0].numpy(force=True)


def _name(field: Field) -> str:
    return field.key + ", channel 0" * (field.channels > 1) + ", real part" * field.is_complex
