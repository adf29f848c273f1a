"""Conservative stencils: a conductance on each edge between neighbouring nodes."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from selfcompose.core.compiled import kernel
from selfcompose.core.threads import in_parallel
from selfcompose.darcy.multigrid import (
    Flat,
    Hierarchy,
    Shape,
    at,
    free_nodes,
    stored_shape,
    strides_of,
)

_SINGLE_PRECISION_CONTRAST, _MOST_CONTRAST = 1e5, 1e30
_BLOCK = 1024


def edge_families(dims: int, diagonals: bool) -> list[Shape]:
    """The step from a node to the other end of each of its edges, those along the axes first."""
    axes = np.eye(dims, dtype=int)
    slanted = [a + sign * b for a, b in combinations(axes, 2) for sign in (1, -1)]
    return [tuple(step.tolist()) for step in (*axes, *slanted * diagonals)]


def neighbour(fields: Tensor, step: Sequence[int]) -> Tensor:
    """The value one step on. Only edges between fixed nodes wrap around."""
    axes = [axis - len(step) for axis, offset in enumerate(step) if offset]
    return fields.roll([-step[axis] for axis in axes], axes)


def plain_conductances(coefficient: Tensor, harmonic: bool) -> Tensor:
    """From (sample, 1, *nodes) on the unit square or cube to (sample, axis, *nodes)."""
    families = []
    for step, count in zip(
        edge_families(coefficient.ndim - 2, False), coefficient.shape[2:], strict=True
    ):
        other = neighbour(coefficient, step)
        total = 4 / (1 / coefficient + 1 / other) if harmonic else coefficient + other
        families.append(total * ((count - 1) ** 2 / 2))
    return torch.cat(families, dim=1)


class Stencil:
    """Operators and their cycles, on the CPU. Nodes on the rim are fixed at zero.

    Vectors are rows in the multigrid's flat layout, those of one operator next to each other.
    """

    def __init__(self, conductances: Tensor) -> None:
        self.conductances, self.nodes = conductances, tuple(conductances.shape[2:])
        dims = len(self.nodes)
        self.families = edge_families(dims, conductances.shape[1] > dims)
        self.offsets = np.array(self.families) @ strides_of(self.nodes)
        self.free = free_nodes(self.nodes)
        self.flat = self.flatten(conductances).numpy()
        self.cycles, contrasts = zip(*in_parallel(self._cycle, list(self.flat)), strict=True)
        self.contrast: float = max(contrasts)

    def flatten(self, fields: Tensor) -> Tensor:
        extra = np.subtract(stored_shape(self.nodes), self.nodes)
        padding = [side for count in extra[::-1].tolist() for side in (0, count)]
        return functional.pad(fields.detach().to("cpu", torch.float64), padding).flatten(2)

    def unflatten(self, rows: Tensor) -> Tensor:
        return rows.view(-1, 1, *stored_shape(self.nodes))[:, :, *map(slice, self.nodes)]

    def apply(self, rows: Tensor) -> Tensor:
        return self._each(
            rows, lambda i, _, row, out: _outflow(self.flat[i], self.offsets, self.free, row, out)
        )

    def precondition(self, rows: Tensor, sizes: Flat) -> Tensor:
        """One cycle, up to a factor. Dividing by `sizes` keeps single precision in range."""
        factors = [size and 1 / size for size in sizes.tolist()]
        return self._each(rows, lambda i, n, row, out: self.cycles[i].cycle(row, factors[n], out))

    def precondition_robustly(self, rows: Tensor) -> Tensor:
        result, share = torch.zeros_like(rows), len(rows) // len(self.flat)
        for i, (row, image) in enumerate(zip(rows.numpy(), result.numpy(), strict=True)):
            image[self.free] = self._aggregations[i // share].cycle(row[self.free])
        return result

    def _each(self, rows: Tensor, fill: Callable[[int, int, Flat, Flat], None]) -> Tensor:
        """`fill` gets the numbers of an operator and of a row, that row, and its result's."""
        result, share = torch.empty_like(rows), len(rows) // len(self.flat)
        vectors, images = rows.numpy(), result.numpy()
        in_parallel(lambda n: fill(n // share, n, vectors[n], images[n]), range(len(rows)))
        return result

    @cached_property
    def _aggregations(self) -> list[Any]:
        # Imported here because SciPy's sparse solvers are slow to load.
        from selfcompose.darcy.aggregation import Aggregation

        return [Aggregation.of_grid(flat, self.offsets, self.free) for flat in self.flat]

    def _cycle(self, flat: Any) -> tuple[Hierarchy, float]:
        """With the conductances' contrast. A diagonal edge counts as two paths along the axes."""
        dims, strides = len(self.nodes), strides_of(self.nodes)
        lumped = flat[:dims] if len(flat) == dims else flat[:dims].copy()
        for step, values in zip(self.families[dims:], flat[dims:], strict=True):
            first, second = np.flatnonzero(step)
            back = min(step[second], 0) * strides[second]
            for axis, shifts in (
                (first, (0, step[second] * strides[second])),
                (second, (back, back + strides[first])),
            ):
                lumped[axis] += sum(np.roll(values, shift) for shift in shifts) / 2
        high = lumped.max()
        contrast = high / max(lumped.min(where=self.free, initial=high), high / _MOST_CONTRAST)
        dtype = np.float32 if contrast < _SINGLE_PRECISION_CONTRAST else np.float64
        return Hierarchy(lumped, self.nodes, high, dtype), contrast


@kernel
def _outflow(c: Any, offsets: Any, free: Any, u: Any, out: Any) -> None:
    """In blocks that stay in cache, with loops simple enough to be vectorised."""
    reach = 0
    for s in offsets:
        reach = max(reach, s)
    for p in range(reach):
        out[p] = out[-1 - p] = 0
    for start in range(reach, len(u) - reach, _BLOCK):
        stop = min(start + _BLOCK, len(u) - reach)
        for family in range(len(offsets)):
            s = offsets[family]
            for p in range(start, stop):
                here, back = at(p), at(p - s)
                flow = c[family, here] * (u[here] - u[at(p + s)]) + c[family, back] * (
                    u[here] - u[back]
                )
                out[here] = free[here] * flow + (out[here] if family else 0)
