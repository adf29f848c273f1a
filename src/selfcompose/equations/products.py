"""The product of a stencil with fields: in one compiled loop on a CPU, and in torch elsewhere.

A cycle is hundreds of small products. In torch each takes a call for every neighbour, and a CPU
then spends most of its time between the calls.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from selfcompose.core.compiled import kernel
from selfcompose.equations.footprint import Footprint

_ROWS, _COLUMNS, _WEIGHTS = range(3)
"""The form `rows . (weights columns)` is linear in all three. Its derivative in the first is the
product, in the second the transposed product, and in the third the gradient of the weights."""


def multiply(weights: Tensor, fields: Tensor, footprint: Footprint, transposed: bool) -> Tensor:
    """See `Stencil` for the shapes."""
    if not fields.is_cpu:
        return multiply_in_torch(weights, fields, footprint, transposed)
    if torch.is_grad_enabled() and (fields.requires_grad or weights.requires_grad):
        return _Product.apply(weights, fields, footprint, transposed)
    return _compiled(weights, fields, footprint, transposed)


def multiply_in_torch(
    weights: Tensor, fields: Tensor, footprint: Footprint, transposed: bool
) -> Tensor:
    dims, mixes = len(footprint.grid), weights.shape[3] > 1
    if not transposed:
        read = footprint.neighbours(fields).unsqueeze(-1 - dims - mixes)
        return (weights * read).sum(dim=(-3 - dims, -1 - dims))
    parts = weights * fields.unsqueeze(-1 - dims).unsqueeze(-3 - dims)
    parts = parts.sum(dim=-1 - dims - mixes)
    start = fields.new_zeros(*fields.shape[:-dims], *footprint.grid)
    # Autograd knows the transpose of the padding and the shifts.
    return torch.autograd.functional.vjp(footprint.neighbours, start, parts, parts.requires_grad)[1]


def _compiled(weights: Tensor, fields: Tensor, footprint: Footprint, transposed: bool) -> Tensor:
    given, grid = _values(fields), footprint.grid if transposed else footprint.rows
    result = np.zeros(given.shape[: -len(grid)] + grid, given.dtype)
    if transposed:
        _call(_COLUMNS, _values(weights), given, result, footprint)
    else:
        _call(_ROWS, _values(weights), result, given, footprint)
    return torch.from_numpy(result)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, fields: Tensor, footprint: Footprint, transposed: bool
    ) -> Tensor:
        ctx.footprint, ctx.transposed = footprint, transposed
        ctx.save_for_backward(weights, fields)
        return _compiled(weights, fields, footprint, transposed)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, fields = ctx.saved_tensors
        of_weights = of_fields = None
        if ctx.needs_input_grad[0]:
            rows, columns = map(
                _values, (fields, gradient) if ctx.transposed else (gradient, fields)
            )
            total = np.zeros(weights.shape, rows.dtype)
            _call(_WEIGHTS, total, rows, columns, ctx.footprint)
            of_weights = torch.from_numpy(total)
        if ctx.needs_input_grad[1]:
            of_fields = _compiled(weights, gradient, ctx.footprint, not ctx.transposed)
        return of_weights, of_fields, None, None


def _values(tensor: Tensor) -> NDArray[Any]:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _call(
    target: int, weights: NDArray[Any], rows: NDArray[Any], columns: NDArray[Any], where: Footprint
) -> None:
    # The loop checks no bounds.
    dims = len(where.grid)
    assert rows.shape[-dims - 2 :] == (len(weights), weights.shape[2], *where.rows)
    assert columns.shape == rows.shape[:-dims] + where.grid
    assert weights.shape[1] == len(where.offsets)
    assert weights.shape[4:] == where.rows
    _accumulate(
        target, weights.ravel(), rows.ravel(), columns.ravel(), weights.shape[:4], where.table
    )


@kernel
def _accumulate(
    target: int,
    weights: NDArray[Any],
    rows: NDArray[Any],
    columns: NDArray[Any],
    shape: tuple[int, int, int, int],
    table: NDArray[np.int64],
) -> None:
    """Add to the `target` the product of the other two. A line of the grid stays in the cache."""
    samples, offsets, outputs, inputs = shape
    nx, ny, nz, wraps_x, wraps_y, _ = table[0]
    mx, my, mz, stride, _, _ = table[1]
    step = np.uint64(stride)
    for field in range(len(rows) // (outputs * mx * my * mz)):
        first_weight = field % samples * offsets
        for i, j in np.ndindex(mx, my):
            for run in range(2, len(table)):
                x, y = stride * i + table[run, 1], stride * j + table[run, 2]
                if not 0 <= x < nx:
                    x = x % nx if wraps_x else -1
                if not 0 <= y < ny:
                    y = y % ny if wraps_y else -1
                if x < 0 or y < 0:
                    continue
                row, count = (i * my + j) * mz + table[run, 3], np.uint64(table[run, 4])
                column = (x * ny + y) * nz + table[run, 5]
                for out in range(outputs):
                    for source in range(inputs):
                        plane = ((first_weight + table[run, 0]) * outputs + out) * inputs + source
                        channel = source if inputs > 1 else out
                        # Unsigned indices cannot count from the end, so these loops vectorise.
                        w = np.uint64(plane * mx * my * mz + row)
                        r = np.uint64((field * outputs + out) * mx * my * mz + row)
                        c = np.uint64((field * outputs + channel) * nx * ny * nz + column)
                        if target == _ROWS:
                            for z in range(count):
                                rows[r + z] += weights[w + z] * columns[c + step * z]
                        elif target == _COLUMNS:
                            for z in range(count):
                                columns[c + step * z] += weights[w + z] * rows[r + z]
                        else:
                            for z in range(count):
                                weights[w + z] += rows[r + z] * columns[c + step * z]
