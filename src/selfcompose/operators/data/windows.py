"""Every window of a trajectory is a sample: some frames, and the one that follows them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array, Index, Values
from selfcompose.operators.data.trajectories import Trajectories, Trajectory


@dataclass(frozen=True)
class Windows:
    """Nothing is read until it is asked for."""

    members: Sequence[Trajectory]
    history: int
    places: NDArray[np.integer]
    """A row for each window: its trajectory, and its first frame."""

    @classmethod
    def of(cls, series: Trajectories, steps: int = 1) -> Windows:
        """All that are followed by at least `steps` frames."""
        history = series.layout.history
        counts = np.maximum([len(one) - history - steps + 1 for one in series.members], 0)
        firsts = np.concatenate([np.arange(count) for count in counts])
        places = np.stack([np.repeat(np.arange(len(counts)), counts), firsts], axis=1)
        return cls(series.members, history, places)

    @classmethod
    def at_starts(cls, series: Trajectories) -> Windows:
        """The first frames of each trajectory."""
        places = np.array([(number, 0) for number in range(len(series.members))])
        return cls(series.members, series.layout.history, places)

    def __len__(self) -> int:
        return len(self.places)

    def spread(self, most: int) -> Windows:
        """At most so many windows, one from each equal part of the list.

        The golden ratio varies the place within each part. Equal strides could pick the same moment
        of every trajectory.
        """
        if len(self) <= most:
            return self
        offsets = np.arange(most) * (5**0.5 - 1) / 2 % 1
        rows = ((np.arange(most) + offsets) * len(self) / most).astype(int)
        return replace(self, places=self.places[rows])

    def inputs(self) -> list[Array]:
        """The history of each field, and then the fixed inputs, with a row for each window."""
        first = self.members[0]
        pasts = [self._frames(i, 0, self.history) for i in range(len(first.fields))]
        fixed = [
            self._array(array, array.shape, lambda one, _, i=i: one.fixed[i].read())  # type: ignore[misc]
            for i, array in enumerate(first.fixed)
        ]
        return pasts + fixed

    def targets(self, step: int = 1) -> list[Array]:
        """Each field, so many steps after the window."""
        stacks = (
            self._frames(i, self.history + step - 1, 1) for i in range(len(self.members[0].fields))
        )
        return [stack.along(1, 0) for stack in stacks]

    def _frames(self, field: int, offset: int, count: int) -> Array:
        def read(one: Trajectory, first: int) -> Values:
            return one.fields[field].read(slice(first + offset, first + offset + count))

        like = self.members[0].fields[field]
        return self._array(like, (count, *like.shape[1:]), read)

    def _array(
        self, like: Array, shape: tuple[int, ...], read: Callable[[Trajectory, int], Values]
    ) -> Array:
        def fetch(index: Index) -> Values:
            rows = [read(self.members[number], first) for number, first in self.places[index[0]]]
            return np.stack(rows)[:, *index[1:]]

        return Array(like.origin, like.key, (len(self), *shape), like.dtype, fetch, unit=like.unit)


def held_out(
    series: Trajectories, share: float, most: int, seed: int
) -> tuple[Trajectories, Trajectories]:
    """For training and for validation: whole trajectories, or the end of a lone one."""
    members, history = series.members, series.layout.history
    if len(members) > 1:
        count = max(1, min(round(share * len(members)), most, len(members) - 1))
        chosen = set(np.random.default_rng(seed).permutation(len(members))[:count].tolist())
        parts = [
            [m for i, m in enumerate(members) if (i in chosen) == out] for out in (False, True)
        ]
    else:
        (one,) = members
        end = len(one) - max(1, round(share * len(one)))
        if end <= history:
            raise InputError(
                f"{one.fields[0]} has {len(one)} frames, too few to train with a history of "
                f"{history} and to validate on its end"
            )
        # The first held-out window starts from trained frames, but no target is shared.
        parts = [[one.part(slice(end))], [one.part(slice(end - history, None))]]
    return replace(series, members=parts[0]), replace(series, members=parts[1])
