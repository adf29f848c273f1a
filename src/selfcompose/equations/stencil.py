"""Sparse matrices on a grid, stored as one field of weights for each neighbour.

Fields are shaped (sample, channel, *grid), and may have more axes in front.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from selfcompose.equations.footprint import Footprint, Offset, part
from selfcompose.equations.products import multiply


@dataclass(frozen=True)
class Stencil:
    """A batch of matrices. Call it to multiply fields.

    Attributes:
        weights: Shaped (sample, offset, output channel, input channel, *rows). If there is one
            input channel but several output channels, each channel is weighted on its own.
            A weight whose neighbour lies outside the grid has no effect.
    """

    weights: Tensor
    footprint: Footprint

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", self.weights.contiguous())

    def __call__(self, fields: Tensor) -> Tensor:
        return multiply(self.weights, fields, self.footprint, transposed=False)

    def spread(self, fields: Tensor) -> Tensor:
        """The transposed matrices times `fields`."""
        return multiply(self.weights, fields, self.footprint, transposed=True)

    @property
    def channels(self) -> int:
        return self.weights.shape[2]

    @property
    def unknowns(self) -> int:
        return self.channels * prod(self.footprint.grid)

    def with_weights(self, weights: Tensor) -> Self:
        return replace(self, weights=weights)

    def transposed(self) -> Stencil:
        """The transposes of square matrices, as a stencil."""
        footprint = self.footprint
        moved = [
            _shifted(weights, offset, footprint.periodic).transpose(1, 2)
            for weights, offset in zip(self.weights.unbind(1), footprint.offsets, strict=True)
        ]
        return self.with_weights(torch.stack(moved[::-1], dim=1))

    def pruned(self) -> Stencil:
        """Without the offsets at which every weight is zero, as is that of the opposite one."""
        flat = self.weights.flatten(2)
        is_used = ((flat.amax(dim=(0, 2)) != 0) | (flat.amin(dim=(0, 2)) != 0)).tolist()
        is_used = [one or other for one, other in zip(is_used, reversed(is_used), strict=True)]
        is_used[self.footprint.centre] = True
        if all(is_used):
            return self
        kept = [k for k, used in enumerate(is_used) if used]
        offsets = tuple(self.footprint.offsets[k] for k in kept)
        weights = torch.stack([self.weights[:, k] for k in kept], dim=1)
        return Stencil(weights, replace(self.footprint, offsets=offsets))

    def cropped(self, parts: Sequence[slice]) -> Stencil:
        """The matrices of a part of the grid, with the unknowns outside it held at zero."""
        weights, whole = part(self.weights, parts), self.footprint
        grid = tuple(weights.shape[4:])
        periodic = tuple(
            p and a == b for p, a, b in zip(whole.periodic, grid, whole.grid, strict=True)
        )
        footprint = Footprint(grid, periodic, whole.offsets)
        inside = footprint.neighbours(weights.new_ones(1, 1, *grid)).unsqueeze(2)
        return Stencil(weights * inside, footprint)

    def entries(self) -> tuple[Tensor, Tensor, Tensor]:
        """The row and column of each entry of square matrices, and its value in each sample."""
        footprint, shape = self.footprint, self.weights.shape[1:]
        # Counting from one leaves zero to mark the neighbours that lie outside.
        numbers = torch.arange(1, 1 + self.unknowns, device=self.weights.device)
        numbers = numbers.view(-1, *footprint.grid)
        columns = footprint.neighbours(numbers)[:, None].expand(shape)
        rows, inside = numbers[:, None].expand(shape), columns > 0
        return rows[inside] - 1, columns[inside] - 1, self.weights[:, inside]

    def dense(self) -> Tensor:
        """Shaped (sample, unknown, unknown)."""
        (rows, columns, values), size = self.entries(), self.unknowns
        flat = values.new_zeros(len(values), size * size)
        return flat.index_add_(1, rows * size + columns, values).view(-1, size, size)


def _shifted(fields: Tensor, offset: Offset, periodic: Sequence[bool]) -> Tensor:
    """Each value moved by `offset`. What leaves the grid is dropped, or wraps around."""
    sides = []
    for axis in range(-1, -len(offset) - 1, -1):
        steps = offset[axis]
        if periodic[axis] and steps:
            fields, steps = fields.roll(steps, axis), 0
        sides += [steps, -steps]
    return functional.pad(fields, sides) if any(sides) else fields
