"""`calibrate`: find the conventions of wave fields that someone else computed.

Near its source, a field is that of a point source in water. Fitting one there gives the source's
place, its complex strength, and the sign of time.
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.quantities import FREQUENCY, LENGTH, SPEED, Quantity, in_si
from selfcompose.core.tensors import to_tensor
from selfcompose.io.arrays import Values, require_finite
from selfcompose.io.files import PathLike
from selfcompose.io.maps import FIELD_KEYS, SPEED_KEYS, open_maps
from selfcompose.io.reading import Data, require_not_an_input
from selfcompose.io.writing import open_writer, require_writable
from selfcompose.ultrasound.simulation import simulate
from selfcompose.ultrasound.waves.acoustics import Acoustics
from selfcompose.ultrasound.waves.sources import green

_WINDOW = (1.5, 8.0)
"""The distances from a source, in cells, between which its field is fitted.

Nearer, solvers differ in how they spread a point source. Farther, the tissue's echoes show.
"""
_UNLIKE_WATER = 0.25
"""The fit's relative misfit, or spread of strengths, from which fields are refused.

Like the next, it is a judgement: above what solvers differ by, and below what a slip causes.
"""
_SAME_MEDIUM = 0.2
"""The relative difference from our own simulation, up to which a field belongs to a map."""


@dataclass(frozen=True, repr=False)
class Calibration:
    """What `calibrate` returns.

    Attributes:
        conjugate: Whether the fields' time goes as exp(+iωt), which is the opposite of ours.
        scale: The fields are this times ours, or with `conjugate`, times our conjugates.
        elements: The sources' coordinates in metres from the map's centre, shaped (source, 2).
        difference: Between the first field and our simulation of it, relative to that field.
        background: The water's speed in m/s, as given or as read from the map's border.
    """

    conjugate: bool
    scale: complex
    elements: Values
    difference: float
    background: float

    def summary(self) -> dict[str, Any]:
        """The figures that the command prints."""
        return {
            "time_convention": "exp(+iωt)" if self.conjugate else "exp(-iωt)",
            "scale": [self.scale.real, self.scale.imag],
            "sources": len(self.elements),
            "radius": float(np.linalg.norm(self.elements, axis=1).mean()),
            "background": self.background,
            "difference": self.difference,
        }

    def __repr__(self) -> str:
        return (
            f"Calibration({len(self.elements)} sources, conjugate={self.conjugate}, scale "
            f"{self.scale:.4g}, background {self.background:g} m/s, "
            f"difference {self.difference:.2g})"
        )


def calibrate(
    speed: Data,
    fields: Data,
    output: PathLike | None = None,
    *,
    spacing: Quantity,
    frequency: Quantity,
    background: Quantity | None = None,
    overwrite: bool = False,
) -> Calibration:
    """Find the sign of time, the scale and the sources of wave fields that do not state them.

    Args:
        speed: Sound speed in m/s, shaped (x, y), as an array or a file. Of a stack of maps, the
            first is used.
        fields: That map's complex total fields, shaped (source, x, y). Each source must lie in
            water, within the map.
        output: A file for `source`, which is the fields in plain water in the same conventions,
            and which neural operators take as an input. Unless it is `.npy`, it also holds
            `elements` and `background`.
        spacing: Between the map's points, in metres or like "0.5mm".
        frequency: In Hz or like "500kHz".
        background: The water's speed in m/s. By default it is read from the map's border.
        overwrite: Whether a file that exists may be replaced.

    Returns:
        The conventions, and how well the first field agrees with our simulation of it.

    Example:
        ```python
        import numpy as np

        import selfcompose

        speed = np.full((64, 64), 1500.0)
        speed[26:38, 28:36] = 1470
        scan = {"spacing": "0.5mm", "frequency": "500kHz"}
        ours = selfcompose.simulate(speed, **scan, ring=4, radius="12mm", fields=True)
        theirs = 3 * ours.arrays["field"][0].conj()
        assert selfcompose.calibrate(speed, theirs, **scan).conjugate
        ```
    """
    require_not_an_input(output, speed, fields)
    if output is not None:
        require_writable(Path(output), overwrite)
    maps, waves = open_maps(speed, SPEED_KEYS, None, 2), open_maps(fields, FIELD_KEYS, None, 2)
    if waves.grid != maps.grid or waves.array.dtype.kind != "c":
        raise InputError(f"{waves.array} must be complex fields on the grid of {maps.array}")
    acoustics = Acoustics(
        to_tensor(maps.read(0)),
        in_si("spacing", spacing, LENGTH),
        in_si("frequency", frequency, FREQUENCY),
        None if background is None else in_si("background", background, SPEED),
        name=maps.name(0),
    )
    wavenumber, first = acoustics.wavenumber, waves.read(0)
    conjugate = _fit(first.conj(), wavenumber).misfit < _fit(first, wavenumber).misfit
    fits = [_fit(_ours(field, conjugate), wavenumber) for field in waves]
    points, gains, misfits = map(np.array, zip(*fits, strict=True))
    gain = complex(np.median(gains.real), np.median(gains.imag))
    if not (misfits.max() < _UNLIKE_WATER and np.abs(gains / gain - 1).max() < _UNLIKE_WATER):
        raise InputError(
            f"{waves.array} is not one point source of equal strength in water for each field; "
            f"check {keyword('spacing')}, {keyword('frequency')} and {keyword('background')}, "
            "and that the sources lie in the map"
        )
    elements = (points - (np.array(waves.grid) - 1) / 2) * acoustics.spacing
    difference = _require_same_orientation(acoustics, _ours(first, conjugate) / gain, elements[:1])
    if output is not None:
        with open_writer(output, "source", overwrite) as writer:
            writer.note("background", acoustics.background)
            writer.put("elements", elements)
            source = writer.create("source", (len(points), *waves.grid), np.complex64)
            for row, point in enumerate(points):
                in_water = green(_distances(waves.grid, point), wavenumber, 2)
                source[row] = _ours(gain * in_water, conjugate)
    scale = gain.conjugate() if conjugate else gain
    return Calibration(conjugate, scale, elements, difference, acoustics.background)


def _ours(field: Values, conjugate: bool) -> Values:
    """From their sign of time to ours, or back."""
    return field.conj() if conjugate else field


def _distances(grid: tuple[int, ...], point: Values) -> Values:
    return np.hypot(*(np.indices(grid) - point[:, None, None]))


class _Fit(NamedTuple):
    point: Values
    """The source's grid indices."""
    gain: complex
    misfit: float
    """Relative to the field around the source."""


def _fit(field: Values, wavenumber: float) -> _Fit:
    """Fit a point source in water, within a cell of the field's peak."""
    require_finite("a field", field[None])
    peak = np.array(np.unravel_index(np.abs(field).argmax(), field.shape), float)
    reach = _distances(field.shape, peak)
    near = (_WINDOW[0] < reach) & (reach < _WINDOW[1])
    cells, size = np.argwhere(near), np.linalg.norm(field[near].astype(complex)) or 1.0
    seen = field[near] / size

    def fitted(point: Values) -> tuple[Values, complex]:
        """The residual and the best gain, which is linear and so needs no search."""
        water = green(np.hypot(*(cells - point).T), wavenumber, 2)
        gain = np.vdot(water, seen) / np.vdot(water, water)
        return (seen - gain * water).view(float), complex(gain)

    point = least_squares(lambda point: fitted(point)[0], peak, bounds=(peak - 1, peak + 1)).x
    residual, gain = fitted(point)
    return _Fit(point, complex(gain * size), float(np.linalg.norm(residual)) if gain else np.inf)


def _require_same_orientation(acoustics: Acoustics, field: Values, element: Values) -> float:
    """Simulate the map in each of its eight orientations, and refuse it if another fits better.

    Returns the relative difference from `field` for the map as it was given.
    """
    speed, differences = acoustics.speed.numpy(), {}
    for swap, down, across in product((False, True), (1, -1), (1, -1)):
        turned = (speed.T if swap else speed)[::down, ::across]
        if turned.shape == field.shape:
            ours = simulate(
                turned.copy(),
                spacing=acoustics.spacing,
                frequency=acoustics.frequency,
                background=acoustics.background,
                elements=element,
                fields=True,
            ).arrays["field"]
            name = f"speed{'.swapaxes(-1, -2)' * swap}[..., ::{down}, ::{across}]"
            differences[name] = float(np.linalg.norm(ours - field) / np.linalg.norm(field))
    as_given, best = next(iter(differences.values())), min(differences, key=differences.__getitem__)
    if differences[best] < min(as_given / 2, _SAME_MEDIUM):
        raise InputError(f"the speeds are turned against the fields; save them as {best}")
    if not as_given < _SAME_MEDIUM:
        raise InputError(f"the fields differ by {as_given:.0%} from those of the first speed map")
    return as_given
