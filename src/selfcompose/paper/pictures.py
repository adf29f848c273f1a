"""The pictures of the paper's tables and figures."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed

_SATURATION = 0.99
"""The quantile of a wave field at which colours saturate, since its peak at the source is huge."""


def draw_bars(path: Path, columns: Iterable[str], errors: Mapping[str, Sequence[float]]) -> None:
    """One panel for each set, with a bar for each model's error. A run that failed has no bar."""
    percent = 100 * np.ma.masked_invalid(list(errors.values())).filled(np.nan)
    with picture(path, columns=percent.shape[1], size=(3.8, 1.2 + 0.24 * len(errors))) as panels:
        for panel, title, values in zip(panels, columns, percent.T, strict=True):
            panel.bar_label(panel.barh(list(errors), values), fmt="%.3g", padding=2, fontsize=8)
            panel.set(title=title, xlabel="relative L2 error (%)")
            panel.margins(x=0.15)
            panel.invert_yaxis()


def draw_unrolling(
    path: Path,
    histories: Mapping[str, Sequence[Sequence[float]]],
    by_depth: Mapping[str, Mapping[int, float]],
) -> None:
    """Figure 2.

    Args:
        path: The image file.
        histories: For each way to train, rows of the seconds, the depth and the loss.
        by_depth: For the training and the test samples, the relative error at each depth.
    """
    with picture(path, columns=2, size=(5.2, 3.8)) as (losses, depths):
        for name, history in histories.items():
            seconds, depth, loss = np.transpose(history)
            ends = np.flatnonzero(np.diff(depth)).tolist()
            losses.plot(seconds, loss, "o-", markevery=ends, label=name)
        losses.set(title="(a) Training loss; a dot ends a stage", xlabel="time (s)")
        losses.set(ylabel="loss", yscale="log")
        for name, errors in by_depth.items():
            depths.plot(list(errors), list(errors.values()), "o-", label=f"{name} error")
        # The paper bounds the error by a multiple of 1 / log n. It is drawn through the last curve.
        beyond_one = np.array([depth for depth in errors if depth > 1])
        bound = errors[beyond_one[0]] * np.log(beyond_one[0]) / np.log(beyond_one)
        depths.plot(beyond_one, bound, "k:", label="1 / log n, from depth 2")
        depths.set(title="(b) Error against depth", xlabel="depth n", xticks=list(errors))
        depths.set(ylabel="relative L2 error", yscale="log")
        losses.legend()
        depths.legend()


def draw_fields(
    path: Path, cases: Sequence[tuple[Values, Values, Values]], spacing: float | None
) -> None:
    """Figure 4. The three fields of a row share their colours.

    Args:
        path: The image file.
        cases: For each row, a sound speed, the true field and the prediction.
        spacing: Between points, in metres, if it is known.
    """
    with picture(path, rows=len(cases), columns=4, size=(3.6, 2.7)) as panels:
        for (speed, truth, prediction), row in zip(
            cases, batched(panels, 4, strict=True), strict=True
        ):
            draw_field(row[0], speed, "sound speed", "m/s", spacing)
            style = signed(truth.real, _SATURATION)
            fields = {"true field": truth, "prediction": prediction, "error": prediction - truth}
            for panel, (title, field) in zip(row[1:], fields.items(), strict=True):
                draw_field(panel, field.real, title, "pressure, real part", spacing, **style)
