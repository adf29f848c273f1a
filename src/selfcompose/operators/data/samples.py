"""Arrays that belong together, read in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, Values, require_finite, require_positive
from selfcompose.operators.data.layout import Layout, serves_every_medium

Item = tuple[int, slice]
"""A sample, and a run of its sources."""

_IN_MEMORY_BYTES = 2**30
_POINTS_PER_BATCH = 2**16


@dataclass(frozen=True)
class Samples:
    """The inputs, then the targets if there are any, each with its sample axis first."""

    arrays: tuple[Array, ...]
    layout: Layout
    single: bool = False
    """The data was one sample, with no sample axis."""

    @classmethod
    def of(
        cls, arrays: Sequence[Array], layout: Layout, any_grid: bool = False, subsample: bool = True
    ) -> Samples:
        fields = layout.fields
        aligned: list[Array] = []
        single, grids = [], set()
        for field, array in zip(fields, arrays, strict=False):
            if layout.samples_last and len(array.shape) > len(field.shape(layout.grid)):
                array = array.with_last_axis_first()
            array = layout.subsampled(field, array) if subsample else array
            lead, _, grid = layout.locate(field, array.shape, array, any_grid)
            missing = layout.lead_axes(field) - len(lead)
            if missing not in (0, 1):
                raise InputError(f"{array} has shape {array.shape}, unlike {layout.describe()}")
            if array.dtype.kind == "c" and not field.is_complex:
                raise InputError(f"{array} is complex, but the model was trained on real values")
            shared = layout.shared_sources and field is layout.inputs[-1]
            aligned.append(array.repeated(len(aligned[0]) if shared else 1) if missing else array)
            single.append(bool(missing))
            grids |= {grid} - {()}
        for array in aligned:
            if len(array) != len(aligned[0]):
                raise InputError(
                    f"{array} has {len(array)} samples, "
                    f"but '{aligned[0].key}' has {len(aligned[0])}"
                    + "; if these sources serve every medium, pass --many-sources"
                    * serves_every_medium(array, aligned[-1])
                )
        if len(grids) > 1:
            raise InputError(f"{aligned[-1]} and '{aligned[0].key}' are on different grids")
        if layout.many_sources and len({a.shape[1] for a in aligned[len(layout.inputs) - 1 :]}) > 1:
            raise InputError(f"{aligned[-1]} and '{aligned[-2].key}' differ in their source counts")
        return cls(tuple(aligned), layout.model_copy(update={"grid": grids.pop()}), all(single))

    def __len__(self) -> int:
        return len(self.arrays[0])

    @property
    def sources(self) -> int:
        return self.arrays[-1].shape[1] if self.layout.many_sources else 1

    def checked(self, positive: bool = False) -> Samples:
        """Refuse values that are not finite, and hold the arrays in memory if they are small.

        With `positive`, the first array must be that too.
        """
        small = sum(array.nbytes for array in self.arrays) <= _IN_MEMORY_BYTES
        arrays = tuple(array.loaded() if small else array for array in self.arrays)
        for array in arrays:
            for start, block in array.blocks():
                require_finite(array, block, start)
                if positive and array is arrays[0]:
                    require_positive(array, block, start)
        return replace(self, arrays=arrays)

    def items(self, rows: Sequence[int], run: int) -> list[Item]:
        starts = range(0, self.sources, run)
        return [(row, slice(start, start + run)) for row in rows for start in starts]

    def batches(self, rows: Sequence[int]) -> Iterator[list[Item]]:
        """All of `rows` in order, in batches of bounded size."""
        fields = max(1, _POINTS_PER_BATCH // prod(self.layout.grid))
        items = self.items(rows, fields)
        size = max(1, fields // self.sources)
        return (items[start : start + size] for start in range(0, len(items), size))

    def read(self, items: Sequence[Item]) -> list[Values]:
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
