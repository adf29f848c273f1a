"""The one reading path: files, folders, patterns or arrays in, named lazy arrays out."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from selfcompose.core.errors import InputError
from selfcompose.data.arrays import Array, concatenate, reading
from selfcompose.data.formats import READERS, as_numpy
from selfcompose.data.names import natural_order

Data = Any
"""A path or several, a mapping of names to arrays, or a sequence `(*inputs, target)` of arrays."""

FORMAT_KEY = "selfcompose_format"
FORMAT_VERSION = 1
"""Of the data files that we write."""


@dataclass(frozen=True)
class Collection:
    origin: str
    arrays: dict[str, Array]

    def find(self, key: str) -> Array | None:
        """By exact name, or else regardless of letter case and enclosing groups."""
        if key in self.arrays:
            return self.arrays[key]
        wanted = "/" + key.lower().lstrip("/")
        found = [a for name, a in self.arrays.items() if f"/{name.lower()}".endswith(wanted)]
        return found[0] if len(found) == 1 else None

    def get(self, key: str) -> Array:
        array = self.find(key)
        if array is None:
            raise InputError(f"{self.origin}: has no key '{key}'; it holds {self.listing()}")
        return array

    def fields(self) -> list[Array]:
        """The arrays that are more than a single number."""
        return [array for array in self.arrays.values() if array.nbytes > array.dtype.itemsize]

    def listing(self) -> str:
        shown = [f"'{key}' {array.shape}" for key, array in self.arrays.items()]
        return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")


def open_data(data: Data) -> Collection:
    """Arrays of the same name in several files are joined along their first axis."""
    if isinstance(data, Collection):
        return data
    items = data if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        origin = ", ".join(map(str, items))
        arrays = [array for path in _expand(items) for array in _read_file(path)]
    else:
        origin = "the data"
        named = data if isinstance(data, Mapping) else _name(items)
        with reading(origin):
            arrays = [Array.of(origin, key, as_numpy(value)) for key, value in named.items()]
    parts = defaultdict(list)
    for array in arrays:
        if array.dtype.kind in "biufc" and array.nbytes and array.key != FORMAT_KEY:
            parts[array.key].append(array)
    if not parts:
        raise InputError(f"{origin}: holds no numeric arrays")
    return Collection(
        origin,
        {
            key: concatenate(same, origin, key) if len(same) > 1 and same[0].shape else same[0]
            for key, same in parts.items()
        },
    )


def _name(items: Sequence[Any]) -> dict[str, Any]:
    if len(items) == 1:
        return {"input": items[0]}
    names = [f"input{i}" if i > 1 else "input" for i in range(1, len(items))]
    return dict(zip([*names, "target"], items, strict=False))


def _expand(patterns: Sequence[str | os.PathLike[str]]) -> Iterator[Path]:
    for pattern in map(Path, patterns):
        if pattern.is_dir():
            paths = [
                path
                for path in pattern.iterdir()
                if READERS.get(path.suffix.lower()) not in (None, READERS[".txt"])
                and not path.name.startswith(".")
            ]
        else:
            paths = [pattern] if pattern.exists() else list(map(Path, glob.glob(str(pattern))))
        if not paths:
            cause = "holds no data files" if pattern.is_dir() else "no such file"
            raise InputError(f"{pattern}: {cause}")
        yield from sorted(paths, key=lambda path: natural_order(str(path)))


def _read_file(path: Path) -> list[Array]:
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"{path}: unknown kind of file; the suffixes read are {' '.join(READERS)}")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    with reading(str(path)):
        arrays = reader(path)
    for array in arrays:
        if array.key == FORMAT_KEY and array.read().max() > FORMAT_VERSION:
            raise InputError(f"{path}: was written by a newer selfcompose; upgrade to read it")
    return arrays
