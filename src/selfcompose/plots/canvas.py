"""Figures that need no display, and panels of fields."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from selfcompose.core.files import atomic
from selfcompose.data.arrays import Values


@contextmanager
def picture(
    path: Path, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4)
) -> Iterator[list[Axes]]:
    """Yields the panels, each of `size` inches, and saves them on leaving."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    yield list(figure.subplots(rows, columns, squeeze=False).ravel())
    with atomic(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:], dpi=110)


def draw_field(panel: Axes, field: Values, title: str, **style: Any) -> None:
    """A line in one dimension, an image in two, and the middle slice in three."""
    panel.set_title(title, parse_math=False)
    if field.ndim == 1:
        panel.plot(field)
        return
    image = panel.imshow(field[len(field) // 2] if field.ndim == 3 else field, **style)
    panel.set(xticks=[], yticks=[])
    panel.figure.colorbar(image, ax=panel, shrink=0.85)


def signed(field: Values, quantile: float = 1.0) -> dict[str, Any]:
    """A style with zero in the middle."""
    limit = np.quantile(np.abs(field), quantile) or 1.0
    return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
