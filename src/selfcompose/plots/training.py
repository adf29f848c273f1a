"""The pictures that end a run."""

from itertools import groupby
from pathlib import Path

from selfcompose.data.arrays import Values
from selfcompose.plots.canvas import draw_field, picture, signed
from selfcompose.training.record import Record


def draw_history(record: Record, folder: Path) -> None:
    with picture(folder / "loss.png") as (panel,):
        for depth, stage in groupby(record.checks, lambda check: check.depth):
            steps, losses = zip(*((check.step, check.loss) for check in stage), strict=True)
            panel.plot(steps, losses, ".-", label=f"loss at depth {depth}")
        steps, errors = zip(*((c.step, c.validation_error) for c in record.checks), strict=True)
        panel.plot(steps, errors, "k:", label="validation error")
        panel.set(xlabel="step", yscale="log", title="Training")
        panel.legend()
    with picture(folder / "depth.png") as (panel,):
        panel.plot(list(record.errors), list(record.errors.values()), "o-")
        panel.set(xlabel="depth", xticks=list(record.errors), yscale="log")
        panel.set(ylabel="validation error", title="Error against depth")
        panel.grid(which="both", alpha=0.3)


def draw_sample(path: Path, given: Values, truth: Values, prediction: Values) -> None:
    scale = {"vmin": truth.min(), "vmax": truth.max()}
    with picture(path, columns=4, size=(3.6, 3)) as panels:
        draw_field(panels[0], given, "input")
        draw_field(panels[1], truth, "truth", **scale)
        draw_field(panels[2], prediction, "prediction", **scale)
        draw_field(panels[3], prediction - truth, "error", **signed(prediction - truth))
