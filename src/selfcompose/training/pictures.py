"""The pictures of a run's loss and errors."""

from itertools import groupby
from pathlib import Path

from selfcompose.io.pictures import picture
from selfcompose.training.record import Record


def draw_history(record: Record, folder: Path) -> None:
    """Write loss.png and depth.png."""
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
