"""From a collection of arrays to the pairs that a model is trained on."""

from dataclasses import replace

from selfcompose.io.joining import file_shape, joined_files, spread
from selfcompose.operators.data.inference import infer_layout
from selfcompose.operators.data.keys import choose_keys, pick_keys
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.masks import hidden_field
from selfcompose.operators.data.placing import Placed
from selfcompose.operators.data.resolutions import margins_of
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.data.survey import with_geometry


def find_pairs(placed: Placed, reading: Reading) -> Samples:
    """With the layout that the arrays show. Their values are not yet checked."""
    geometry, array = placed.geometry(reading), placed.mask
    if placed.points:
        reading = reading.model_copy(update={"points": placed.keys})
        inputs, targets = pick_keys(placed.data, reading)
        arrays, count = placed.on_points(inputs, targets, parameters=inputs), len(inputs)
        inputs, array, targets = arrays[:count], arrays[count], arrays[count + 1 :]
    else:
        inputs, targets = choose_keys(placed.data, reading)
    layout = infer_layout(inputs, targets, reading)
    if placed.mask and len(file_shape(placed.mask) or ()) == len(layout.grid):
        # Each file has one mask for all of its samples.
        masks = [file.as_one_row() for file in placed.mask.files]
        array = spread(joined_files(masks, placed.mask.origin, placed.mask.key), targets[0])
    named = (geometry, array) if geometry and array else None
    samples = with_geometry(inputs, targets, layout, named, reading)
    if placed.points:
        return samples
    layout, target = samples.layout, samples.arrays[-1]
    if layout.has_gaps:
        target = hidden_field(target, layout.targets[-1], layout, samples.domain)
    margins = margins_of(target, layout.targets[-1], layout, reading)
    return replace(samples, layout=layout.model_copy(update={"margins": margins}))
