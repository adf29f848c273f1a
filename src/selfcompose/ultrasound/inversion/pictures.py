"""The picture that `invert` writes beside its image."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed


def draw_inversion(
    path: Path,
    speed: Values,
    spacing: float,
    history: Sequence[tuple[float, float]],
    truth: Values | None,
) -> None:
    """Draw the image, the truth and the error if there is a truth, and the misfit of each step.

    Args:
        path: The picture's file.
        speed: The image, in m/s.
        spacing: Between its points, in metres.
        history: The frequency in Hz and the misfit of each step.
        truth: The true speeds. The image then takes their colour scale.
    """
    shown = speed if truth is None else truth
    scale = {"vmin": shown.min(), "vmax": shown.max()}
    with picture(path, columns=2 if truth is None else 4, size=(4.4, 3.5)) as panels:
        draw_field(panels[0], speed, "sound speed: image", "m/s", spacing, **scale)
        if truth is not None:
            error = speed - truth
            draw_field(panels[1], truth, "sound speed: truth", "m/s", spacing, **scale)
            draw_field(panels[2], error, "error", "m/s", spacing, **signed(error, 0.999))
        hertz, misfits = np.transpose(history)
        dots = panels[-1].scatter(range(1, len(hertz) + 1), misfits, c=hertz / 1e3)
        panels[-1].set(title="misfit", xlabel="step", ylabel="residual / data", yscale="log")
        panels[-1].figure.colorbar(dots, ax=panels[-1], shrink=0.85, label="frequency (kHz)")
