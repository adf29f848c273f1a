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
from selfcompose.io.arrays import Array, Index, Values
from selfcompose.io.axes import Axis, named_axis

type Attributes = Mapping[str, Any]

DEFAULT_FILL = 9.969209968386869e36
"""What NetCDF leaves in floating-point values that were never written (`NC_FILL_DOUBLE`)."""

_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_MISSING = ("_FillValue", "missing_value", "valid_min", "valid_max", "valid_range")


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

    Missing values are masked.
    """
    unit = as_text(attributes.get("units", attributes.get("unit"))) or None
    packing = {name: _single(attributes[name]) for name in _PACKING if name in attributes}
    rules = {name: np.ravel(attributes[name]) for name in _MISSING if name in attributes}
    rules = {name: marks for name, marks in rules.items() if marks.dtype.kind in "iuf"}
    if not packing and not rules:
        return replace(stored, unit=unit)

    def fetch(index: Index) -> Values:
        values = np.asarray(stored.fetch(index))
        missing, unpacked = _missing(values, rules, packing), _unpacked(values, packing)
        return np.ma.array(unpacked, mask=missing) if missing.any() else unpacked

    # The default fill value comes first in `_MISSING`, and is the least likely cause.
    causes = [
        f"its {name} is {', '.join(f'{mark:.6g}' for mark in marks)}"
        for name, marks in reversed(rules.items())
    ]
    return replace(
        stored,
        dtype=_unpacked(np.zeros(1, stored.dtype), packing).dtype,
        fetch=fetch,
        unit=unit,
        missing=", and ".join(causes) or None,
        nan_is_missing=any(np.isnan(marks).any() for marks in rules.values()),
    )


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


def _missing(stored: Values, rules: dict[str, Values], packing: Attributes) -> Values:
    """The rules apply to the values as they are stored, before scaling. None of them finds NaN."""
    values, missing = stored, np.zeros(stored.shape, bool)
    if packing.get("_Unsigned") == "true" and stored.dtype.kind == "i":
        values = stored.astype(f"u{stored.itemsize}")
    for name, marks in rules.items():
        # A mark is often written in double precision beside values in single precision.
        if values.dtype.kind == "f" or marks.dtype == stored.dtype:
            marks = marks.astype(values.dtype)
        if name in ("_FillValue", "missing_value"):
            missing |= np.isin(values, marks)
        else:
            missing |= (values < marks[0]) & (name != "valid_max")
            missing |= (values > marks[-1]) & (name != "valid_min")
    return missing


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
