"""A reader for each file format. None of them runs code from the file."""

import pickle
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, Index, Values, require_readable_size
from selfcompose.io.joining import stack_numbered_groups
from selfcompose.io.meshes import MESH_SUFFIXES, read_mesh_arrays
from selfcompose.io.netcdf import read_classic
from selfcompose.io.tables import read_grid

_MATLAB_NUMBERS = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}

_MAX_ENTRIES = 10**6
"""The most that is taken from a .pt file's nested lists, which can repeat each other endlessly."""


def _read_npy(path: Path) -> list[Array]:
    return [Array.of(str(path), path.stem, np.lib.format.open_memmap(path, mode="r"))]


def _read_npz(path: Path) -> list[Array]:
    """Only the headers are read now. An array is read whole when any of it is first needed."""

    @cache
    def load(key: str) -> Values:
        with np.load(path, allow_pickle=False) as file:
            return np.asarray(file[key])

    def fetch(key: str, index: Index) -> Values:
        return load(key)[index]

    arrays = []
    with zipfile.ZipFile(path) as archive:
        for name in filter(lambda name: name.endswith(".npy"), archive.namelist()):
            with archive.open(name) as member:
                if np.lib.format.read_magic(member) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(member)
            key = name.removesuffix(".npy")
            arrays.append(Array(str(path), key, shape, dtype, partial(fetch, key)))
            require_readable_size(str(arrays[-1]), arrays[-1].nbytes)
    return arrays


def _read_hdf5(path: Path) -> list[Array]:
    # Like the other libraries here, h5py is imported only for a file that needs it.
    from selfcompose.io.hdf5 import read_hdf5

    return read_hdf5(path)


def _read_netcdf(path: Path) -> list[Array]:
    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    return read_classic(path) if is_classic else _read_hdf5(path)


def _read_mat(path: Path) -> list[Array]:
    import h5py
    from scipy.io import loadmat, whosmat

    if h5py.is_hdf5(path):
        return _read_hdf5(path)
    kinds, values = {}, 0
    for key, shape, kind in whosmat(path):
        if kind in _MATLAB_NUMBERS or kind == "struct":
            kinds[key] = kind
            values += prod(map(int, shape))
            require_readable_size(f"{path}: '{key}'", 8 * values)
    stored = loadmat(path, variable_names=list(kinds))
    entries: list[tuple[str, Values]] = []
    for key, kind in kinds.items():
        # MATLAB stores whole-valued doubles as small integers.
        was_narrowed = kind == "double" and stored[key].dtype.kind in "iu"
        entries += _struct_fields(key, stored[key].astype(float) if was_narrowed else stored[key])
    return _nested_arrays(path, dict(entries))


def _struct_fields(key: str, value: object) -> Iterator[tuple[str, Values]]:
    """`data.coeff` becomes `data/coeff`, and `data(3).coeff` becomes `data_3/coeff`."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.names is None:
        yield key, value
        return
    for number, struct in enumerate(value.ravel(order="F"), start=1):
        group = key if value.size == 1 else f"{key}_{number}"
        for name in value.dtype.names:
            yield from _struct_fields(f"{group}/{name}", struct[name])


def _read_torch(path: Path) -> list[Array]:
    import torch

    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError(
            f"{path}: is damaged, or holds Python objects that could run code when loaded; "
            "save a dictionary of plain tensors"
        ) from None
    if isinstance(content, torch.Tensor):
        content = {path.stem: content}
    entries = {}
    for key, value in islice(_leaves("", content), _MAX_ENTRIES):
        # A view can repeat a few stored values without end.
        if isinstance(value, torch.Tensor) and value.nbytes > value.untyped_storage().nbytes():
            require_readable_size(f"{path}: '{key}'", value.nbytes)
        if isinstance(value, torch.Tensor | int | float):
            entries[key] = as_numpy(value)
    return _nested_arrays(path, entries)


def _leaves(key: str, content: object) -> Iterator[tuple[str, object]]:
    """All that nested dictionaries and lists hold, under keys like `data/coeff`."""
    if isinstance(content, list | tuple) and not all(isinstance(c, int | float) for c in content):
        content = dict(enumerate(content))
    if not isinstance(content, dict) or not content:
        yield key, content
        return
    for name, value in content.items():
        yield from _leaves(f"{key}/{name}" if key else str(name), value)


def _nested_arrays(path: Path, entries: dict[str, Values]) -> list[Array]:
    """If there are maps at the top level, then what is nested beside them is secondary."""
    arrays = [Array.of(str(path), key, values) for key, values in entries.items()]
    if any("/" not in array.key and array.long_axes > 1 for array in arrays):
        arrays = [replace(a, kind="secondary") if "/" in a.key else a for a in arrays]
    return stack_numbered_groups(arrays)


def as_numpy(values: Any) -> Values:
    """A tensor or array-like as an array, sharing memory where it can. A mask is kept."""
    if any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values])):
        return np.ma.asarray(values)
    if not hasattr(values, "detach"):
        return np.asarray(values)
    # NumPy has no bfloat16, and no floats of eight bits.
    is_narrow_float = values.is_floating_point() and values.element_size() < 4
    return np.asarray((values.float() if is_narrow_float else values).numpy(force=True))


HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")

READERS: dict[str, Callable[[Path], list[Array]]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mat": _read_mat,
    **dict.fromkeys(HDF5_SUFFIXES, _read_hdf5),
    **dict.fromkeys(NETCDF_SUFFIXES, _read_netcdf),
    **dict.fromkeys([".pt", ".pth"], _read_torch),
    **dict.fromkeys(MESH_SUFFIXES, read_mesh_arrays),
    **dict.fromkeys(TEXT_SUFFIXES, read_grid),
}
"""The reader for each suffix, in lower case."""
