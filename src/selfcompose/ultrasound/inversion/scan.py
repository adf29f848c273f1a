"""A scan in the frequency domain, and the checks on the datasets that every scan has."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import first_invalid
from selfcompose.io.arrays import Array, Values
from selfcompose.io.maps import read_positions
from selfcompose.io.reading import Collection
from selfcompose.ultrasound.inversion.layout import Layout
from selfcompose.ultrasound.waves.acoustics import WATER

MAX_ELEMENTS = 2048
"""A bound on memory, since a solve holds the field of every element at once."""
POSITIONS = ("elements", "transducerPositionsXY")
"""Their keys in our layout, and in the MATLAB files of Ali and others (2024)."""


@dataclass(frozen=True, eq=False)
class Header:
    """What a file states beside its measurements, before any of it is compared with physics."""

    origin: str
    """The file's name, for messages."""
    layout: Layout
    sources: Values
    """For each source, the number of its element. This may have been counted from 1."""
    stated_speed: float | None
    """The water's speed in m/s, if the file has one."""
    background: float
    """The first guess at that speed."""
    measured: Values
    """Booleans by (source, element). All are true unless the file has the dataset `measured`."""

    @property
    def elements(self) -> Values:
        return self.layout.elements


@dataclass(frozen=True, eq=False)
class Scan(Header):
    data: Values
    """Complex, by (frequency, source, element). It may hold anything at pairs that are not used."""
    frequencies: Values
    """In Hz, in the file's order."""
    from_traces: bool = False
    spoilt: dict[str, Values] = field(default_factory=dict)
    """For each flaw that only traces show, like "clipped", booleans by (source, element)."""
    corrections: Sequence[str] = ()

    def require_finite(self, pairs: Values) -> None:
        """Refuse NaN and infinity at `pairs`, which are booleans by (source, element)."""
        valid = np.isfinite(self.data) | ~pairs
        if not valid.all():
            raise InputError(
                f"{self.origin}: 'data' must be finite, but is not at {first_invalid(valid)}. To "
                f"leave values out, name their element in {keyword('dead')}, or mark their pair "
                "false in a dataset 'measured' of shape (source, element)"
            )


def read_header(file: Collection, background: float | None = None) -> Header:
    """If `background` is given, it is the first guess at the water's speed."""
    positions = next(filter(None, map(file.find, POSITIONS)), None) or file.get(POSITIONS[0])
    elements = read_positions(Collection(file.origin, {"elements": positions}), 2)
    if not 2 < len(elements) <= MAX_ELEMENTS:
        raise InputError(f"{positions} must hold from 3 to {MAX_ELEMENTS} elements")
    numbers = np.arange(len(elements))
    if sources := file.find("sources"):
        numbers = sources.read().ravel()
        # Numbers that run up to the count of elements pass for now, as they may be counted from 1.
        first = int(numbers.min() >= 1)
        in_range = np.isin(numbers, range(first, first + len(elements)))
        require(sources, in_range, f"whole, from 0 to {len(elements) - 1}")
    stated = _stated_background(file)
    return Header(
        origin=file.origin,
        layout=Layout(elements),
        sources=numbers.astype(int),
        stated_speed=stated,
        background=background or stated or WATER,
        measured=_measured_pairs(file, (len(numbers), len(elements))),
    )


def read_spectra(file: Collection, header: Header, wanted: Sequence[float] | None = None) -> Scan:
    """Read `data`, at the frequencies `wanted` or else at all that it has."""
    data, frequencies = map(file.get, ("data", "frequencies"))
    hertz = frequencies.read().ravel().astype(float)
    shape = (len(hertz), *header.measured.shape)
    if data.shape not in (shape, (1, *shape)) or data.dtype.kind != "c":
        raise InputError(
            f"{data} is {data.dtype} of shape {data.shape}, but must be complex and shaped "
            f"(frequency, source, element) = {shape}. Unless every element sends, in order, "
            "'sources' must name those that do"
        )
    require(frequencies, (hertz > 0) & (hertz < np.inf), "positive, in Hz")
    matches = np.isclose(hertz, np.array(hertz if wanted is None else wanted)[:, None], rtol=1e-6)
    if wanted is not None and not matches.any(axis=1).all():
        raise InputError(
            f"{frequencies} lacks {wanted[matches.any(axis=1).argmin()]:g} Hz; it holds "
            f"{', '.join(f'{value:g}' for value in hertz)}"
        )
    kept = matches.any(axis=0)
    values = data.read().reshape(shape)[kept].astype(complex)
    return Scan(**vars(header), data=values, frequencies=hertz[kept])


def _stated_background(file: Collection) -> float | None:
    stated = file.find("background")
    if stated is None:
        return None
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
    require(measured, np.isin(values, (0, 1)), "true or false")
    return values.astype(bool)


def require(array: Array, valid: Values, rule: str) -> None:
    if not valid.all():
        raise InputError(f"{array} must be {rule}, but is not at {first_invalid(valid)}")
