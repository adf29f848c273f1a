"""`inspect`: what a file holds, and what `train` would make of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array
from selfcompose.io.joining import is_ragged
from selfcompose.io.reading import Collection, Data, open_data
from selfcompose.operators.data.keys import unused_keys
from selfcompose.operators.data.layout import Reading
from selfcompose.operators.data.resolutions import placed_by_resolution
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.data.series import find_training_data

_SCANNED_BYTES = 2**28
"""How much of each array is read for its range, so that a huge file is inspected in seconds."""


def inspect(
    data: Data,
    *,
    inputs: str | Sequence[str] = (),
    target: str | Sequence[str] | None = None,
    trajectory: str | Sequence[str] = (),
    mask: str | None = None,
    points: str | Sequence[str] = (),
    history: int | None = None,
    time_axis: Literal["second", "last"] | None = None,
    dims: Literal[1, 2, 3] | None = None,
    channel_axis: Literal["first", "last"] | None = None,
    sample_axis: Literal["first", "last", "files"] | None = None,
    many_sources: bool | None = None,
    subsample: int = 1,
) -> dict[str, Any]:
    """List the arrays in some data, and say what training would do with them.

    The keywords are those of `fit`. Any that you leave out is found from the data.

    Args:
        data: Files, folders or patterns; or a dictionary of arrays; or arrays `(*inputs, target)`.
            Each array is (sample, *grid), with any channels before or after the grid.
        inputs: The keys of the inputs. Brackets pick a part, as in `u[:, :4]`.
        target: The key of the target, or the keys of several.
        trajectory: The keys of fields that change in time, to learn their time step.
        mask: The key of an array that is true where there is a value.
        points: The key of the points' positions, or a key for each coordinate.
        history: The frames that a time step starts from.
        time_axis: Whether time comes before the grid or after it.
        dims: The number of axes of the grid.
        channel_axis: Whether channels come before the grid or after it.
        sample_axis: Where the samples run: along the first axis, along the last, or one to a file.
        many_sources: Whether the second axis of the last input and of the targets counts the
            sources of one medium.
        subsample: Keep one in so many points along each axis of the grid.

    Returns:
        A dictionary. Under `train` is a line on the samples that training would use and the arrays
        that it would leave unused, or else one that starts with `would stop:` and gives the cause.
        Under `arrays` is a dictionary for each key, with `shape`, `dtype`, `unit`, `axes` (their
        declared names), `files` (how many were joined), `min`, `max`, `not_finite` (a count),
        `missing` (a count of the values that are declared missing) and `share_scanned`.
        The range is of the modulus for complex values, and of the first 256 MiB of a larger array.

    Example:
        ```python
        import numpy as np

        import selfcompose

        trajectories = np.random.default_rng(0).random((20, 10, 32, 32))
        found = selfcompose.inspect({"u": trajectories}, inputs="u[:, :4]", target="u[:, 4]")
        print(found["train"])
        ```
    """
    reading = Reading.given(**locals())
    collection = open_data(data, ragged=True)
    arrays = {key: _describe(array) for key, array in collection.arrays.items()}
    try:
        verdict = _verdict(collection, reading)
    except InputError as error:
        verdict = f"would stop: {error}"
    return {"arrays": arrays, "train": verdict}


def _verdict(data: Collection, reading: Reading) -> str:
    placed, *coarser = placed_by_resolution(data, reading)
    found = find_training_data(placed, reading)
    layout = found.layout
    if isinstance(found, Samples):
        rows = slice(max(1, _SCANNED_BYTES * len(found) // sum(a.nbytes for a in found.arrays)))
        replace(found, arrays=tuple(array.along(0, rows) for array in found.arrays)).checked()
        verdict = f"{len(found)} samples of {layout.describe()}"
    else:
        frame = sum(array.nbytes for array in found.members[0].fields) // len(found.members[0])
        frames = max(layout.history + 1, _SCANNED_BYTES // frame // len(found.members))
        starts = [one.part(slice(frames)) for one in found.members]
        replace(found, members=starts).checked(layout.history + 1)
        verdict = f"{found.describe()}: {layout.describe()}"
    verdict += f", and more at {len(coarser)} other resolutions" * bool(coarser)
    if unused := ", ".join(map(repr, unused_keys(placed.data, layout))):
        verdict += f"; unused, though varying by sample: {unused}"
    return verdict


def _describe(array: Array) -> dict[str, Any]:
    lows, highs, not_finite, missing, scanned = [], [], 0, 0, 0
    parts = array.files if is_ragged(array) else [array if array.shape else array.as_one_row()]
    for block in (part.read_masked(span) for part in parts for span in part.spans()):
        values = np.abs(block.compressed()) if array.dtype.kind == "c" else block.compressed()
        finite = values[np.isfinite(values)]
        missing, not_finite = (
            missing + block.size - values.size,
            not_finite + values.size - finite.size,
        )
        if finite.size:
            lows.append(float(finite.min()))
            highs.append(float(finite.max()))
        scanned += block.nbytes
        if scanned >= _SCANNED_BYTES:
            break
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "unit": array.unit,
        "axes": [axis.name or None for axis in array.axes],
        "files": len(array.files) or 1,
        "min": min(lows, default=None),
        "max": max(highs, default=None),
        "not_finite": not_finite,
        "share_scanned": scanned / sum(part.nbytes for part in parts),
        "missing": missing,
    }
