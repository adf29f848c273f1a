"""Write named arrays in the format that a file's suffix names, whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Values, require_readable_size
from selfcompose.io.files import PathLike, atomic, require_new
from selfcompose.io.reading import FORMAT_KEY, FORMAT_VERSION

_HDF5 = (".h5", ".hdf5")
_SUFFIXES = (*_HDF5, ".npy", ".npz", ".mat", ".pt")
_MAX_MAT_BYTES = 2**31


def require_writable(path: Path, overwrite: bool) -> None:
    """Call before long work, so that a bad name does not waste it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: cannot write this kind of file; use {' '.join(_SUFFIXES)}")
    require_new(path, overwrite)


class Writer:
    """Collects arrays in memory. Subclasses stream them where the format allows."""

    def __init__(self, path: Path, scratch: Path, main: str) -> None:
        self.path, self.scratch, self.main = path, scratch, main
        self.arrays: dict[str, Any] = {}

    def create(self, key: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """Make room for an array, to be filled by assigning to slices of the result."""
        size = prod(shape) * np.dtype(dtype).itemsize
        require_readable_size(f"{self.path}: '{key}' (.h5 has no such limit)", size)
        if self.path.suffix.lower() == ".mat" and size >= _MAX_MAT_BYTES:
            raise InputError(f"{self.path}: '{key}' is past the 2 GiB of a .mat array; use .h5")
        self.arrays[key] = np.empty(shape, dtype)
        return self.arrays[key]

    def put(self, key: str, values: Values) -> None:
        self.create(key, values.shape, values.dtype)[...] = values

    def note(self, key: str, value: float) -> None:
        """Record a single number about the file."""
        self.put(key, np.asarray(value))

    def finish(self) -> None:
        with self.scratch.open("wb") as file:
            if self.path.suffix.lower() == ".npz":
                np.savez(file, **self.arrays)
            elif self.path.suffix.lower() == ".mat":
                from scipy.io import savemat

                savemat(file, self.arrays, long_field_names=True)
            else:
                import torch

                torch.save({key: torch.from_numpy(a) for key, a in self.arrays.items()}, file)


@dataclass
class _Discard:
    dtype: np.dtype[Any]

    def __setitem__(self, index: object, values: object) -> None:
        """The format has no place for these."""


class _NpyWriter(Writer):
    def create(self, key: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        if key != self.main:
            return _Discard(np.dtype(dtype))
        self.arrays[key] = np.lib.format.open_memmap(self.scratch, "w+", dtype, shape)
        return self.arrays[key]

    def finish(self) -> None:
        self.arrays.pop(self.main).flush()


class _Hdf5Writer(Writer):
    def __init__(self, path: Path, scratch: Path, main: str) -> None:
        import h5py

        super().__init__(path, scratch, main)
        self.file = h5py.File(scratch, "w")

    def create(self, key: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        return self.file.create_dataset(key, shape, dtype)

    def note(self, key: str, value: float) -> None:
        self.file.attrs[key] = value

    def finish(self) -> None:
        self.file.close()


@contextmanager
def open_writer(output: PathLike | None, main: str, overwrite: bool) -> Iterator[Writer]:
    """`main` is the key of the one array that a .npy file keeps.

    With no output, the arrays stay in the writer's `arrays`.
    """
    if output is None:
        yield Writer(Path("the result"), Path(), main)
        return
    path = Path(output)
    require_writable(path, overwrite)
    kinds = {".npy": _NpyWriter, **dict.fromkeys(_HDF5, _Hdf5Writer)}
    with atomic(path) as scratch:
        writer = kinds.get(path.suffix.lower(), Writer)(path, scratch, main)
        writer.note(FORMAT_KEY, FORMAT_VERSION)
        yield writer
        writer.finish()
