"""`inspect`: what a file holds, and what `train` would make of it."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from selfcompose.core.errors import InputError, validating
from selfcompose.io.arrays import Array, MissingValuesError
from selfcompose.io.reading import Collection, Data, open_data
from selfcompose.operators.data.keys import choose_keys, unused_keys
from selfcompose.operators.data.layout import Layout, Reading, as_keys, infer_layout
from selfcompose.operators.data.samples import Samples
from selfcompose.operators.data.trajectories import find_trajectories

_SCANNED_BYTES = 2**28
"""How much of each array is read for its range, so that a huge file is inspected in seconds."""


def inspect(
    data: Data,
    *,
    inputs: str | Sequence[str] = (),
    target: str | Sequence[str] | None = None,
    trajectory: str | Sequence[str] = (),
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
        `share_scanned` and `problem` (a message on values that are declared missing, or None).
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
    with validating("reading options"):
        reading = Reading(
            inputs=as_keys(inputs),
            target=as_keys(target),
            trajectory=as_keys(trajectory),
            history=history,
            time_axis=time_axis,
            dims=dims,
            channel_axis=channel_axis,
            sample_axis=sample_axis,
            many_sources=many_sources,
            subsample=subsample,
        )
    collection = open_data(data)
    arrays = {key: _describe(array) for key, array in collection.arrays.items()}
    try:
        verdict = _verdict(collection, reading, arrays)
    except InputError as error:
        verdict = f"would stop: {error}"
    return {"arrays": arrays, "train": verdict}


def _verdict(data: Collection, reading: Reading, described: dict[str, dict[str, Any]]) -> str:
    if series := find_trajectories(data, reading):
        return f"{series.describe()}: {series.layout.describe()}{_unused(data, series.layout)}"
    inputs, targets = choose_keys(data, reading)
    layout = infer_layout(inputs, targets, reading)
    samples = Samples.of([*inputs, *targets], layout)
    for array in (*inputs, *targets):
        found = described.get(array.key) or _describe(array)
        if found["problem"]:
            raise InputError(found["problem"])
        if found["not_finite"]:
            raise InputError(f"{array} holds values that are not finite")
    return f"{len(samples)} samples of {layout.describe()}{_unused(data, layout)}"


def _unused(data: Collection, layout: Layout) -> str:
    keys = ", ".join(map(repr, unused_keys(data, layout)))
    return keys and f"; unused, though varying by sample: {keys}"


def _describe(array: Array) -> dict[str, Any]:
    lows, highs, not_finite, scanned, problem = [], [], 0, 0, None
    try:
        for _, block in (array if array.shape else array.as_one_row()).blocks():
            values = np.abs(block) if array.dtype.kind == "c" else block
            finite = np.isfinite(values)
            not_finite += values.size - int(np.count_nonzero(finite))
            if finite.any():
                values = values if finite.all() else values[finite]
                lows.append(float(values.min()))
                highs.append(float(values.max()))
            scanned += block.nbytes
            if scanned >= _SCANNED_BYTES:
                break
    except MissingValuesError as error:
        problem = str(error)
    return {
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "unit": array.unit,
        "axes": [axis.name or None for axis in array.axes],
        "files": len(array.files) or 1,
        "min": min(lows, default=None),
        "max": max(highs, default=None),
        "not_finite": not_finite,
        "share_scanned": scanned / array.nbytes,
        "problem": problem,
    }
