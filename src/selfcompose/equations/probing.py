"""Find the stencil of a linear map from a few products (Curtis, Powell and Reid, 1974).

Points are coloured so that no row reads two of one colour. The product with a field that is one on
a colour and zero elsewhere then holds one weight of each row. A 3x3 stencil takes nine products.
"""

from collections.abc import Callable, Sequence
from itertools import count
from math import prod

import torch
from torch import Tensor

from selfcompose.equations.footprint import Footprint, box
from selfcompose.equations.stencil import Stencil

_PROBED_TOGETHER = 2**18
"""The most values in the fields of one call. More would not stay in a processor's cache."""


def probe(
    linear: Callable[[Tensor], Tensor], like: Tensor, reach: Sequence[int], periodic: Sequence[bool]
) -> Stencil:
    """The stencil of a map that reads no point more than `reach` steps away.

    Args:
        linear: Takes and returns fields shaped (probe, sample, channel, *grid).
        like: One of its inputs, shaped (sample, channel, *grid).
        reach: Along each axis.
        periodic: Whether each axis wraps around.
    """
    channels, grid = like.shape[1], tuple(like.shape[2:])
    reach = tuple(min(steps, size - 1) for steps, size in zip(reach, grid, strict=True))
    colours = tuple(map(_colours_needed, grid, reach, periodic, strict=True))
    # Each channel of each point gets the number of the one probe that is nonzero there.
    numbers = like.new_zeros((), dtype=torch.long)
    for size, period in zip((*grid, channels), (*colours, channels), strict=True):
        numbers = period * numbers[..., None] + torch.arange(size, device=like.device) % period
    numbers = numbers.movedim(-1, 0)
    probes = torch.arange(channels * prod(colours), device=like.device).view(-1, *[1] * like.ndim)
    products = torch.cat(
        [
            linear((numbers == some).to(like.dtype).expand(-1, *like.shape))
            for some in probes.split(max(1, _PROBED_TOGETHER // like.numel()))
        ]
    )
    # From here on the axes are (sample, *colour, output channel, input channel, *grid).
    weights = products.unflatten(0, (-1, channels)).movedim(2, 0).transpose(2, 3)
    weights = weights.unflatten(1, colours)
    for axis in range(len(grid)):
        weights = _by_offset(weights, axis, len(grid), reach[axis], periodic[axis])
    return Stencil(weights.flatten(1, len(grid)), Footprint(grid, tuple(periodic), box(reach)))


def _colours_needed(size: int, reach: int, periodic: bool) -> int:
    """Along one axis. Around a periodic one, the last run of colours must not be too short."""
    least = 2 * reach + 1
    fitting = (n for n in count(least) if not periodic or n >= size or not 0 < size % n < least)
    return min(next(fitting), size)


def _by_offset(weights: Tensor, axis: int, dims: int, reach: int, periodic: bool) -> Tensor:
    """Turn one axis of colours into an axis of offsets."""
    size, colours = weights.shape[axis - dims], weights.shape[1 + axis]
    offsets = torch.arange(-reach, reach + 1, device=weights.device)[:, None]
    neighbours = torch.arange(size, device=weights.device) + offsets
    layout, shape = [1] * weights.ndim, list(weights.shape)
    layout[1 + axis], layout[axis - dims], shape[1 + axis] = len(offsets), size, len(offsets)
    if periodic:
        # On a very short axis, several offsets name one neighbour. It must count only once.
        is_void = ((2 * offsets > size) | (2 * offsets <= -size)).expand_as(neighbours)
    else:
        is_void = (neighbours < 0) | (neighbours >= size)
    index = (neighbours % size % colours).view(layout).expand(shape)
    return weights.gather(1 + axis, index).mul_(~is_void.view(layout))
