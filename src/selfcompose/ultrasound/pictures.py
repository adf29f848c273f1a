"""The picture of a simulation."""

from pathlib import Path

from torch import Tensor

from selfcompose.io.pictures import draw_field, picture, signed
from selfcompose.ultrasound.waves.acoustics import Acoustics

_SATURATION = 0.98
"""The quantile at which colours saturate, so that the peak at the source does not hide the rest."""


def draw_simulation(path: Path, acoustics: Acoustics, field: Tensor) -> None:
    """Draw the speed beside one source's field. Of a volume, draw the plane of the ring."""
    speed, wave = acoustics.speed.numpy(force=True), field.numpy(force=True)
    # The field of a unit source has no unit in 2D.
    unit, spacing = "1/m" if speed.ndim == 3 else None, acoustics.spacing
    if speed.ndim == 3:
        speed, wave = (volume[..., volume.shape[2] // 2] for volume in (speed, wave))
    title, style = f"field at {acoustics.frequency / 1e3:g} kHz", signed(abs(wave), _SATURATION)
    with picture(path, columns=3, size=(4.6, 3.7)) as panels:
        draw_field(panels[0], speed, "sound speed", "m/s", spacing)
        draw_field(panels[1], wave.real, f"{title}, real part", unit, spacing, **style)
        style |= {"cmap": "magma", "vmin": 0}
        draw_field(panels[2], abs(wave), f"{title}, modulus", unit, spacing, **style)
