"""Draw one channel of a sample, on its grid or on its mesh."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from torch import Tensor

from selfcompose.io.arrays import Values
from selfcompose.io.meshes import MeshOf
from selfcompose.io.pictures import draw_field, draw_on_points, middle_plane
from selfcompose.operators.data.layout import Layout

_TRIANGLES = {"triangle": [[0, 1, 2]], "quad": [[0, 1, 2], [0, 2, 3]]}
"""The corners of the triangles that a cell is cut into. Cells of higher order list theirs first."""


class Panels:
    """For the first sample of a packed input."""

    def __init__(self, layout: Layout, coefficient: Tensor, mesh: MeshOf) -> None:
        self.positions, self.triangles, region = None, None, layout.region
        if region is None:
            return
        positions = coefficient[0, -len(region.low) :].T.numpy(force=True)
        self.positions, is_there = positions[:, list(region.axes)], ~np.isnan(positions[:, 0])
        nodes, cells = mesh(positions) or (positions, [])
        cuts = [(block, _TRIANGLES.get(kind.rstrip("0123456789"))) for kind, block in cells]
        is_nodal = np.allclose(nodes[:1, :1], positions[:1, :1]) and len(nodes) <= len(positions)
        if len(region.axes) == 2 and cuts and is_nodal and all(cut for _, cut in cuts):
            triangles = np.concatenate([block[:, cut].reshape(-1, 3) for block, cut in cuts])
            self.triangles = triangles[is_there[triangles].all(axis=1)]
            self.positions = np.where(
                is_there[:, None], self.positions, self.positions[is_there][0]
            )

    def draw(
        self, panel: Axes, field: Values, title: str, unit: str | None, **style: Any
    ) -> Callable[[Values], object]:
        """Returns a function that shows other values in the same panel."""
        if self.positions is not None:
            drawn = draw_on_points(
                panel, self.positions, self.triangles, field, title, unit, **style
            )
            return drawn.set_array
        draw_field(panel, field, title, unit, **style)
        if not panel.lines:
            return lambda values: panel.images[0].set_data(middle_plane(values))
        if style["vmin"] < style["vmax"]:
            panel.set_ylim(style["vmin"], style["vmax"])
        return panel.lines[0].set_ydata
