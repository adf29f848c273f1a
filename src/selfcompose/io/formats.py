"""A reader for each file format. None of them runs code from the file."""

import pickle
import zipfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, Index, Values, require_readable_size
from selfcompose.io.text import read_grid

_MATLAB_NUMBERS = {"double", "single", "logical"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


def _read_npy(path: Path) -> list[Array]:
    return [Array.of(str(path), path.stem, np.lib.format.open_memmap(path, mode="r"))]


def _read_npz(path: Path) -> list[Array]:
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
    from selfcompose.io.hdf5 import read_hdf5

    return read_hdf5(path)


def _read_mat(path: Path) -> list[Array]:
    import h5py
    from scipy.io import loadmat, whosmat

    if h5py.is_hdf5(path):
        return _read_hdf5(path)
    kinds = {key: (shape, kind) for key, shape, kind in whosmat(path) if kind in _MATLAB_NUMBERS}
    values = 0
    for key, (shape, _) in kinds.items():
        values += int(np.prod(shape, dtype=float))
        require_readable_size(f"{path}: '{key}'", 8 * values)
    stored = loadmat(path, variable_names=list(kinds))
    # MATLAB stores whole-valued doubles as small integers.
    return [
        Array.of(str(path), key, stored[key].astype(float))
        if kind == "double" and stored[key].dtype.kind in "iu"
        else Array.of(str(path), key, stored[key])
        for key, (_, kind) in kinds.items()
    ]


def _read_torch(path: Path) -> list[Array]:
    import torch

    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise InputError(
            f"{path}: is damaged, or holds Python objects that could run code when loaded; "
            "save a dictionary of plain tensors"
        ) from None
    if isinstance(content, list | tuple):
        content = dict(enumerate(content))
    named = content if isinstance(content, dict) else {path.stem: content}
    tensors = {key: value for key, value in named.items() if isinstance(value, torch.Tensor)}
    for key, tensor in tensors.items():
        # A view can repeat a few stored values without end.
        if tensor.nbytes > tensor.untyped_storage().nbytes():
            require_readable_size(f"{path}: '{key}'", tensor.nbytes)
    return [Array.of(str(path), str(key), as_numpy(tensor)) for key, tensor in tensors.items()]


def as_numpy(values: Any) -> Values:
    """A tensor or array-like as an array, sharing memory where it can."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    narrow_float = values.is_floating_point() and values.element_size() < 4
    return np.asarray((values.float() if narrow_float else values).numpy(force=True))


READERS: dict[str, Callable[[Path], list[Array]]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mat": _read_mat,
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".nc"], _read_hdf5),
    **dict.fromkeys([".pt", ".pth"], _read_torch),
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat"], read_grid),
}
