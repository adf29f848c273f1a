"""A `torch.utils.data.Dataset` as named arrays."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Values
from selfcompose.io.formats import as_numpy
from selfcompose.io.reading import Collection, Data, open_data

type Pairs = Data | Dataset[Any]
"""What `fit`, `evaluate` and `predict` take: any `Data`, or a torch data set."""


def open_pairs(data: Pairs, ragged: bool) -> Collection:
    """With `ragged`, files may differ in their numbers of points or in their resolution."""
    return open_data(_stacked(data) if isinstance(data, Dataset) else data, ragged)


def _stacked(dataset: Dataset[Any]) -> dict[str, Values] | tuple[Values, ...]:
    """Each item is read once, into temporary files, so the set may be larger than memory.

    Reading an item again for each of its arrays would break the pairs of a random transform.
    """
    with ExitStack() as stack:
        files: dict[Any, IO[bytes]] = defaultdict(
            lambda: stack.enter_context(tempfile.TemporaryFile())
        )
        first, count, is_named = None, 0, False
        for count, item in enumerate(_items(dataset), start=1):
            is_named = isinstance(item, Mapping)
            arrays = _arrays(item, count - 1)
            kinds = {key: (values.shape, values.dtype) for key, values in arrays.items()}
            first = first or kinds
            if kinds != first:
                raise InputError(
                    f"item {count - 1} of the data set has the shapes and types {kinds}, "
                    f"but the first item has {first}"
                )
            for key, values in arrays.items():
                files[key].write(values.tobytes())
        if not first:
            raise InputError("the data set holds no arrays of numbers")
        stacks: dict[Any, Values] = {
            key: np.memmap(files[key], dtype, "r", shape=(count, *shape))
            for key, (shape, dtype) in first.items()
        }
    return stacks if is_named else tuple(stacks.values())


def _items(dataset: Dataset[Any]) -> Iterator[Any]:
    if isinstance(dataset, IterableDataset):
        return iter(dataset)
    if not isinstance(dataset, Sized):
        raise InputError("a data set needs a length, or must be an IterableDataset that ends")
    return (dataset[index] for index in range(len(dataset)))


def _arrays(item: Any, number: int) -> dict[Any, Values]:
    """An item's numbers, by name or by position. Labels and other text are passed over."""
    if not isinstance(item, Mapping):
        item = dict(enumerate(item if isinstance(item, Sequence) else [item]))
    if any(map(np.ma.is_masked, item.values())):
        raise InputError(
            f"item {number} of the data set has masked values; give the mask as an entry of each "
            f"item, and name it with {keyword('mask')}"
        )
    arrays = {key: as_numpy(values) for key, values in item.items()}
    return {key: values for key, values in arrays.items() if values.dtype.kind in "biufc"}
