"""The pictures of the paper's tables and figures."""

from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from selfcompose.io.arrays import Values
from selfcompose.io.pictures import draw_field, picture, signed
from selfcompose.paper.report import matching, typical
from selfcompose.paper.runs import Result

_SATURATION = 0.99
"""The quantile of a wave field at which colours saturate, since its peak at the source is huge."""


def draw_table(
    path: Path, columns: Sequence[str], labels: Mapping[str, str], results: Sequence[Result]
) -> None:
    """For each set, a bar for each model's test error, over its validation error against time.

    A model's bar and curve have one colour. A run that failed has neither.
    """
    # The ten strong colours come first, and then their pale twins.
    colours = [colormaps["tab20"](2 * i % 20 + i // 10 % 2) for i in range(len(labels))]
    size = (3.4 + 2.4 / len(columns), max(3.0, 1.0 + 0.22 * len(labels)))
    with picture(path, rows=2, columns=len(columns), size=size) as panels:
        for number, column in enumerate(columns):
            bars, curves = panels[number :: len(columns)]
            by_row = [matching(results, row=row, column=column) for row in labels]
            percent = 100 * np.ma.masked_invalid([typical(found) for found in by_row])
            drawn = bars.barh(list(labels.values()), percent.filled(np.nan), color=colours)
            bars.bar_label(drawn, fmt="%.3g", padding=2, fontsize=8)
            bars.set(title=column, xlabel="test error, relative L2 (%)")
            bars.set_ylim(len(labels) - 0.4, -0.6)
            bars.tick_params(labelleft=number == 0)
            bars.margins(x=0.15)
            for found, colour in zip(by_row, colours, strict=True):
                _draw_progress(curves, found[0], color=colour)


def draw_unrolling(
    path: Path,
    runs: Mapping[str, Mapping[str, Result]],
    by_depth: Sequence[Mapping[str, Mapping[int, float]]],
) -> None:
    """Figure 2, with a row for each set.

    Args:
        path: The image file.
        runs: Under each row's title, a run for each way to train.
        by_depth: For each row, the error at each depth on the `training` and the `test` samples.
            The former ends at the trained depth.
    """
    with picture(path, rows=len(runs), columns=2, size=(5.2, 3.8)) as panels:
        rows = zip(runs.items(), by_depth, batched(panels, 2, strict=True), strict=True)
        for (title, ways), errors, (curves, depths) in rows:
            for name, result in ways.items():
                _draw_progress(curves, result, label=name)
            for name, found in errors.items():
                percent = 100 * np.array(list(found.values()))
                depths.plot(list(found), percent, "o-", markersize=4, label=f"{name} error")
            trained = max(errors["training"])
            if trained > 2:
                # The paper bounds the error by a multiple of 1 / log n.
                span = np.arange(2, trained + 1)
                bound = 100 * errors["test"][2] * np.log(2) / np.log(span)
                depths.plot(span, bound, "k:", label="1 / log n, from depth 2")
            depths.axvline(trained, color="grey", linewidth=1, label="the trained depth")
            depths.set(title="Error against depth", xlabel="depth n")
            _logarithmic(depths)
            depths.set(ylabel="relative L2 error (%)", xticks=range(0, 4 * trained + 1, trained))
            curves.set_title(title)
            curves.legend(fontsize=8)
            depths.legend(fontsize=8)


def _draw_progress(panel: Axes, result: Result, **style: Any) -> None:
    """A run's validation error against its time, with a dot for each check."""
    panel.set(xlabel="training time (s)", ylabel="validation error (%)")
    if "failed" not in result:
        seconds, _, _, error = np.transpose(result["history"])
        percent = 100 * np.r_[result["untrained_error"], error]
        panel.plot(np.r_[0, seconds], percent, "o-", markersize=3, **style)
        _logarithmic(panel)


def _logarithmic(panel: Axes) -> None:
    """Give the errors a logarithmic axis, with plain numbers on it."""
    panel.set_yscale("log")
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    panel.yaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter(NullFormatter())


def draw_fields(
    path: Path, cases: Sequence[tuple[Values, Values, Values]], spacing: float | None
) -> None:
    """Figure 4. Truth and prediction share their colours, and the error has its own.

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
                colours = signed(field.real) if title == "error" else style
                draw_field(panel, field.real, title, "pressure, real part", spacing, **colours)
