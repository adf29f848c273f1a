"""The pictures of a simulation."""

from pathlib import Path

from matplotlib.axes import Axes

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed
from selfcompose.ultrasound.waves.acoustics import Acoustics

_SATURATION = 0.98
"""The quantile at which colours saturate, so that the peak at the source does not hide the rest."""


def draw_simulation(path: Path, acoustics: Acoustics, field: Values) -> None:
    """Draw the speed beside one source's field. Of a volume, draw the plane of the ring."""
    # The field of a unit source has no unit in 2D.
    wave, unit, spacing = _ring_plane(field), "1/m" if field.ndim == 3 else None, acoustics.spacing
    title, style = f"field at {acoustics.frequency / 1e3:g} kHz", signed(abs(wave), _SATURATION)
    with picture(path, columns=3, size=(4.6, 3.7)) as panels:
        _draw_speed(panels[0], acoustics)
        draw_field(panels[1], wave.real, f"{title}, real part", unit, spacing, **style)
        style |= {"cmap": "magma", "vmin": 0}
        draw_field(panels[2], abs(wave), f"{title}, modulus", unit, spacing, **style)


def draw_traces(path: Path, acoustics: Acoustics, time: Values, traces: Values) -> None:
    """Draw the speed beside one source's traces, which are shaped (element, time)."""
    extent = (-0.5, len(traces) - 0.5, 1e6 * time[-1], 1e6 * time[0])
    with picture(path, columns=2, size=(4.6, 3.7)) as panels:
        _draw_speed(panels[0], acoustics)
        panels[1].imshow(traces.T, aspect="auto", extent=extent, **signed(traces, _SATURATION))
        panels[1].set(title="the first source's traces", xlabel="element", ylabel="time (µs)")


def _draw_speed(panel: Axes, acoustics: Acoustics) -> None:
    speed = _ring_plane(acoustics.speed.numpy(force=True))
    draw_field(panel, speed, "sound speed", "m/s", acoustics.spacing)


def _ring_plane(values: Values) -> Values:
    return values[..., values.shape[2] // 2] if values.ndim == 3 else values
