"""What a file declares about an array's axes, and what a bare shape can say about them."""

import re
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Role = Literal["sample", "time", "space", "channel", "mesh", "point"]
"""An axis of a `mesh` becomes one of `point`s once their positions have been found."""

MAX_COMPONENTS = 4
"""An axis this short is taken for channels and not for space, unless `dims` says otherwise.

Four covers a vector in three dimensions, and a tensor in two.
"""

_SMALLEST_SQUARE = 8
"""Equal leading axes that are shorter than this are not suspected of being a grid. Set by hand."""

_SPACING_TOLERANCE = 0.05
"""How far a step may be from the mean step, as a share of it, on an evenly spaced axis.

Set by hand, to allow for coordinates that were rounded or stored in single precision.
"""

_ROLE_NAMES: dict[Role, str] = {
    "sample": r"sample|batch|trajectory|reali[sz]ation|member|ensemble|case|run",
    "time": r"t|time|(valid|lead)_time|(time_?)?step|frame",
    "space": r"[xyz]|lat|lon|latitude|longitude",
    "channel": r"channel|component|variable",
    "mesh": r"(mesh\w*_)?(node|point|vertex|vertices|cell|face|element|station)",
}
"""The customary names of dimensions, which may also be plural or start with `n`, like `nCells`."""


class Axis(NamedTuple):
    """One axis of an array, as far as its file describes it."""

    name: str = ""
    role: Role | None = None
    is_uneven: bool = False
    """Whether the file gives coordinates along this axis that are not evenly spaced."""


def named_axis(name: str, coordinates: NDArray[np.number] | None = None) -> Axis:
    """The axis that a dimension of this name, and with these coordinates, stands for."""
    roles = (
        role
        for role, pattern in _ROLE_NAMES.items()
        if re.fullmatch(rf"(n_?|num_)?({pattern})s?", name.lower())
    )
    is_uneven = coordinates is not None and not is_evenly_spaced(coordinates)
    role = next(roles, None)
    # Points at equal distances are a grid. Whole numbers may merely count a mesh's nodes.
    if role == "mesh" and coordinates is not None and np.any(coordinates % 1) and not is_uneven:
        role = "space"
    return Axis(name, role, is_uneven)


def is_evenly_spaced(values: NDArray[np.number]) -> bool:
    """Whether a vector rises or falls in equal steps, as the coordinates of a grid do."""
    steps = np.diff(values.astype(float))
    return steps.size == 0 or bool(
        np.all(np.abs(steps - steps.mean()) < _SPACING_TOLERANCE * abs(steps.mean()))
    )


def is_monotonic(values: NDArray[np.number]) -> bool:
    """Whether a vector rises at every step, or falls at every step."""
    steps = np.diff(values.astype(float))
    return bool(np.all(steps > 0) or np.all(steps < 0))


def may_end_with_samples(shape: tuple[int, ...]) -> bool:
    """True of shapes like (64, 64, 1000), which may be a square grid followed by the samples."""
    if len(shape) < 3:
        return False
    starts_square = shape[0] == shape[1] >= _SMALLEST_SQUARE
    return starts_square and shape[-1] != shape[0] and shape[-1] > MAX_COMPONENTS
