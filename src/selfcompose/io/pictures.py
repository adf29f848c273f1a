"""Figures that need no display, and panels that show a field."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.figure import Figure
from matplotlib.tri import Triangulation

from selfcompose.io.arrays import Values
from selfcompose.io.files import atomic


@contextmanager
def picture(
    path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4)
) -> Iterator[list[Axes]]:
    """Yield the panels, each of `size` inches, and save them on leaving."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    yield list(figure.subplots(rows, columns, squeeze=False).ravel())
    with atomic(path) as scratch:
        # The layout alone can push a colour bar's labels off the edge, beside square panels.
        figure.savefig(scratch, format=path.suffix[1:], dpi=110, bbox_inches="tight")


def draw_field(
    panel: Axes,
    field: Values,
    title: str,
    unit: str | None = None,
    spacing: float | None = None,
    **style: Any,
) -> None:
    """Draw a line in one dimension, an image in two, and the middle slice in three.

    An image's first axis runs down the page, as when the array is printed.

    Args:
        panel: Where to draw.
        field: Real values on a grid.
        title: The field's name. It may come from a user's file, so it is never read as TeX.
        unit: Of the values, if known.
        spacing: Between points, in metres. The axes are then in millimetres from the centre.
        style: Passed to `imshow`; see `colours` and `signed`.
    """
    panel.set_title(title, parse_math=False)
    if field.ndim == 1:
        panel.plot(field)
        panel.set_xlabel("index")
        panel.set_ylabel(unit or "", parse_math=False)
        return
    plane = middle_plane(field)
    if spacing is None:
        panel.set(ylabel=f"axis {field.ndim - 2}", xlabel=f"axis {field.ndim - 1}")
    else:
        down, across = (1e3 * spacing * size / 2 for size in plane.shape)
        style = style | {"extent": (-across, across, down, -down)}
        first, second = ("x", "y", "z")[field.ndim - 2 :][:2]
        panel.set(ylabel=f"{first} (mm)", xlabel=f"{second} (mm)")
    # A long, narrow grid with square cells would shrink to a line.
    aspect = "equal" if max(plane.shape) <= 4 * min(plane.shape) else "auto"
    style.setdefault("aspect", aspect)
    image = panel.imshow(plane, **style)
    bar = panel.figure.colorbar(image, ax=panel, shrink=0.85)
    bar.set_label(unit or "", parse_math=False)


def draw_on_points(
    panel: Axes,
    positions: Values,
    triangles: Values | None,
    field: Values,
    title: str,
    unit: str | None = None,
    **style: Any,
) -> Collection:
    """Draw values on a mesh's triangles, or as dots. Returns what `set_array` can update.

    Positions in three dimensions are seen along the last axis.
    """
    panel.set_title(title, parse_math=False)
    x, y = positions.T[:2] if positions.shape[1] > 1 else (positions[:, 0], 0 * positions[:, 0])
    if triangles is None:
        drawn: Collection = panel.scatter(x, y, min(20, 2e4 / len(x)), field, linewidths=0, **style)
    else:
        drawn = panel.tripcolor(Triangulation(x, y, triangles), field, shading="gouraud", **style)
    panel.set(xlabel="axis 0", ylabel="axis 1")
    panel.margins(0.01)
    panel.set_aspect("equal" if np.nanmax(y) > np.nanmin(y) else "auto")
    panel.figure.colorbar(drawn, ax=panel, shrink=0.85).set_label(unit or "", parse_math=False)
    return drawn


def middle_plane(field: Values) -> Values:
    return field[len(field) // 2] if field.ndim == 3 else field


def colours(field: Values) -> dict[str, Any]:
    """A style for the range of `field`: diverging if it has both signs, and else sequential."""
    low, high = np.nanmin(field), np.nanmax(field)
    # Noise or rounding just past zero does not make a field signed.
    if min(-low, high) > 0.02 * (high - low):
        return signed(field)
    return {"vmin": low, "vmax": high}


def signed(field: Values, quantile: float = 1.0) -> dict[str, Any]:
    """A diverging style with zero in the middle, which saturates at a quantile of the modulus."""
    limit = np.nanquantile(np.abs(field), quantile) or 1.0
    return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
