"""Time steps that the user picked with brackets, as in `u[:, :4]` and `u[:, 4:6]`.

They become channels. On an axis of the grid, a convolution would take time for space.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from selfcompose.core.errors import InputError
from selfcompose.io.arrays import Array

type Indices = tuple[int | range, ...]


def require_no_overlap(inputs: Sequence[Array], targets: Sequence[Array]) -> None:
    """Refuse an input that holds some of a target, since a model would learn to copy it.

    A target may start with the initial state that is its input, as trajectories often do.
    """
    for given, target in product(inputs, targets):
        (whole, ours), (other, theirs) = _picked(given), _picked(target)
        if whole is not other:
            continue
        if ours == theirs:
            raise InputError(f"{target} is both an input and a target")
        pairs = [(_as_range(a), _as_range(b)) for a, b in zip(ours, theirs, strict=True)]
        differing = [(a, b) for a, b in pairs if a != b]
        is_initial_state = all(a == b[:1] for a, b in differing) and len(differing) == 1
        if not is_initial_state and all(set(a) & set(b) for a, b in pairs):
            raise InputError(
                f"{target} overlaps the input '{given.key}', so a model could copy the answer; "
                f"pick parts that share nothing, like '{whole.key}[:, :4]' and "
                f"'{whole.key}[:, 4:6]'"
            )


def with_steps_as_channels(
    inputs: Sequence[Array], targets: Sequence[Array], dims: int | None
) -> list[Array]:
    """The inputs, then the targets, with each axis of picked steps declared as one of channels."""
    return [
        *(_marked(array, targets, dims) for array in inputs),
        *(_marked(array, inputs, dims) for array in targets),
    ]


def _marked(array: Array, partners: Sequence[Array], dims: int | None) -> Array:
    """An axis holds steps if it is declared as time, or if a partner has another part of it.

    The same range on both sides is a crop of the grid.
    """
    whole, indices = _picked(array)
    kept = [axis for axis, index in enumerate(indices) if isinstance(index, range)]
    is_cut = [index != range(size) for index, size in zip(indices, whole.shape, strict=True)]
    steps = {axis for axis in kept if is_cut[axis] and whole.axes[axis].role == "time"}
    shifted = {
        axis
        for other, theirs in map(_picked, partners)
        for axis in kept[1:]
        if is_cut[axis] and other.shape[: axis + 1] == whole.shape[: axis + 1]
        if theirs[axis] not in (indices[axis], range(other.shape[axis]))
    }
    # A user who asks for more axes than would be left wants this one in the grid.
    if len(kept) - 1 - len(shifted) >= (dims or 1):
        steps |= shifted
    if not steps:
        return array
    axes = tuple(
        axis._replace(role="channel") if number in steps else axis
        for number, axis in zip(kept, array.axes, strict=True)
    )
    files = tuple(replace(file, declared_axes=axes) for file in array.files)
    return replace(array, declared_axes=axes, files=files)


def _picked(array: Array) -> tuple[Array, Indices]:
    """The array that this one is a part of, which may be itself, and its indices there."""
    return array.part_of or (array, tuple(map(range, array.shape)))


def _as_range(index: int | range) -> range:
    return index if isinstance(index, range) else range(index, index + 1)
