"""A picture of one prediction."""

from pathlib import Path

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed


def draw_sample(path: Path, given: Values, truth: Values, prediction: Values) -> None:
    scale = {"vmin": truth.min(), "vmax": truth.max()}
    with picture(path, columns=4, size=(3.6, 3)) as panels:
        draw_field(panels[0], given, "input")
        draw_field(panels[1], truth, "truth", **scale)
        draw_field(panels[2], prediction, "prediction", **scale)
        draw_field(panels[3], prediction - truth, "error", **signed(prediction - truth))
