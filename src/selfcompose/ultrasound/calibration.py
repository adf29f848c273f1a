"""`calibrate`: find the conventions of others' wave fields, from the water at each source."""

from dataclasses import dataclass
from itertools import product
from math import pi
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from selfcompose.core.errors import InputError
from selfcompose.core.quantities import FREQUENCY, LENGTH, SPEED, Quantity, in_si
from selfcompose.io.arrays import Values, require_finite
from selfcompose.io.files import PathLike
from selfcompose.io.maps import FIELD_KEYS, SPEED_KEYS, open_maps
from selfcompose.io.reading import Data
from selfcompose.io.writing import open_writer, require_writable
from selfcompose.ultrasound.simulation import simulate
from selfcompose.ultrasound.waves.acoustics import WATER
from selfcompose.ultrasound.waves.sources import green

_WINDOW = (1.5, 8.0)
"""Cells from a source. Nearer, solvers differ in how they spread it; farther, tissue shows."""
_UNLIKE_WATER = 0.25
_SAME_MEDIUM = 0.2


@dataclass(frozen=True)
class Calibration:
    """The fields are `scale` times ours, or with `conjugate`, times their complex conjugate."""

    conjugate: bool
    scale: complex
    elements: Values
    """The sources' places in metres."""
    difference: float
    """Between the first field and our simulation of it, relative to that field."""

    def summary(self) -> dict[str, Any]:
        return {
            "time_convention": "exp(+iωt)" if self.conjugate else "exp(-iωt)",
            "scale": [self.scale.real, self.scale.imag],
            "sources": len(self.elements),
            "radius": float(np.linalg.norm(self.elements, axis=1).mean()),
            "difference": self.difference,
        }


def calibrate(
    speed: Data,
    fields: Data,
    output: PathLike | None = None,
    *,
    spacing: Quantity,
    frequency: Quantity,
    background: Quantity = WATER,
    overwrite: bool = False,
) -> Calibration:
    """`fields` are those of the first map in `speed`, one for each source.

    Writes `source`, their fields in water in the same conventions, which wave models train on.
    """
    if output is not None:
        require_writable(Path(output), overwrite)
    medium, waves = open_maps(speed, SPEED_KEYS, None, 2), open_maps(fields, FIELD_KEYS, None, 2)
    if waves.grid != medium.grid or waves.array.dtype.kind != "c":
        raise InputError(f"{waves.array} must be complex fields on the grid of {medium.array}")
    step, hertz = in_si("spacing", spacing, LENGTH), in_si("frequency", frequency, FREQUENCY)
    wavenumber = 2 * pi * hertz * step / in_si("background", background, SPEED)
    conjugate = min((False, True), key=lambda c: _fit(_ours(waves.read(0), c), wavenumber)[2])
    points, gains, misfits = map(
        np.array, zip(*(_fit(_ours(field, conjugate), wavenumber) for field in waves), strict=True)
    )
    gain = complex(np.median(gains.real), np.median(gains.imag))
    if not max(misfits.max(), np.abs(gains / gain - 1).max()) < _UNLIKE_WATER:
        raise InputError(
            f"{waves.array} is not one point source of equal strength in water for each field; "
            "check --spacing, --frequency and --background, and that the sources lie in the map"
        )
    elements = (points - (np.array(waves.grid) - 1) / 2) * step
    scan = {"spacing": spacing, "frequency": frequency, "background": background}
    first = _ours(waves.read(0), conjugate) / gain
    difference = _require_same_orientation(medium.read(0), first, elements[:1], scan)
    if output is not None:
        with open_writer(output, "source", overwrite) as writer:
            writer.put("elements", elements)
            source = writer.create("source", (len(points), *waves.grid), np.complex64)
            for row, point in enumerate(points):
                distances = np.hypot(*(np.indices(waves.grid) - point[:, None, None]))
                source[row] = _ours(gain * green(distances, wavenumber, 2), conjugate)
    return Calibration(conjugate, gain.conjugate() if conjugate else gain, elements, difference)


def _ours(field: Values, conjugate: bool) -> Values:
    return field.conj() if conjugate else field


def _fit(field: Values, wavenumber: float) -> tuple[Values, complex, float]:
    """The place and the strength of the source at a field's peak, and what they leave unfitted."""
    require_finite("a field", field[None])
    peak = np.array(np.unravel_index(np.abs(field).argmax(), field.shape), float)
    reach = np.hypot(*(np.indices(field.shape) - peak[:, None, None]))
    near = (_WINDOW[0] < reach) & (reach < _WINDOW[1])
    cells, size = np.argwhere(near), np.linalg.norm(field[near].astype(complex)) or 1.0
    seen = field[near] / size

    def fitted(point: Values) -> tuple[Values, complex]:
        water = green(np.hypot(*(cells - point).T), wavenumber, 2)
        gain = np.vdot(water, seen) / np.vdot(water, water)
        return (seen - gain * water).view(float), gain

    point = least_squares(lambda point: fitted(point)[0], peak, bounds=(peak - 1, peak + 1)).x
    residual, gain = fitted(point)
    return point, complex(gain * size), float(np.linalg.norm(residual)) if gain else np.inf


def _require_same_orientation(
    speed: Values, field: Values, element: Values, scan: dict[str, Any]
) -> float:
    differences = {}
    for swap, down, across in product((False, True), (1, -1), (1, -1)):
        turned = (speed.T if swap else speed)[::down, ::across]
        if turned.shape == field.shape:
            ours = simulate(turned.copy(), elements=element, fields=True, **scan).arrays["field"]
            name = f"speed{'.swapaxes(-1, -2)' * swap}[..., ::{down}, ::{across}]"
            differences[name] = float(np.linalg.norm(ours - field) / np.linalg.norm(field))
    as_given, best = next(iter(differences.values())), min(differences, key=differences.__getitem__)
    if differences[best] < min(as_given / 2, _SAME_MEDIUM):
        raise InputError(f"the speeds are turned against the fields; save them as {best}")
    if not as_given < _SAME_MEDIUM:
        raise InputError(f"the fields differ by {as_given:.0%} from those of the first speed map")
    return as_given
