"""One pass over the training data, to find what a model must know of their geometry."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import first_invalid, strided
from selfcompose.io.arrays import Array, Values
from selfcompose.operators.data.geometry import Geometry, Region, fixed_geometry
from selfcompose.operators.data.layout import Field, Layout, Reading
from selfcompose.operators.data.masks import (
    hidden,
    is_there,
    points_given,
    presence,
    require_some_point,
)
from selfcompose.operators.data.samples import Samples

_DERIVED_KEY = "has_values"
"""Stands for the key of a mask that follows from the missing values."""


def with_geometry(
    inputs: Sequence[Array],
    targets: Sequence[Array],
    layout: Layout,
    named: tuple[Geometry, Array] | None,
    reading: Reading,
) -> Samples:
    """The samples, with a mask or the positions as their last input if they have either.

    Args:
        inputs: Without the geometry.
        targets: All of them.
        layout: Of those arrays.
        named: The geometry that the user named, and its array.
        reading: The user's choices.
    """
    plain = Samples.of([*inputs, *targets], layout) if inputs else None
    if named is None and plain and not any(array.missing for array in plain.arrays):
        return plain
    geometry, array = named or (Geometry(), None)
    field = Field(key=array.key if array else _DERIVED_KEY)
    if array and array.axes[-2:][0].role == "point":
        positions = hidden(array, 1, None, allows_holes=True)
        require_some_point(points_given(array))
        geometry = geometry.model_copy(update={"region": Region.of(positions, reading.latent)})
        field = Field(key=array.key, after=array.shape[-1:], is_double=array.dtype.itemsize == 8)
    elif array and not set(strided(array.shape, layout.subsample)) >= set(layout.grid):
        raise InputError(
            f"{array} has shape {array.shape}, but a mask must lie on the grid of {targets[0]}, "
            f"which has shape {targets[0].shape}"
        )
    update = {"inputs": (*layout.inputs, field), "geometry": geometry, "has_gaps": True}
    if plain and not array and not any(field.on_grid for field in layout.inputs):
        array = Array.of("the data", _DERIVED_KEY, np.ones(layout.grid, bool))
    samples = Samples.of([*inputs, array, *targets], layout.model_copy(update=update))
    found = _Gaps(samples)
    if named is None and not found.in_inputs:
        assert plain is not None
        if not found.in_targets or found.observed.all():
            return replace(plain, layout=layout.model_copy(update={"has_gaps": found.in_targets}))
        # Points at which no target was ever observed lie outside the domain.
        fixed = fixed_geometry(_DERIVED_KEY, found.observed)
        geometry = Geometry(hides_inputs=False, fixed=fixed)
        return Samples.of(
            [*inputs, fixed, *targets], layout.model_copy(update=update | {"geometry": geometry})
        )
    if named is None and found.uncovered:
        raise InputError(found.uncovered)
    assert samples.geometry is not None
    settled = {"has_holes": found.has_holes, "fixed": _if_fixed(samples.geometry)}
    update["geometry"] = geometry.model_copy(update=settled)
    return replace(samples, layout=layout.model_copy(update=update))


class _Gaps:
    """Where the values of some samples are missing, against where their geometry says they are."""

    def __init__(self, samples: Samples) -> None:
        layout, domain = samples.layout, samples.domain
        assert domain is not None
        self.in_inputs = self.in_targets = self.has_holes = False
        self.observed = np.zeros(layout.grid, bool)
        """The points at which some sample has a target."""
        self.uncovered: str | None = None
        """A message, if a target has a value where the inputs have none."""
        for span in max(samples.arrays, key=lambda array: array.nbytes).spans():
            inside = domain.read(span)
            for field, array in zip(layout.fields, samples.arrays, strict=True):
                if field is layout.inputs[-1] or not field.on_grid:
                    continue
                there = is_there(array, span)
                some, lacking = (_by_point(layout, field, x) for x in (there, ~there))
                if any(field is target for target in layout.targets):
                    self._add_target(samples, span.start, some, lacking, inside)
                else:
                    self.in_inputs |= bool(lacking.any())
                    self.has_holes |= bool((lacking & inside).any())

    def _add_target(
        self, samples: Samples, start: int, some: Values, lacking: Values, inside: Values
    ) -> None:
        self.in_targets |= bool(lacking.any())
        self.observed |= some.any(axis=0)
        if not self.uncovered and (outside := some & ~inside).any():
            row, *place = first_invalid(~outside)
            array = next((a for a in samples.arrays if a.missing), samples.arrays[0])
            self.uncovered = (
                f"{array} has missing values where the target has values, the first at "
                f"{(start + row, *place)}: {array.missing}; fill them in, or leave those points "
                f"out with {keyword('mask')}"
            )


def _by_point(layout: Layout, field: Field, flags: Values) -> Values:
    """Whether any channel of any source is flagged, by (sample, *grid)."""
    found = presence(layout, field, flags)
    return np.asarray(found.any(axis=1)) if found.ndim > 1 + len(layout.grid) else found


def _if_fixed(geometry: Array) -> Array | None:
    """The first sample's geometry, if all have the same. Missing points are NaN."""
    first = geometry.read_masked(slice(1)).filled(np.nan)
    for span in geometry.spans():
        block = geometry.read_masked(span).filled(np.nan)
        if not np.array_equal(block, np.broadcast_to(first, block.shape), equal_nan=True):
            return None
    return fixed_geometry(geometry.key, first[0])
