"""NetCDF's conventions for units, packing and missing values, and its classic file format.

The conventions are those of CF (https://cfconventions.org). They are honoured in any HDF5 file.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.core.grids import first_invalid
from selfcompose.io.arrays import Array, Index, MissingValuesError, Values
from selfcompose.io.axes import Axis, named_axis

type Attributes = Mapping[str, Any]

DEFAULT_FILL = 9.969209968386869e36
"""What NetCDF leaves in floating-point values that were never written (`NC_FILL_DOUBLE`)."""

_PACKING = ("scale_factor", "add_offset", "_Unsigned")


def as_text(attribute: Any) -> str:
    """An attribute that holds text, which files store as a string, as bytes or in an array."""
    value = np.ravel(attribute)[0] if np.size(attribute) == 1 else None
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return value.strip() if isinstance(value, str) else ""


def declared_axis(name: str, coordinates: Values | None, attributes: Attributes) -> Axis:
    """A dimension, given the values and attributes of its coordinate variable if it has one."""
    axis = named_axis(name, coordinates)
    letter = as_text(attributes.get("axis")).upper()
    if letter == "T" or " since " in as_text(attributes.get("units")):
        return axis._replace(role="time")
    return axis._replace(role="space") if letter in ("X", "Y", "Z") else axis


def decoded(stored: Array, attributes: Attributes) -> Array:
    """The array as its attributes define it: with its unit, and unpacked.

    Reading a part of it that has missing values is an error.
    """
    unit = as_text(attributes.get("units", attributes.get("unit"))) or None
    packing = {name: _single(attributes[name]) for name in _PACKING if name in attributes}
    rules = _rules_for_missing_values(attributes)
    if not packing and not rules:
        return replace(stored, unit=unit)

    def fetch(index: Index) -> Values:
        values = np.asarray(stored.fetch(index))
        _require_present(stored, values, index, rules, packing)
        return _unpacked(values, packing)

    dtype = _unpacked(np.zeros(1, stored.dtype), packing).dtype
    return replace(stored, dtype=dtype, fetch=fetch, unit=unit)


def _single(attribute: Any) -> Any:
    return as_text(attribute) or np.ravel(attribute)[0]


def _unpacked(values: Values, packing: Attributes) -> Values:
    if not packing:
        return values
    # Imported here because it is slow to load, and few files are packed.
    import xarray

    native = values.astype(values.dtype.newbyteorder("=")).ravel()
    packed = xarray.Dataset({"values": ("index", native, dict(packing))})
    return xarray.decode_cf(packed)["values"].to_numpy().reshape(values.shape)


def _rules_for_missing_values(attributes: Attributes) -> dict[str, Values]:
    """The attributes that mark values as missing. NaN needs no rule, since no job takes it."""
    names = ("_FillValue", "missing_value", "valid_min", "valid_max", "valid_range")
    rules = {name: np.ravel(attributes[name]) for name in names if name in attributes}
    return {
        name: marks
        for name, marks in rules.items()
        if marks.dtype.kind in "iuf" and not np.isnan(marks).all()
    }


def _require_present(
    array: Array, stored: Values, index: Index, rules: dict[str, Values], packing: Attributes
) -> None:
    """The rules apply to the values as they are stored, before scaling."""
    values = stored
    if packing.get("_Unsigned") == "true" and stored.dtype.kind == "i":
        values = stored.astype(f"u{stored.itemsize}")
    for name, marks in rules.items():
        # A mark is often written in double precision beside values in single precision.
        if values.dtype.kind == "f" or marks.dtype == stored.dtype:
            marks = marks.astype(values.dtype)
        if name in ("_FillValue", "missing_value"):
            missing = np.isin(values, marks)
        else:
            below = (values < marks[0]) & (name != "valid_max")
            missing = below | (values > marks[-1]) & (name != "valid_min")
        if missing.any():
            found = zip(array.shape, index, first_invalid(~missing), strict=True)
            position = tuple(range(size)[part][offset] for size, part, offset in found)
            raise MissingValuesError(
                f"{array} has missing values, the first at {position}: its {name} is "
                f"{', '.join(f'{mark:.6g}' for mark in marks)}; masked data are not supported, so "
                "fill them in or crop them away"
            )


def read_classic(path: Path) -> list[Array]:
    """The variables of a NetCDF-3 file, which is mapped into memory."""
    from scipy.io import netcdf_file

    with path.open("rb") as stream:
        if stream.read(4) == b"CDF\x05":
            raise InputError(
                f"{path}: is in the 64-bit data variant of classic NetCDF (CDF-5), which is not "
                "read; convert it with nccopy -k nc4"
            )
    file = netcdf_file(path, mmap=True)

    def fetch(name: str, index: Index) -> Values:
        # A copy, since SciPy cannot close the file while a view of it lives.
        return np.array(file.variables[name].data[index])

    def axis(name: str) -> Axis:
        scale = file.variables.get(name)
        if scale is None or scale.dimensions != (name,) or scale.data.dtype.kind not in "iuf":
            return declared_axis(name, None, {})
        return declared_axis(name, scale.data, scale._attributes)

    coordinates = set(file.dimensions)
    for variable in file.variables.values():
        coordinates.update(listed_coordinates(variable._attributes))
    arrays = []
    for name, variable in file.variables.items():
        dtype = variable.data.dtype
        stored = Array(
            str(path),
            name,
            variable.shape,
            dtype,
            partial(fetch, name),
            declared_axes=tuple(map(axis, variable.dimensions)),
            kind="coordinates" if name in coordinates else "values",
        )
        default = {"_FillValue": DEFAULT_FILL} if dtype.kind == "f" else {}
        arrays.append(decoded(stored, default | variable._attributes))
    return arrays


def listed_coordinates(attributes: Attributes) -> list[str]:
    """The names of the variables that a variable declares as its coordinates or cell bounds."""
    return [
        name for key in ("coordinates", "bounds") for name in as_text(attributes.get(key)).split()
    ]
