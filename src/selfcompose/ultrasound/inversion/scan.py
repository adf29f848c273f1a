"""Read the datasets of a scan in the frequency domain, and check their shapes and values."""

from dataclasses import dataclass

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import first_invalid
from selfcompose.io.arrays import Array, Values
from selfcompose.io.maps import read_positions
from selfcompose.io.reading import Collection
from selfcompose.ultrasound.waves.acoustics import WATER

MAX_ELEMENTS = 2048
"""A bound on memory, since a solve holds the field of every element at once."""


@dataclass(frozen=True, eq=False)
class Scan:
    """A scan as its file states it, before any of it is compared with physics."""

    origin: str
    """The file's name, for messages."""
    data: Values
    """Complex, by (frequency, source, element). It may hold anything at pairs that are not used."""
    frequencies: Values
    """In Hz, in the file's order."""
    elements: Values
    """Positions in metres, by (element, axis)."""
    sources: Values
    """For each source, the number of its element. This may have been counted from 1."""
    background: float
    """The water's speed in m/s."""
    measured: Values
    """Booleans by (source, element). All are true unless the file has the dataset `measured`."""

    def require_finite(self, pairs: Values) -> None:
        """Refuse NaN and infinity at `pairs`, which are booleans by (source, element)."""
        valid = np.isfinite(self.data) | ~pairs
        if not valid.all():
            raise InputError(
                f"{self.origin}: 'data' must be finite, but is not at {first_invalid(valid)}. To "
                f"leave values out, name their element in {keyword('dead')}, or mark their pair "
                "false in a dataset 'measured' of shape (source, element)"
            )


def read_scan(file: Collection, background: float | None = None) -> Scan:
    """Read a scan. If `background` is given, it replaces the water's speed in the file."""
    data, frequencies, sources = map(file.get, ("data", "frequencies", "sources"))
    elements = read_positions({"elements": file.get("elements").read()}, 2)
    hertz, numbers = frequencies.read().ravel().astype(float), sources.read().ravel()
    shape = (len(hertz), len(numbers), len(elements))
    if (
        data.shape not in (shape, (1, *shape))
        or data.dtype.kind != "c"
        or len(elements) > MAX_ELEMENTS
    ):
        raise InputError(
            f"{data} is {data.dtype} of shape {data.shape}, but must be complex and shaped "
            f"(frequency, source, element) = {shape}, with at most {MAX_ELEMENTS} elements"
        )
    _require(frequencies, (hertz > 0) & (hertz < np.inf), "positive, in Hz")
    # Numbers that run up to the count of elements pass for now, as they may be counted from 1.
    first = int(numbers.min() >= 1)
    in_range = np.isin(numbers, range(first, first + len(elements)))
    _require(sources, in_range, f"whole, from 0 to {len(elements) - 1}")
    return Scan(
        origin=file.origin,
        data=data.read().reshape(shape).astype(complex),
        frequencies=hertz,
        elements=elements,
        sources=numbers.astype(int),
        background=background or _stated_background(file),
        measured=_measured_pairs(file, shape[1:]),
    )


def _stated_background(file: Collection) -> float:
    stated = file.find("background")
    if stated is None:
        return WATER
    speed = float(stated.read().flat[0])
    if not 0 < speed < np.inf:
        raise InputError(f"{stated} is {speed:g}, but must be the water's speed in m/s")
    return speed


def _measured_pairs(file: Collection, shape: tuple[int, int]) -> Values:
    measured = file.find("measured")
    if measured is None:
        return np.ones(shape, bool)
    if measured.shape != shape:
        raise InputError(
            f"{measured} has shape {measured.shape}, but must be (source, element) = {shape}"
        )
    # MATLAB and NetCDF store booleans as small integers.
    values = measured.read()
    _require(measured, np.isin(values, (0, 1)), "true or false")
    return values.astype(bool)


def _require(array: Array, valid: Values, rule: str) -> None:
    if not valid.all():
        raise InputError(f"{array} must be {rule}, but is not at {first_invalid(valid)}")
