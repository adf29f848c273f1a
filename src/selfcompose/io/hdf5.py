"""HDF5, and what is built on it: MATLAB v7.3 and NetCDF-4."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, Index, Values
from selfcompose.io.names import natural_order, without_numbers

# Deflate compresses by at most 1032 to 1, so past this the values were never written.
_MAX_COMPRESSION = 2000
_ALWAYS_PLAUSIBLE_BYTES = 2**28


def read_hdf5(path: Path) -> list[Array]:
    """The numeric datasets, and the file's own numeric attributes."""
    file = h5py.File(path, "r")
    numbers = [
        Array.of(str(path), key, np.asarray(value))
        for key, value in file.attrs.items()
        if isinstance(value, np.number)
    ]
    return numbers + _stack_sample_groups([_array(path, data) for data in _datasets(path, file)])


def _datasets(path: Path, file: h5py.File) -> Iterator[h5py.Dataset]:
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        # MATLAB keeps the insides of cells and objects under names that start with '#'.
        if name.startswith("#") or isinstance(link, h5py.SoftLink):
            continue
        item = None if isinstance(link, h5py.ExternalLink) else file[name]
        is_data = isinstance(item, h5py.Dataset)
        if item is None or (is_data and (item.is_virtual or item.external)):
            raise InputError(f"{path}: '{name}' links to another file; open that file itself")
        numeric = is_data and (item.dtype.kind in "biufc" or item.dtype.names == ("real", "imag"))
        if numeric and item.shape is not None and item.attrs.get("MATLAB_class") != b"char":
            yield item


def _array(path: Path, data: h5py.Dataset) -> Array:
    compound = data.dtype.names is not None

    def fetch(index: Index) -> Values:
        values: Values = data[index]
        return values["real"] + 1j * values["imag"] if compound else values

    dtype = np.result_type(data.dtype["real"], np.complex64) if compound else data.dtype
    array = Array(str(path), data.name.lstrip("/"), data.shape, dtype, fetch)
    stored = data.id.get_storage_size()
    if array.nbytes > max(_ALWAYS_PLAUSIBLE_BYTES, _MAX_COMPRESSION * stored):
        raise InputError(
            f"{array} claims {array.nbytes / 2**30:,.1f} GiB but the file holds "
            f"{stored:,} bytes of it; it is damaged or was never finished"
        )
    if "MATLAB_class" in data.attrs or data.file.userblock_size == 512:
        return array.transposed(range(data.ndim)[::-1])
    return array


def _stack_sample_groups(arrays: list[Array]) -> list[Array]:
    """`Sample_0/input`, `Sample_1/input`, ... become one array `input`."""
    families = defaultdict(list)
    for array in sorted(arrays, key=lambda array: natural_order(array.key)):
        group, _, name = array.key.rpartition("/")
        families[without_numbers(group), name].append(array)
    names = [name for _, name in families]
    result = []
    for (group, name), members in families.items():
        if len(members) == 1 or len({member.shape for member in members}) > 1:
            result += members
        else:
            key = name if names.count(name) == 1 else f"{group}/{name}"
            result.append(replace(members[0], key=key, files=tuple(members)).by_file())
    return result
