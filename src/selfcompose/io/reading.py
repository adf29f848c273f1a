"""The one way to read data: files, folders, patterns or arrays in, and named lazy arrays out."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, Index, Values, reading
from selfcompose.io.coordinates import is_coordinate
from selfcompose.io.files import PathLike
from selfcompose.io.formats import (
    HDF5_SUFFIXES,
    NETCDF_SUFFIXES,
    READERS,
    TEXT_SUFFIXES,
    as_numpy,
)
from selfcompose.io.joining import join
from selfcompose.io.meshes import is_mesh_file
from selfcompose.io.names import natural_order, without_numbers
from selfcompose.io.picks import pick, split_key

type Data = (
    PathLike
    | Sequence[PathLike]
    | ArrayLike
    | Sequence[ArrayLike]
    | Mapping[str, ArrayLike]
    | Collection
)
"""A file, folder or pattern, or several; one array or tensor; a sequence `(*inputs, target)` of
arrays; a mapping of names to arrays; or what `open_data` returned."""

FORMAT_KEY = "selfcompose_format"
FORMAT_VERSION = 1
"""Of the data files that we write, which state it under `FORMAT_KEY`."""

_OPEN_BYTES = 2**32
"""The combined size of the files that stay open, since some formats are read whole. Set by hand."""

_FEWEST_OPEN_FILES = 4
"""This many stay open however large they are, so that a sample's arrays can be read in turn."""

_MOST_OPEN_FILES = 128
"""Half of the 256 open files that macOS allows a process by default."""

_MESH_COMPRESSION = 4
"""About how much larger a mesh file's arrays are than the file."""

_MOST_LISTED = 12
"""How many keys a message lists."""


@dataclass(frozen=True)
class Collection:
    """The arrays of some files, by key."""

    origin: str
    arrays: dict[str, Array]
    paths: tuple[Path, ...] = ()
    """Every file that values are read from."""

    def find(self, key: str) -> Array | None:
        """The one array that `key` names, or None. Brackets after the name pick a part of it."""
        name, brackets = (key, None) if key in self.arrays else split_key(key)
        found = self.matches(name)
        if len(found) != 1:
            return None
        return found[0] if brackets is None else pick(found[0], brackets)

    def get(self, key: str) -> Array:
        """Like `find`, but an error if there is no such array, or more than one."""
        if array := self.find(key):
            return array
        if found := self.matches(split_key(key)[0]):
            keys = ", ".join(f"'{array.key}'" for array in found[:_MOST_LISTED])
            raise InputError(f"{self.origin}: '{key}' may be any of {keys}; name one in full")
        raise InputError(f"{self.origin}: has no key '{key}'; it holds {self.listing()}")

    def matches(self, name: str) -> list[Array]:
        """By exact name, or else regardless of letter case and enclosing groups.

        A group or folder stands for the arrays in it, and a file that was joined for itself.
        """
        if name in self.arrays:
            return [self.arrays[name]]
        wanted = "/" + name.lower().lstrip("/")
        outer, _, inner = wanted.rpartition("/")
        paths = [(f"/{key.lower()}", array) for key, array in self.arrays.items()]
        return (
            [array for path, array in paths if path == wanted]
            or [array for path, array in paths if path.endswith(wanted)]
            or [array for path, array in paths if path.startswith(f"{wanted}/")]
            or [
                a
                for path, a in paths
                if path.startswith(f"{outer}/") and path.endswith(f"/{inner}")
            ]
            or [file for _, array in paths for file in array.files if file.key == name]
        )

    def family(self, key: str) -> list[Array]:
        """Like `get`, but the key may stand for an array in each of several numbered groups."""
        found = [array] if (array := self.find(key)) else self.matches(key)
        is_a_family = len({without_numbers(array.key) for array in found}) == 1
        is_a_family &= len({array.key.rpartition("/")[2] for array in found}) == 1
        return found if is_a_family else [self.get(key)]

    def fields(self) -> list[Array]:
        """The arrays that are more than a single number, apart from declared coordinates."""
        return [a for a in self.arrays.values() if a.long_axes and a.kind == "values"]

    def choose(self, names: Sequence[str]) -> Array:
        """The first map that has one of `names`, or else the only map. Vectors come after maps."""
        fields = self.fields()
        maps = [array for array in fields if array.long_axes > 1]
        for array in filter(None, map(self.find, names)):
            if array.long_axes > bool(maps) and not is_coordinate(array):
                return array
        candidates = [array for array in maps if not is_coordinate(array)] or maps or fields
        if len(candidates) != 1:
            raise InputError(
                f"{self.origin}: cannot tell which of {self.listing()} to use; "
                f"pass {keyword('key')}"
            )
        return candidates[0]

    def by_file(self) -> Collection:
        """With each file as one sample."""
        return replace(self, arrays={key: array.by_file() for key, array in self.arrays.items()})

    def listing(self) -> str:
        """The keys and shapes, for a message. Fields come first, in case the list is cut short."""
        fields = self.fields()
        arrays = sorted(self.arrays.values(), key=lambda array: array not in fields)
        shown = [f"'{array.key}' {array.shape}" for array in arrays[:_MOST_LISTED]]
        return ", ".join(shown + ["..."] * (len(arrays) > _MOST_LISTED))


def open_data(data: Data, ragged: bool = False) -> Collection:
    """Find the numeric arrays in `data`, and join those that continue over several files.

    With `ragged`, an array may have another shape in each file, and only its `files` can be read.
    """
    if isinstance(data, Collection):
        return data
    items: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if items and all(isinstance(item, str | os.PathLike) for item in items):
        origin = ", ".join(map(str, items))
        arrays, paths = _open_files([Path(item) for item in items])
    else:
        origin, paths = "the data", []
        named = data if isinstance(data, Mapping) else _by_position(items)
        with reading(origin):
            arrays = [Array.of(origin, k, as_numpy(v)) for k, v in named.items()]
    arrays = [a for a in arrays if a.dtype.kind in "biufc" and a.nbytes and a.key != FORMAT_KEY]
    if not arrays:
        raise InputError(f"{origin}: holds no numeric arrays; text and cell arrays are not read")
    return Collection(origin, join(arrays, origin, ragged), tuple(paths))


def _by_position(items: Sequence[Any]) -> dict[str, Any]:
    """Name unnamed arrays `input`, `input2`, ... and `target`."""
    if len(items) == 1:
        return {"input": items[0]}
    names = [f"input{i}" if i > 1 else "input" for i in range(1, len(items))]
    return dict(zip([*names, "target"], items, strict=False))


def _open_files(patterns: Sequence[Path]) -> tuple[list[Array], list[Path]]:
    """The arrays of the files, and every file that holds some of their values."""
    prefixes: dict[Path, str] = {}
    for pattern in patterns:
        found = find_files(pattern)
        if not found:
            cause = "holds no data files" if pattern.is_dir() else "no such file"
            raise InputError(f"{pattern}: {cause}")
        prefixes |= found
    arrays = list(_read_all(prefixes))
    # A virtual data set and its sources may lie in one folder, and must not both be joined.
    borrowed = {
        (path, key)
        for array in arrays
        for path, key in array.borrowed
        if path != Path(array.origin).resolve()
    }
    if borrowed:
        arrays = [a for a in arrays if _stored_at(a, prefixes) not in borrowed]
    return arrays, [*prefixes, *{path for path, _ in borrowed}]


def _stored_at(array: Array, prefixes: Mapping[Path, str]) -> tuple[Path, str]:
    path = Path(array.origin)
    return path.resolve(), array.key.removeprefix(prefixes[path])


def find_files(pattern: Path) -> dict[Path, str]:
    """The files that a path, folder or pattern names, in natural order.

    Each comes with a prefix for its keys. This is the name of its subfolder, if it lies in one.
    """
    if pattern.is_dir():
        # Text files in a folder are usually notes and logs.
        suffixes = READERS.keys() - TEXT_SUFFIXES
        found = dict.fromkeys(pattern.glob("[!.]*"), "")
        found |= {path: f"{path.parent.name}/" for path in pattern.glob("[!.]*/[!.]*")}
        found = {path: prefix for path, prefix in found.items() if path.suffix.lower() in suffixes}
        # An XDMF file keeps its values in an HDF5 file of the same name.
        heavy = {path.with_suffix(".h5") for path in found if path.suffix.lower() == ".xdmf"}
        found = {path: prefix for path, prefix in found.items() if path not in heavy}
    elif pattern.exists():
        found = {pattern: ""}
    else:
        matches = [path for path in map(Path, glob.glob(str(pattern))) if path.exists()]
        found = {path: prefix for match in matches for path, prefix in find_files(match).items()}
    return dict(sorted(found.items(), key=lambda item: natural_order(str(item[0]))))


def _read_all(prefixes: Mapping[Path, str]) -> Iterator[Array]:
    """The arrays of many files, of which only the few that were used last stay open."""
    largest = max(1, *(path.stat().st_size for path in prefixes))
    kept_open = max(_OPEN_BYTES // largest, _FEWEST_OPEN_FILES)
    if all(map(is_mesh_file, prefixes)):
        # These are read whole and hold no handle, but they grow as they are decompressed.
        kept_open = max(kept_open // _MESH_COMPRESSION, _FEWEST_OPEN_FILES)
    else:
        kept_open = min(kept_open, _MOST_OPEN_FILES)
    opened = lru_cache(kept_open)(_read_file)

    def fetch(path: Path, number: int, index: Index) -> Values:
        return opened(path)[number].fetch(index)

    for path, prefix in prefixes.items():
        for number, array in enumerate(opened(path)):
            yield replace(array, key=prefix + array.key, fetch=partial(fetch, path, number))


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


def require_not_an_input(output: PathLike | None, *inputs: object) -> None:
    """Refuse an output that is one of the files to be read, since writing would destroy it.

    An input may be named in any way that `open_data` takes, or through a link. Those that stand
    for no file, like None, an array in memory or the name of a shipped model, are passed over.
    """
    if output is None or not Path(output).exists():
        return
    if any(path.exists() and path.samefile(output) for path in _files_behind(inputs)):
        raise InputError(f"{output} is also an input; write the result to another file")


def _files_behind(data: object) -> Iterator[Path]:
    if isinstance(data, Collection):
        yield from data.paths
    elif isinstance(data, np.memmap) and data.filename:
        yield Path(data.filename)
    elif isinstance(data, list | tuple | dict):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _files_behind(item)
    elif isinstance(data, str | os.PathLike):
        # A run's folder stands for the checkpoint in it.
        yield from Path(data).glob("*.safetensors")
        for path in find_files(Path(data)):
            yield path
            if path.suffix.lower() == ".xdmf":
                yield path.with_suffix(".h5")
            if path.suffix.lower() in (*HDF5_SUFFIXES, *NETCDF_SUFFIXES):
                # It may be a virtual data set. If it is damaged, reading it will say so.
                with suppress(InputError):
                    yield from open_data(path).paths
