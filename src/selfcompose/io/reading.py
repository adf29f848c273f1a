"""The one reading path: files, folders, patterns or arrays in, named lazy arrays out."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, Index, Values, reading
from selfcompose.io.files import PathLike
from selfcompose.io.formats import READERS, as_numpy
from selfcompose.io.joining import join
from selfcompose.io.names import natural_order
from selfcompose.io.picks import pick, split_key

Data = Any
"""A path or several, a mapping of names to arrays, or a sequence `(*inputs, target)` of arrays."""

FORMAT_KEY = "selfcompose_format"
FORMAT_VERSION = 1
"""Of the data files that we write."""
_OPEN_BYTES, _OPEN_FILES = 2**32, (4, 128)


@dataclass(frozen=True)
class Collection:
    origin: str
    arrays: dict[str, Array]

    def find(self, key: str) -> Array | None:
        """By exact name, or else regardless of letter case and enclosing groups.

        A group or folder stands for the only array in it, and a joined file for itself.
        """
        if key in self.arrays:
            return self.arrays[key]
        name, brackets = split_key(key)
        if brackets is not None:
            whole = self.find(name)
            return whole and pick(whole, brackets)
        wanted = "/" + key.lower().lstrip("/")
        paths = {f"/{name.lower()}": array for name, array in self.arrays.items()}
        found = (
            [array for path, array in paths.items() if path.endswith(wanted)]
            or [array for path, array in paths.items() if path.startswith(f"{wanted}/")]
            or [file for array in paths.values() for file in array.files if file.key == key]
        )
        return found[0] if len(found) == 1 else None

    def get(self, key: str) -> Array:
        array = self.find(key)
        if array is None:
            raise InputError(f"{self.origin}: has no key '{key}'; it holds {self.listing()}")
        return array

    def fields(self) -> list[Array]:
        """The arrays that are more than a single number."""
        return [a for a in self.arrays.values() if prod((a.files or [a])[0].shape) > 1]

    def by_file(self) -> Collection:
        return Collection(self.origin, {key: a.by_file() for key, a in self.arrays.items()})

    def listing(self) -> str:
        shown = [f"'{key}' {array.shape}" for key, array in self.arrays.items()]
        return ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else "")


def open_data(data: Data) -> Collection:
    if isinstance(data, Collection):
        return data
    items = data if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        origin = ", ".join(map(str, items))
        arrays = list(_read_all([pair for item in items for pair in _expand(Path(item))]))
    else:
        origin = "the data"
        named = data if isinstance(data, Mapping) else _name(items)
        with reading(origin):
            arrays = [Array.of(origin, key, as_numpy(value)) for key, value in named.items()]
    arrays = [a for a in arrays if a.dtype.kind in "biufc" and a.nbytes and a.key != FORMAT_KEY]
    if not arrays:
        raise InputError(f"{origin}: holds no numeric arrays")
    return Collection(origin, join(arrays, origin))


def require_not_an_input(output: PathLike | None, *inputs: Data) -> None:
    """Refuse an output that is one of the files to be read, since writing would destroy it.

    Inputs that are not paths, like arrays and None, are passed over.
    """
    if output is None or not Path(output).exists():
        return
    for data in inputs:
        for item in data if isinstance(data, list | tuple) else [data]:
            if isinstance(item, str | os.PathLike) and any(
                path.samefile(output) for path, _ in _expand(Path(item))
            ):
                raise InputError(f"{output} is also an input; write the result to another file")


def _name(items: Sequence[Any]) -> dict[str, Any]:
    if len(items) == 1:
        return {"input": items[0]}
    names = [f"input{i}" if i > 1 else "input" for i in range(1, len(items))]
    return dict(zip([*names, "target"], items, strict=False))


def _expand(pattern: Path) -> Iterator[tuple[Path, str]]:
    """Each file, and the subfolder that it lies in, which keeps train/ and test/ apart."""
    if pattern.is_dir():
        paths = [
            path
            for path in (*pattern.glob("[!.]*"), *pattern.glob("[!.]*/[!.]*"))
            if READERS.get(path.suffix.lower()) not in (None, READERS[".txt"])
        ]
    else:
        paths = [pattern] if pattern.exists() else list(map(Path, glob.glob(str(pattern))))
    if not paths:
        cause = "holds no data files" if pattern.is_dir() else "no such file"
        raise InputError(f"{pattern}: {cause}")
    for path in sorted(paths, key=lambda path: natural_order(str(path))):
        yield path, f"{path.parent.name}/" * (path.parent.parent == pattern != path.parent)


def _read_all(files: Sequence[tuple[Path, str]]) -> Iterator[Array]:
    """Some formats are read whole, and others hold a descriptor, so few files stay open."""
    largest = max(1, *(path.stat().st_size for path, _ in files))
    opened = lru_cache(min(max(_OPEN_BYTES // largest, _OPEN_FILES[0]), _OPEN_FILES[1]))(_read_file)

    def fetch(path: Path, number: int, index: Index) -> Values:
        return opened(path)[number].fetch(index)

    for path, group in files:
        for number, array in enumerate(opened(path)):
            key = group + array.key
            yield Array(array.origin, key, array.shape, array.dtype, partial(fetch, path, number))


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
