"""The pictures of the paper's tables and figures."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed


def draw_bars(path: Path, columns: Iterable[str], errors: Mapping[str, Sequence[float]]) -> None:
    percent = 100 * np.ma.masked_invalid(list(errors.values())).filled(np.nan)
    with picture(path, columns=percent.shape[1], size=(3.8, 1.2 + 0.24 * len(errors))) as panels:
        for panel, title, values in zip(panels, columns, percent.T, strict=True):
            panel.bar_label(panel.barh(list(errors), values), fmt="%.3g", padding=2, fontsize=8)
            panel.set(title=title, xlabel="relative L2 error, %")
            panel.margins(x=0.15)
            panel.invert_yaxis()


def draw_unrolling(
    path: Path,
    histories: Mapping[str, Sequence[Sequence[float]]],
    by_depth: Mapping[str, Mapping[int, float]],
) -> None:
    """A history's rows are seconds, depth and loss."""
    with picture(path, columns=2, size=(5.2, 3.8)) as (losses, depths):
        for name, history in histories.items():
            seconds, depth, loss = np.transpose(history)
            ends = np.flatnonzero(np.diff(depth)).tolist()
            losses.plot(seconds, loss, "o-", markevery=ends, label=name)
        losses.set(title="(a) Training loss; a dot ends a stage", xlabel="seconds", yscale="log")
        for name, errors in by_depth.items():
            depths.plot(list(errors), list(errors.values()), "o-", label=f"{name} error")
        beyond_one = np.array([depth for depth in errors if depth > 1])
        bound = errors[beyond_one[0]] * np.log(beyond_one[0]) / np.log(beyond_one)
        depths.plot(beyond_one, bound, "k:", label="1 / log n, from depth 2")
        depths.set(
            title="(b) Error against depth", xlabel="depth n", xticks=list(errors), yscale="log"
        )
        losses.legend()
        depths.legend()


def draw_fields(path: Path, cases: Sequence[tuple[Values, Values, Values]]) -> None:
    """Each case is a speed, a true field and a prediction."""
    with picture(path, rows=len(cases), columns=4, size=(3.2, 2.5)) as panels:
        for row, (speed, truth, prediction) in enumerate(cases):
            style, (first, second, third, fourth) = signed(truth.real, 0.99), panels[4 * row :][:4]
            draw_field(first, speed, "sound speed, m/s")
            draw_field(second, truth.real, "true field, real part", **style)
            draw_field(third, prediction.real, "prediction", **style)
            draw_field(fourth, (prediction - truth).real, "error", **style)
