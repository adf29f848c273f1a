"""What a file holds, and what `train` would make of it."""

from typing import Any

import numpy as np

from selfcompose.core.errors import InputError, validating
from selfcompose.io.arrays import Array
from selfcompose.io.reading import Data, open_data
from selfcompose.operators.data.keys import choose_keys
from selfcompose.operators.data.layout import Reading, infer_layout
from selfcompose.operators.data.samples import Samples

_SCANNED_BYTES = 2**28


def inspect(data: Data, **given: Any) -> dict[str, Any]:
    """Ranges are of the modulus for complex arrays, and of the first 256 MiB for large ones."""
    with validating("reading options"):
        reading = Reading(**given)
    collection = open_data(data)
    arrays = {key: _describe(array) for key, array in collection.arrays.items()}
    try:
        inputs, targets = choose_keys(collection, reading)
        layout = infer_layout(inputs, targets, reading)
        verdict = f"{len(Samples.of([*inputs, *targets], layout))} samples of {layout.describe()}"
        for array in (*inputs, *targets):
            if arrays.get(array.key, {}).get("not_finite"):
                raise InputError(f"{array} holds values that are not finite")
    except InputError as error:
        verdict = f"would stop: {error}"
    return {"arrays": arrays, "train": verdict}


def _describe(array: Array) -> dict[str, Any]:
    lows, highs, not_finite, scanned = [], [], 0, 0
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
    return {
        "shape": list(array.shape),
        "files": len(array.files) or 1,
        "dtype": array.dtype.name,
        "min": min(lows, default=None),
        "max": max(highs, default=None),
        "not_finite": not_finite,
        "share_scanned": scanned / array.nbytes,
    }
