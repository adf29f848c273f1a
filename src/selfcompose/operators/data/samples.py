"""Arrays that belong together, read in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, Values, require_finite, require_positive
from selfcompose.operators.data.layout import Layout, serves_every_medium
from selfcompose.operators.data.masks import (
    as_mask,
    derived_mask,
    hidden_field,
    points_given,
    require_valid,
)

Item = tuple[int, slice]
"""A sample, and a run of its sources."""

IN_MEMORY_BYTES = 2**30
"""Sets up to this size are held in memory, and larger ones are read as needed. Set by hand."""

_POINTS_PER_BATCH = 2**16
"""Grid points in a batch for evaluation or prediction, which bounds their memory. Set by hand."""


@dataclass(frozen=True)
class Samples:
    """The inputs, then the targets if there are any, each with its sample axis first."""

    arrays: tuple[Array, ...]
    layout: Layout
    single: bool = False
    """The data was one sample, with no sample axis."""

    @classmethod
    def of(
        cls,
        arrays: Sequence[Array | None],
        layout: Layout,
        any_grid: bool = False,
        subsample: bool = True,
    ) -> Samples:
        """Check arrays against a layout, and give each its sample axis first.

        Args:
            arrays: The inputs, perhaps followed by the targets. None stands for a mask that
                follows from the missing values.
            layout: What they must look like. The result's layout has the grid that they are on.
            any_grid: Whether a finer or coarser grid of the same domain is accepted.
            subsample: Whether data on the training data's original grid are thinned as those were.
        """
        aligned: list[Array] = []
        lacks_sample_axis, grids = [], set()
        for field, array in zip(layout.fields, arrays, strict=False):
            if array is None:
                aligned.append(derived_mask(aligned, layout))
                continue
            if layout.samples_last and len(array.shape) > len(field.shape(layout.grid)):
                array = array.with_last_axis_first()
            array = layout.subsampled(field, array) if subsample else array
            lead, found, grid = layout.locate(field, array.shape, array, any_grid)
            missing_axes = layout.lead_axes(field) - len(lead)
            if missing_axes not in (0, 1):
                raise InputError(f"{array} has shape {array.shape}, unlike {layout.describe()}")
            if array.dtype.kind == "c" and not field.is_complex:
                raise InputError(f"{array} is complex, but the model was trained on real values")
            is_geometry = layout.geometry is not None and field is layout.inputs[-1]
            if missing_axes:
                is_shared = is_geometry or (layout.shared_sources and layout.lead_axes(field) > 1)
                is_shared &= bool(aligned) and len(aligned) < len(layout.inputs)
                array = array.repeated(len(aligned[0]) if is_shared else 1)
            if is_geometry and not layout.region:
                array = as_mask(array, len(found.before), len(found.after))
            aligned.append(array)
            lacks_sample_axis.append(bool(missing_axes))
            if field.on_grid:
                grids.add(grid)
        _require_equal_counts(aligned, layout)
        if len(grids) > 1:
            raise InputError(f"{aligned[-1]} and '{aligned[0].key}' are on different grids")
        on_their_grid = layout.model_copy(update={"grid": grids.pop()}) if grids else layout
        return cls(tuple(aligned), on_their_grid, single=all(lacks_sample_axis))

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def sources(self) -> int:
        """How many sources each sample has."""
        source = self.arrays[len(self.layout.data_inputs) - 1]
        return source.shape[1] if self.layout.many_sources else 1

    @property
    def geometry(self) -> Array | None:
        return self.arrays[len(self.layout.inputs) - 1] if self.layout.geometry else None

    @property
    def domain(self) -> Array | None:
        """Where each sample has values, if it has a geometry."""
        return (
            points_given(self.geometry) if self.geometry and self.layout.region else self.geometry
        )

    def checked(self, positive: bool = False) -> Samples:
        """Refuse values that are not finite, and hold the arrays in memory if they are small.

        Points with no value read as NaN from then on. With `positive`, the first array must
        be above zero.
        """
        arrays, layout, domain = self.arrays, self.layout, self.domain
        small = sum(array.nbytes for array in arrays) <= IN_MEMORY_BYTES
        if domain and self.geometry:
            require_valid(self.geometry, layout)
            domain = domain.loaded() if small else domain
        if layout.has_gaps:
            pairs = zip(arrays, layout.fields, strict=False)
            arrays = tuple(hidden_field(array, field, layout, domain) for array, field in pairs)
        arrays = tuple(array.loaded() if small else array for array in arrays)
        for array in arrays:
            for start, block in array.blocks():
                # An array with gaps checks its values as it reads them.
                if not layout.has_gaps:
                    require_finite(array, block, start)
                if positive and array is arrays[0]:
                    require_positive(array, block, start)
        return replace(self, arrays=arrays)

    def items(self, rows: Sequence[int], run: int) -> list[Item]:
        """Each of `rows`, with its sources cut into runs of at most `run`."""
        starts = range(0, self.sources, run)
        return [(row, slice(start, start + run)) for row in rows for start in starts]

    def batches(self, rows: Sequence[int]) -> Iterator[list[Item]]:
        """All of `rows` in order, in batches of bounded size."""
        fields = max(1, _POINTS_PER_BATCH // prod(self.layout.grid))
        items = self.items(rows, fields)
        size = max(1, fields // self.sources)
        return (items[start : start + size] for start in range(0, len(items), size))

    def read(self, items: Sequence[Item]) -> list[Values]:
        """A batch of each array, with one row for each item."""
        fields = self.layout.fields
        return [
            np.concatenate(
                [
                    array.read(*(slice(row, row + 1), run)[: self.layout.lead_axes(field)])
                    for row, run in items
                ]
            )
            for field, array in zip(fields, self.arrays, strict=False)
        ]


def _require_equal_counts(arrays: Sequence[Array], layout: Layout) -> None:
    """Of samples, and of sources. Otherwise torch might broadcast one array against another."""
    first, last = arrays[0], arrays[-1]
    for array in arrays:
        if len(array) != len(first):
            message = f"{array} has {len(array)} samples, but '{first.key}' has {len(first)}"
            if serves_every_medium(array, last):
                option = keyword("many_sources", True)
                message += f"; if these sources serve every medium, pass {option}"
            raise InputError(message)
    source = arrays[len(layout.data_inputs) - 1]
    for target in arrays[len(layout.inputs) :]:
        if layout.many_sources and target.shape[1] != source.shape[1]:
            raise InputError(f"{target} and '{source.key}' differ in their source counts")
