"""From one grid to another."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def resize(fields: Tensor, grid: Sequence[int], periodic: bool = False) -> Tensor:
    """By linear interpolation. The outermost points stay; on a periodic grid, the first does."""
    if fields.shape[2:] == tuple(grid):
        return fields
    if periodic:
        closed = functional.pad(fields, [0, 1] * len(grid), mode="circular")
        return resize(closed, [size + 1 for size in grid])[:, :, *map(slice, grid)]
    return functional.interpolate(fields, tuple(grid), mode=_LINEAR[len(grid)], align_corners=True)
