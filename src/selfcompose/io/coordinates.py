"""Arrays that say where the values are: the coordinates of a grid, and the nodes of a mesh.

Nothing is used on the strength of these tests. They only keep such arrays from being mistaken for
data, and values on a mesh from being mistaken for values on a grid.
"""

import re
from collections.abc import Sequence

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array
from selfcompose.io.axes import MAX_COMPONENTS, is_monotonic
from selfcompose.io.joining import is_ragged
from selfcompose.io.keys import NODE_KEYS

_COORDINATE_NAME = re.compile(r"(grid_?)?([xyzt])\2?([-_]?(grid|coords?|coordinates?))?")

_EXAMINED_ROWS = 3
"""How many rows show whether an array is a coordinate. With three, a trend can be seen."""

_UNFOLDED_SHARE = 0.9
"""The mean sign of the Jacobian above which a grid counts as unfolded. Set by hand, below 1 to
allow for singular points. Two unrelated fields give about 0."""

_MOST_CORNERS = 10
"""The nodes of a quadratic tetrahedron, the largest cell that is looked for."""

_LARGEST_CELL_TABLE = 2**28
"""In bytes. Larger arrays of integers are not read to see if they are a mesh's cells."""


def _name(array: Array) -> str:
    return array.key.rpartition("/")[2].lower()


def is_coordinate(array: Array) -> bool:
    """Whether the file declares this a coordinate, or it is named and shaped like one.

    A grid's coordinate rises or falls along one axis and is constant along all others, whether it
    came from `meshgrid` or was repeated for each sample.
    """
    if array.kind == "coordinates":
        return True
    if not array.shape or array.dtype.kind not in "iuf":
        return False
    if not _COORDINATE_NAME.fullmatch(_name(array)):
        return False
    first = (array.files or [array])[0] if is_ragged(array) else array
    values = first.read_masked(slice(_EXAMINED_ROWS if len(array.shape) > 1 else None)).data
    varying = [axis for axis in range(values.ndim) if (values != values.take([0], axis)).any()]
    if len(varying) != 1:
        return False
    line = values[tuple(slice(None) if axis in varying else 0 for axis in range(values.ndim))]
    return is_monotonic(line)


def span_a_curved_grid(x: Array, y: Array) -> bool:
    """Whether two arrays of one shape can be the coordinates of a grid on their last two axes.

    Such a grid does not fold over, so the Jacobian of (x, y) keeps one sign.
    """
    if "c" in (x.dtype.kind, y.dtype.kind) or min(x.shape[-2:]) < 2:
        return False
    first_sample = [slice(1)] * (len(x.shape) - 2)
    (x_i, x_j), (y_i, y_j) = (
        np.gradient(array.read_masked(*first_sample).data.reshape(x.shape[-2:]).astype(float))
        for array in (x, y)
    )
    return bool(abs(np.sign(x_i * y_j - x_j * y_i).mean()) > _UNFOLDED_SHARE)


def require_no_mesh(field: Array, neighbours: Sequence[Array], dims: int | None) -> None:
    """Refuse a field if its axes, or the arrays stored beside it, show that it lies on a mesh.

    A user who states `dims` vouches for the grid. That overrules the neighbours, unless they show
    that the first axis counts nodes, where we would take it to count samples.
    """
    if any(axis.role == "point" for axis in field.axes):
        return
    signs = [f"its axis '{axis.name}' lists points" for axis in field.axes if axis.role == "mesh"]
    can_be_overruled = not signs and not dims
    long = [size for size in field.shape[1:] if size > MAX_COMPONENTS]
    suspects = {*field.shape[:1], *([] if dims else long)}
    for array in neighbours:
        if array is field or not array.shape or len(long) > 2:
            continue
        # Of several files, the first speaks for all.
        stored = (array.files or [array])[0]
        if node_count(stored) in suspects:
            signs.append(f"'{array.key}' {stored.shape} lists its cells")
        elif not dims and _holds_positions(stored, field, long):
            signs.append(f"'{array.key}' {stored.shape} holds the positions of its nodes")
    if signs:
        hint = f", or if it is on a grid, pass {keyword('dims')}" if can_be_overruled else ""
        raise InputError(
            f"{field} has shape {field.shape} and lies on a mesh or on scattered points, since "
            f"{signs[0]}; name their positions with {keyword('points', ['KEY'])}{hint}"
        )


def _holds_positions(array: Array, field: Array, long: Sequence[int]) -> bool:
    """Whether this gives a position to each index on one of the field's `long` axes."""
    if array.dtype.kind != "f" or not array.shape or _name(array) == "elements":
        return False
    is_a_line = len(long) == 1
    if is_a_line and _name(array) in ("x", "y", "z") and array.long_axes == 1:
        values = array.read().ravel()
        return len(values) == long[0] and bool(np.ptp(values) > 0) and not is_monotonic(values)
    # With as many samples as points, parameters have the shape of positions. Then the name decides.
    is_a_list = is_a_line and len(array.shape) == 2 and long[0] != len(field)
    if is_a_list or (_name(array) in NODE_KEYS and len(array.shape) in (2, 3)):
        dims, nodes = sorted(array.shape[-2:])
        return dims in (2, 3) and nodes in long
    return False


def node_count(array: Array) -> int | None:
    """The number of nodes, if this can be a table of the nodes that each cell or edge joins."""
    shape = array.shape
    is_a_table = len(shape) == 2 and 2 <= min(shape) <= _MOST_CORNERS < max(shape)
    if not is_a_table or array.dtype.kind not in "iu" or array.nbytes > _LARGEST_CELL_TABLE:
        return None
    cells = array.read_masked().data
    nodes = np.unique(cells)
    # Nodes are numbered from 0 or 1 without gaps, and neighbouring cells share them.
    is_numbering = nodes[0] in (0, 1) and int(nodes[-1]) - int(nodes[0]) + 1 == len(nodes)
    corners = np.sort(cells if len(cells) > _MOST_CORNERS else cells.T, axis=1)
    has_distinct_corners = bool(np.diff(corners, axis=1).all())
    return len(nodes) if is_numbering and has_distinct_corners and cells.size > len(nodes) else None
