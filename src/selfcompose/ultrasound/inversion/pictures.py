"""The picture that `invert` writes beside its image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed


def draw_inversion(
    path: Path, speed: Values, history: Sequence[tuple[float, float]], truth: Values | None
) -> None:
    shown = speed if truth is None else truth
    scale = {"vmin": shown.min(), "vmax": shown.max()}
    with picture(path, columns=2 if truth is None else 4, size=(4.4, 3.7)) as panels:
        draw_field(panels[0], speed, "image, m/s", **scale)
        if truth is not None:
            draw_field(panels[1], truth, "truth", **scale)
            draw_field(panels[2], speed - truth, "error", **signed(speed - truth, 0.999))
        hertz, misfits = np.transpose(history)
        dots = panels[-1].scatter(range(1, len(hertz) + 1), misfits, c=hertz / 1e3)
        panels[-1].set(xlabel="solve", yscale="log", title="misfit")
        panels[-1].figure.colorbar(dots, ax=panels[-1], shrink=0.85, label="kHz")
