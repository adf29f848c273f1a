"""The picture of a Darcy solve."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.colors import LogNorm

from selfcompose.core.errors import InputError
from selfcompose.darcy.answer import Answer
from selfcompose.darcy.jobs import Row
from selfcompose.io.arrays import Values
from selfcompose.io.pictures import colours, draw_field, picture

_LOGARITHMIC_CONTRAST = 100
"""Above this, linear colours would show little but the coefficient's greatest values."""

_LONGEST_TRUE_SHAPE = 4
"""A section that is longer than this, for its width, is stretched to fill its panel."""


def require_drawable(path: Path) -> None:
    """Refuse an unknown suffix before the solve, and not after it."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise InputError(f"{path}: cannot draw in this kind of file; use .png, .pdf or .svg")


def draw(path: Path, row: Row, answer: Answer, spacing: tuple[float, ...] | None) -> None:
    """Draw one solution. `spacing` is that of cells, and None for nodes."""
    if spacing is None:
        assert row.source is not None
        _draw_nodes(path, row.coefficient, row.source, answer.arrays["sol"])
    else:
        _draw_cells(path, row.coefficient, answer.arrays, spacing)


def _draw_nodes(path: Path, a: Values, f: Values, u: Values) -> None:
    """The coefficient, the source unless it is constant, and the solution."""
    fields = [("coefficient a", a, _coefficient_style(a))]
    if f.min() < f.max():
        fields.append(("source f", f, colours(f.astype(float))))
    fields.append(("solution u", u, colours(u)))
    with picture(path, columns=len(fields), size=(4, 3.3)) as panels:
        for panel, (title, field, style) in zip(panels, fields, strict=True):
            draw_field(panel, field, title, **style)


def _draw_cells(
    path: Path, permeability: Values, arrays: dict[str, Values], spacing: tuple[float, ...]
) -> None:
    """The permeability, and the pressure with streamlines. Cells without a value are grey.

    Of a volume it is the middle section across the axis that has the fewest cells, or z in a tie.
    """
    grid = permeability.shape[1:]
    across = min((2, 1, 0), key=lambda axis: grid[axis]) if len(grid) == 3 else None
    axes = [axis for axis in range(len(grid)) if axis != across]

    def section(values: Values) -> Values:
        return values if across is None else values.take(grid[across] // 2, across)

    k = section(permeability[axes[0] % len(permeability)]).astype(float)
    k = np.where(k > 0, k, np.nan)
    where = "" if across is None else f", at the middle {'xyz'[across]}"
    along = f" along {'xyz'[axes[0]]}" if len(permeability) > 1 else ""
    fields = [
        (f"permeability{along}{where}", k, _coefficient_style(k)),
        ("pressure and streamlines", section(arrays["sol"]), {"cmap": "coolwarm"}),
    ]
    width, height = (grid[axis] * spacing[axis] for axis in axes)
    shape = min(max(height / width, 1 / _LONGEST_TRUE_SHAPE), _LONGEST_TRUE_SHAPE)
    size = (min(4.2, 4 / shape) + 1.6, min(4, 4.2 * shape) + 0.8)
    with picture(path, columns=2, size=size) as panels:
        for panel, (title, field, style) in zip(panels, fields, strict=True):
            image = panel.imshow(field.T, origin="lower", extent=(0, width, 0, height), **style)
            panel.figure.colorbar(image, ax=panel, shrink=0.85)
            labels = {f"{name}label": f"{'xyz'[a]} (m)" for name, a in zip("xy", axes, strict=True)}
            panel.set(title=title, facecolor="0.6", aspect=shape * width / height, **labels)
            panel.ticklabel_format(scilimits=(-2, 5))
        fluxes = [section(arrays[f"flux_{'xyz'[axis]}"]) for axis in axes]
        _draw_streamlines(panels[1], fluxes, np.isnan(k), width, height)


def _draw_streamlines(
    panel: Axes, fluxes: list[Values], is_solid: Values, width: float, height: float
) -> None:
    """A line is as wide as its flow is fast."""
    u, v = (fluxes[0][1:] + fluxes[0][:-1]) / 2, (fluxes[1][:, 1:] + fluxes[1][:, :-1]) / 2
    speed = np.hypot(u, v)
    if min(u.shape) < 2 or not speed.any():
        return
    fast = np.quantile(speed[speed > 0], 0.95)
    x, y = (
        (np.arange(n) + 0.5) * side / n for n, side in zip(u.shape, (width, height), strict=True)
    )
    u, v = (np.ma.masked_array(flux / fast, is_solid).T for flux in (u, v))
    widths = 0.2 + 1.3 * np.minimum(speed / fast, 1).T
    panel.streamplot(x, y, u, v, color="black", linewidth=widths, arrowsize=0.7, density=1.2)
    panel.set(xlim=(0, width), ylim=(0, height))


def _coefficient_style(a: Values) -> dict[str, Any]:
    known = a[a > 0]
    is_wide = known.size and known.max() / _LOGARITHMIC_CONTRAST > known.min()
    return {"norm": LogNorm()} if is_wide else {}
