"""Masks, and arrays that read as NaN outside one. A mask is true where there is a value."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import first_invalid
from selfcompose.io.arrays import Array, Index, MissingValuesError, Values, require_finite
from selfcompose.operators.data.layout import Field, Layout


def as_mask(array: Array, before: int = 0, after: int = 0) -> Array:
    """Truth values by (sample, *grid), without the axes of one channel before and after those."""
    for axis in [1] * before + [-1] * after:
        if array.shape[axis] != 1:
            raise InputError(f"{array} has shape {array.shape}, but a mask has one channel")
        array = array.along(axis, 0)
    if array.dtype == bool and not array.missing:
        return array

    def fetch(index: Index) -> Values:
        values = array.read_masked(*index).filled(0)
        if (odd := values[(values != 0) & (values != 1)]).size:
            raise InputError(
                f"{array} holds {odd[0]:.6g}, but a mask is true or 1 where there is a value, and "
                "false or 0 elsewhere"
            )
        return np.asarray(values == 1)

    return Array(array.origin, array.key, array.shape, np.dtype(bool), fetch)


def presence(layout: Layout, field: Field, is_there: Values) -> Values:
    """From truth values shaped like a field's array, whether any channel is there at each point."""
    lead, found, grid = layout.locate(field, is_there.shape, f"'{field.key}'", any_grid=True)
    split = is_there.reshape(*lead, prod(found.before), *grid, prod(found.after))
    return np.asarray(split.any(axis=(len(lead), -1)))


def mask_from_gaps(layout: Layout, presences: Sequence[Values]) -> Values:
    """Where the inputs that have gaps have a value, from each one's `presence`.

    A sample with no gap at all gets the mask of the training data, if they had only one.
    """
    stack = np.stack(np.broadcast_arrays(*presences))
    grid = tuple(range(-len(layout.grid), 0))
    has_gaps = ~stack.all(axis=grid, keepdims=True)
    fixed = layout.geometry and layout.geometry.fixed
    usual = fixed.read() if fixed and fixed.shape == stack.shape[grid[0] :] else True
    return np.where(has_gaps.any(axis=0), (stack & has_gaps).any(axis=0), usual)


def derived_mask(inputs: Sequence[Array], layout: Layout) -> Array:
    """`mask_from_gaps`, read lazily. The inputs have their sample axis first."""
    pairs = [
        (field, array)
        for field, array in zip(layout.inputs, inputs, strict=False)
        if field.on_grid and layout.lead_axes(field) == 1
    ]
    if not pairs:
        assert layout.geometry
        assert layout.geometry.fixed
        return layout.geometry.fixed.repeated(len(inputs[0]))

    def fetch(index: Index) -> Values:
        found = [presence(layout, field, is_there(array, index[0])) for field, array in pairs]
        return mask_from_gaps(layout, found)[:, *index[1:]]

    field, first = pairs[0]
    grid = layout.locate(field, first.shape, first, any_grid=True)[2]
    return Array(first.origin, layout.inputs[-1].key, (len(first), *grid), np.dtype(bool), fetch)


def is_there(array: Array, *leading: slice) -> Values:
    return ~np.ma.getmaskarray(array.read_masked(*leading))


def points_given(positions: Array) -> Array:
    """The mask of the points that have a position. The others pad a sample, or are masked."""
    first = positions.along(-1, 0)
    return Array(
        first.origin, first.key, first.shape, np.dtype(bool), lambda i: is_there(first, *i)
    )


def require_some_point(domain: Array) -> None:
    for start, block in domain.blocks():
        if not (has_some := block.reshape(len(block), -1).any(axis=1)).all():
            raise InputError(
                f"{domain} leaves sample {start + first_invalid(has_some)[0]} with no value at "
                "all; a mask is true where there is a value"
            )


def require_valid(geometry: Array, layout: Layout) -> None:
    """Refuse a sample with no point, and points outside the model's region."""
    require_some_point(points_given(geometry) if layout.region else geometry)
    if layout.region:
        for _, block in hidden(geometry, 1, None, allows_holes=True).blocks():
            layout.region.require_inside(geometry.key, block)


def hidden(
    array: Array, after: int, mask: Array | None, allows_holes: bool, row: str = "sample"
) -> Array:
    """The array with NaN outside a mask, whatever is stored there. A stray NaN inside is refused.

    Args:
        array: With the same rows as `mask`.
        after: How many of its axes follow the grid.
        mask: By (row, *grid), or None to keep all.
        allows_holes: Whether values inside may be declared missing. They then become NaN too.
        row: What a message calls a row.
    """
    dtype = np.result_type(array.dtype, np.float32)

    def fetch(index: Index) -> Values:
        stored, first = array.read_masked(index[0]), index[0].start or 0
        is_missing, is_inside = np.ma.getmaskarray(stored), np.array(True)
        if mask is not None:
            values = mask.read(index[0])
            before = [1] * (stored.ndim - values.ndim - after)
            is_inside = values.reshape(len(values), *before, *values.shape[1:], *[1] * after)
        if not allows_holes and (holes := is_missing & is_inside).any():
            place = first_invalid(~holes)
            raise MissingValuesError(
                f"{array} has a missing value in {row} {first + place[0]}, at {place[1:]}, where "
                f"the model needs one; fill it in, or train with such gaps or a {keyword('mask')}"
            )
        is_kept = is_inside & ~is_missing
        require_finite(array, np.where(is_kept, stored.data, 0), first, row)
        return np.where(is_kept, stored.data.astype(dtype), np.nan)[:, *index[1:]]

    return replace(array, dtype=dtype, fetch=fetch, files=(), nan_is_missing=True)


def hidden_field(
    array: Array, field: Field, layout: Layout, domain: Array | None, row: str = "sample"
) -> Array:
    """An input or a target as the model sees it. Parameters are only checked, and a mask stays."""
    geometry, is_target = layout.geometry, any(field is target for target in layout.targets)
    if geometry and field is layout.inputs[-1] and not geometry.region:
        return array
    is_hidden = field.on_grid and (is_target or bool(geometry and geometry.hides_inputs))
    allows_holes = is_target or bool(is_hidden and geometry and geometry.has_holes)
    found = layout.locate(field, array.shape, array, any_grid=True)[1]
    return hidden(array, len(found.after), domain if is_hidden else None, allows_holes, row)
