"""Write named arrays in the format that a file's suffix names, whole or not at all."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Values, require_readable_size
from selfcompose.io.files import PathLike, atomic, require_new
from selfcompose.io.reading import FORMAT_KEY, FORMAT_VERSION

_MAX_MAT_BYTES = 2**31
"""MATLAB's limit for one array in a file before v7.3."""

_ZEROS_BYTES = 2**22
"""How much of a .npy file is reserved with one call. It only bounds the memory."""


class _ScratchFile(io.FileIO):
    """A file that keeps a failure to write for `check` to raise, and discards what follows.

    HDF5 can crash the process when it closes a file after a failed write, and torch reports one as
    an internal error. So the libraries are never told.
    """

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = memoryview(data)
        size = rest.nbytes
        rest = rest.cast("B") if size else memoryview(b"")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        if rest:
            self.seek(len(rest), io.SEEK_CUR)
        return size

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error.with_traceback(None)
            return size or 0

    def check(self) -> None:
        if self.failure:
            raise self.failure


class Writer:
    """Collects arrays in memory, in `arrays`. Subclasses put them in a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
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
        """Store a whole array."""
        self.create(key, values.shape, values.dtype)[...] = values

    def note(self, key: str, value: float) -> None:
        """Record a single number about the file."""
        self.put(key, np.asarray(value))


class _FileWriter(Writer):
    """For .npz, .mat and .pt, which are written in one piece at the end."""

    def __init__(self, path: Path, file: _ScratchFile, main: str) -> None:
        super().__init__(path)
        self.file, self.main = file, main

    def finish(self) -> None:
        """Write what is still in memory. This is called only if all went well."""
        if self.path.suffix.lower() == ".npz":
            np.savez(self.file, **self.arrays)
        elif self.path.suffix.lower() == ".mat":
            from scipy.io import savemat

            savemat(self.file, self.arrays, long_field_names=True)
        else:
            import torch

            tensors = {key: torch.from_numpy(values) for key, values in self.arrays.items()}
            torch.save(tensors, self.file)

    def close(self) -> None:
        """Let go of the file, whether or not all went well."""


class _Streamed:
    """An array that goes to disk as it is filled.

    Callers hold this and not the array itself, so that the writer alone keeps the file open.
    """

    def __init__(
        self, writer: _FileWriter, key: str, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self.writer, self.key, self.shape, self.dtype = writer, key, shape, np.dtype(dtype)

    def __setitem__(self, index: Any, values: Any) -> None:
        if self.key in self.writer.arrays:
            self.writer.arrays[self.key][index] = values
            self.writer.file.check()


class _NpyWriter(_FileWriter):
    """Keeps the main array, and discards the others."""

    def create(self, key: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        store = _Streamed(self, key, tuple(map(int, shape)), dtype)
        if key == self.main:
            descr = np.lib.format.dtype_to_descr(store.dtype)
            header = {"descr": descr, "fortran_order": False, "shape": store.shape}
            np.lib.format.write_array_header_1_0(self.file, header)
            offset = self.file.tell()
            self._reserve(prod(shape) * store.dtype.itemsize)
            self.arrays[key] = np.memmap(self.file.name, store.dtype, "r+", offset, store.shape)
        return store

    def _reserve(self, size: int) -> None:
        """Claim the disk space now: a memory map that finds none kills the process."""
        zeros = memoryview(bytes(min(size, _ZEROS_BYTES)))
        for start in range(0, size, _ZEROS_BYTES):
            self.file.write(zeros[: size - start])
            self.file.check()

    def finish(self) -> None:
        self.arrays[self.main].flush()

    def close(self) -> None:
        # This drops the last reference to the memory map, which closes it.
        self.arrays.clear()


class _Hdf5Writer(_FileWriter):
    def __init__(self, path: Path, file: _ScratchFile, main: str) -> None:
        import h5py

        super().__init__(path, file, main)
        self.root = h5py.File(file, "w")

    def create(self, key: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        self.arrays[key] = self.root.create_dataset(key, shape, dtype)
        return _Streamed(self, key, shape, dtype)

    def note(self, key: str, value: float) -> None:
        self.root.attrs[key] = value

    def finish(self) -> None:
        """Closing the file writes what is left."""

    def close(self) -> None:
        self.arrays.clear()
        self.root.close()


_WRITERS = {
    **dict.fromkeys([".h5", ".hdf5"], _Hdf5Writer),
    ".npy": _NpyWriter,
    **dict.fromkeys([".npz", ".mat", ".pt"], _FileWriter),
}


def require_writable(path: Path, overwrite: bool) -> None:
    """Refuse an unknown suffix or a file that exists. Call it before long work, not after."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"{path}: cannot write this kind of file; use {' '.join(_WRITERS)}")
    require_new(path, overwrite)


@contextmanager
def open_writer(output: PathLike | None, main: str, overwrite: bool) -> Iterator[Writer]:
    """Yield a writer whose file appears when the block ends without an error.

    Args:
        output: The file. With None, the arrays stay in the writer's `arrays`.
        main: The key of the one array that a .npy file keeps.
        overwrite: Whether a file that exists may be replaced.
    """
    if output is None:
        yield Writer(Path("the result"))
        return
    path = Path(output)
    require_writable(path, overwrite)
    with atomic(path) as scratch, _ScratchFile(scratch, "w+") as file:
        # Another process may have finished this file before we had the lock.
        require_new(path, overwrite)
        with closing(_WRITERS[path.suffix.lower()](path, file, main)) as writer:
            writer.note(FORMAT_KEY, FORMAT_VERSION)
            yield writer
            writer.finish()
        file.check()
