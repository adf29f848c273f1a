"""HDF5, and the formats that are built on it: MATLAB v7.3, NetCDF-4 and the Well's."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import ceil, prod
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io import netcdf, the_well
from selfcompose.io.arrays import Array, Index, Values
from selfcompose.io.axes import Axis
from selfcompose.io.joining import stack_numbered_groups

# Adds zstd, Blosc, LZ4 and other filters. If netCDF4 was imported first, HDF5 has found that
# package's filters, which fail under h5py, so these must replace them.
hdf5plugin.register(force=True)

_MAX_COMPRESSION = 2000
"""Deflate compresses by at most 1032 to 1, so past this ratio values may be unwritten."""

_ALWAYS_PLAUSIBLE_BYTES = 2**28
"""An array this small is safe to read, however little of it is stored. Set by hand."""

_MAX_SCALE_POINTS = 2**24
"""Longer coordinate variables are not read to check their spacing. It only bounds the memory."""


def read_hdf5(path: Path) -> list[Array]:
    """The numeric datasets, and the file's own numeric attributes."""
    file = h5py.File(path, "r")
    numbers = [
        Array.of(str(path), key, np.asarray(value))
        for key, value in file.attrs.items()
        if isinstance(value, np.number)
    ]
    with path.open("rb") as stream:
        is_matlab = stream.read(6) == b"MATLAB"
    datasets = _datasets(path, file)
    # Many datasets share each dimension, so its coordinates are read once.
    scale_axis = cache(_scale_axis)
    coordinates: set[str] = set()
    linked: set[str] = set()
    arrays = []
    for key, data in datasets.items():
        attributes = _attributes(data)
        array = netcdf.decoded(_stored_array(path, key, data), attributes)
        if "DIMENSION_LIST" in attributes or "DIMENSION_LABELS" in attributes:
            axes = (scale_axis(d[0]) if len(d) else _labelled_axis(d.label) for d in data.dims)
            array = replace(array, declared_axes=tuple(axes))
        if is_matlab or "MATLAB_class" in attributes:
            # MATLAB stores arrays by columns, so HDF5 sees their axes in reverse.
            array = array.transposed(range(data.ndim)[::-1])
        arrays.append(array)
        group = key.removesuffix(key.rpartition("/")[2])
        coordinates.update(group + name for name in netcdf.listed_coordinates(attributes))
        coordinates.update([key] if data.is_scale else [])
        linked.update(name for source, name in array.borrowed if source == path.resolve())
    linked.update(name for key, data in datasets.items() if (name := data.name[1:]) != key)
    arrays = [replace(a, kind="secondary") if a.key in linked else a for a in arrays]
    arrays = [replace(a, kind="coordinates") if a.key in coordinates else a for a in arrays]
    if the_well.is_from_the_well(file):
        arrays = [the_well.with_declared_axes(file, array) for array in arrays]
    return numbers + stack_numbered_groups(arrays)


def _links(path: Path, file: h5py.File) -> dict[str, object]:
    """Every name in the file. A link to another file is refused before any link is followed."""
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            raise _leaves_the_file(path, name)
    return links


def _leaves_the_file(path: Path, name: str) -> InputError:
    return InputError(f"{path}: '{name}' links to another file; open that file itself")


def _datasets(path: Path, file: h5py.File) -> dict[str, h5py.Dataset]:
    """The numeric datasets under each of their names, which includes those of soft links."""
    # MATLAB keeps the insides of cells and objects under names that start with '#'.
    links = {name: link for name, link in _links(path, file).items() if not name.startswith("#")}
    items = {name: file[name] for name, link in links.items() if isinstance(link, h5py.HardLink)}
    stored = {name: item for name, item in items.items() if _is_numeric(item)}
    aliases = [name for name in links if name not in items]
    names = {item: name for name, item in items.items()} if aliases else {}
    datasets = dict(stored)
    for alias in aliases:
        target = names.get(file.get(alias))
        if target in stored:
            datasets[alias] = stored[target]
        elif target is not None:
            inside = (name for name in stored if name.startswith(f"{target}/"))
            datasets |= {alias + name.removeprefix(target): stored[name] for name in inside}
    return datasets


def _is_numeric(item: object) -> bool:
    return (
        isinstance(item, h5py.Dataset)
        and item.shape is not None
        and (item.dtype.kind in "biufc" or item.dtype.names == ("real", "imag"))
        and item.attrs.get("MATLAB_class") != b"char"
    )


def _attributes(data: h5py.Dataset) -> netcdf.Attributes:
    """NetCDF states its default fill value as a property of the dataset, and not an attribute."""
    if data.dtype.kind == "f" and float(data.fillvalue) == netcdf.DEFAULT_FILL:
        return {"_FillValue": netcdf.DEFAULT_FILL, **data.attrs}
    return data.attrs


def _scale_axis(scale: h5py.Dataset) -> Axis:
    # NetCDF writes a scale with no values for a dimension that has no coordinates.
    has_values = scale.id.get_storage_size() and scale.ndim == 1 and scale.dtype.kind in "iuf"
    values = scale[()] if has_values and scale.size <= _MAX_SCALE_POINTS else None
    return netcdf.declared_axis(scale.name.rpartition("/")[2], values, scale.attrs)


def _labelled_axis(label: str) -> Axis:
    return netcdf.declared_axis(label, None, {})


def _stored_array(path: Path, key: str, data: h5py.Dataset) -> Array:
    is_compound = data.dtype.names is not None

    def fetch(index: Index) -> Values:
        values: Values = data[index]
        return values["real"] + 1j * values["imag"] if is_compound else values

    dtype = np.result_type(data.dtype["real"], np.complex64) if is_compound else data.dtype
    return Array(str(path), key, data.shape, dtype, fetch, borrowed=tuple(_sources(path, data)))


def _sources(path: Path, data: h5py.Dataset) -> Iterator[tuple[Path, str]]:
    """The datasets that a virtual one is made of, after checking that all of its values exist.

    HDF5 itself gives zeros, without a word, for a part that is missing.
    """
    name = data.name[1:]
    if data.external:
        raise _leaves_the_file(path, name)
    if not data.is_virtual:
        _require_written(path, data)
        return
    mappings = data.virtual_sources()
    if sum(mapping.vspace.get_select_npoints() for mapping in mappings) < data.size:
        raise InputError(f"{path}: '{name}' is a virtual data set with parts that have no source")
    folder = path.absolute().parent
    for file_name, key in dict.fromkeys((m.file_name, m.dset_name) for m in mappings):
        source = path if file_name == "." else folder / file_name
        if Path(file_name).is_absolute() and not source.exists():
            # As HDF5 does, so that a folder can be moved.
            source = folder / source.name
        if not source.resolve().is_relative_to(folder.resolve()) and source != path:
            raise InputError(f"{path}: '{name}' links to another file outside its folder, {source}")
        lacking = InputError(f"{path}: '{name}' needs '{key}' in {source}, which is missing")
        if not source.is_file():
            raise lacking
        with h5py.File(source, "r") as file:
            _links(source, file)
            if key not in file:
                raise lacking
            yield source.resolve(), key.lstrip("/")
            yield from _sources(source, file[key])


def _require_written(path: Path, data: h5py.Dataset) -> None:
    stored = data.id.get_storage_size()
    if data.nbytes <= max(_ALWAYS_PLAUSIBLE_BYTES, _MAX_COMPRESSION * stored):
        return
    if data.chunks:
        chunks = prod(ceil(size / side) for size, side in zip(data.shape, data.chunks, strict=True))
        if data.id.get_num_chunks() == chunks:
            return
    raise InputError(
        f"{path}: '{data.name[1:]}' claims {data.nbytes / 2**30:,.1f} GiB but the file holds "
        f"{stored:,} bytes of it; it is damaged or was never finished"
    )
