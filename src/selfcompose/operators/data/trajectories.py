"""Trajectories: fields that change in time, and the inputs that stay fixed along each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, concatenate, require_finite
from selfcompose.operators.data.layout import Field, Layout
from selfcompose.operators.data.masks import hidden_field, points_given, require_valid
from selfcompose.operators.data.samples import IN_MEMORY_BYTES


@dataclass(frozen=True)
class Trajectory:
    fields: tuple[Array, ...]
    """Each is shaped (time, *frame)."""
    fixed: tuple[Array, ...]
    """The inputs that do not change in time, with no axis of samples."""

    def __len__(self) -> int:
        return len(self.fields[0])

    def part(self, frames: slice) -> Trajectory:
        return replace(self, fields=tuple(field.along(0, frames) for field in self.fields))


@dataclass(frozen=True)
class Trajectories:
    members: Sequence[Trajectory]
    layout: Layout
    is_lone: bool
    """Whether the data were one trajectory, with no axis of samples."""

    def ending(self, frames: int) -> Trajectories:
        """Only the last frames of each."""
        return replace(self, members=[one.part(slice(-frames, None)) for one in self.members])

    def describe(self) -> str:
        frames = " to ".join(map(str, sorted({f(map(len, self.members)) for f in (min, max)})))
        return f"{len(self.members)} trajectories of {frames} frames"

    def checked(self, least_frames: int) -> Trajectories:
        """Refuse short trajectories and values that are not finite. A small set is then loaded."""
        shortest = min(self.members, key=len)
        if len(shortest) < least_frames:
            raise InputError(
                f"{shortest.fields[0]} has a trajectory of {len(shortest)} frames, too few for "
                f"the {least_frames} that a history of {self.layout.history} needs here"
            )
        size = sum(array.nbytes for one in self.members for array in (*one.fields, *one.fixed))

        def checked(array: Array, number: int, is_fixed: bool = False) -> Array:
            array = array.loaded() if size <= IN_MEMORY_BYTES and array.shape else array
            name = f"{array}, in trajectory {number},"
            rows = array.as_one_row() if is_fixed else array
            if self.layout.has_gaps:
                _require_fixed_gaps(rows, name)
            else:
                for start, block in rows.blocks():
                    require_finite(name, block, start, "frame")
            return array

        members = [
            Trajectory(
                tuple(checked(array, number) for array in one.fields),
                tuple(checked(array, number, is_fixed=True) for array in one.fixed),
            )
            for number, one in enumerate(map(self.hidden, self.members))
        ]
        return replace(self, members=members)

    def thinned(self) -> Trajectories:
        """Data on the grid that the training data had are thinned as those were."""
        layout, count = self.layout, len(self.layout.targets)
        members = [
            Trajectory(
                tuple(map(layout.subsampled, layout.targets, one.fields, strict=True)),
                tuple(map(layout.subsampled, layout.inputs[count:], one.fixed, strict=True)),
            )
            for one in self.members
        ]
        return replace(self, members=members)

    def hidden(self, one: Trajectory) -> Trajectory:
        """One of the members, with NaN outside its geometry."""
        layout, count = self.layout, len(self.layout.targets)
        if layout.geometry is None:
            return one
        geometry = one.fixed[-1].as_one_row()
        require_valid(geometry, layout)
        domain = points_given(geometry) if layout.region else geometry
        throughout = domain.along(0, 0).repeated(len(one))

        def fixed(array: Array, field: Field) -> Array:
            return hidden_field(array.as_one_row(), field, layout, domain).along(0, 0)

        fields = zip(one.fields, layout.targets, strict=True)
        return Trajectory(
            tuple(
                hidden_field(array, field, layout, throughout, "frame") for array, field in fields
            ),
            tuple(map(fixed, one.fixed, layout.inputs[count:], strict=True)),
        )


def first_frames(members: Sequence[Trajectory]) -> list[Array]:
    """Each field's first frame and then each fixed input, with a row for each trajectory."""
    rows = [
        [*(a.along(0, slice(1)) for a in one.fields), *(a.as_one_row() for a in one.fixed)]
        for one in members
    ]
    return [concatenate(parts, parts[0].origin, parts[0].key) for parts in zip(*rows, strict=True)]


def _require_fixed_gaps(array: Array, name: str) -> None:
    first = np.isnan(array.read(slice(1)))
    for start, block in array.blocks():
        if (moved := (np.isnan(block) != first).reshape(len(block), -1).any(axis=1)).any():
            raise InputError(
                f"{name} has other missing values in frame {start + moved.argmax()} than in the "
                "first; a trajectory's gaps must stay where they are, so fill the others in"
            )
