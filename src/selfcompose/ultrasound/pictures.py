"""Pictures of media and waves."""

from pathlib import Path

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed


def draw_simulation(path: Path, speed: Values, field: Values, frequency: float) -> None:
    if speed.ndim == 3:
        # A ring lies in the plane of the first two axes.
        speed, field = (volume[..., volume.shape[2] // 2] for volume in (speed, field))
    with picture(path, columns=3, size=(4.4, 3.7)) as panels:
        style = signed(abs(field), 0.98)
        draw_field(panels[0], speed, "sound speed, m/s")
        draw_field(panels[1], field.real, f"real part at {frequency / 1e3:g} kHz", **style)
        draw_field(panels[2], abs(field), "modulus", cmap="magma", vmin=0, vmax=style["vmax"])
