"""What each axis of a user's arrays means."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, PositiveInt, model_validator

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import strided
from selfcompose.io.arrays import Array
from selfcompose.io.axes import MAX_COMPONENTS, may_end_with_samples

Shape = tuple[int, ...]

_SAME_PROPORTIONS = 1.05
"""How much more one axis may be refined than another, for a grid of the same domain.

Set by hand, to allow for the one point by which a grid of nodes differs from one of cells.
"""

_MAX_PARAMETERS_ON_A_LINE = 16
"""Beside a 1D grid, a longer vector may be a field at another resolution. Set by hand."""


def as_keys(keys: str | Sequence[str] | None) -> tuple[str, ...]:
    """One key, several or none, as a tuple."""
    return (keys,) if isinstance(keys, str) else tuple(keys or ())


type Keys = Annotated[tuple[str, ...], BeforeValidator(as_keys)]


class Reading(Config):
    """The user's choices that settle what a file leaves open. `inspect` explains each."""

    inputs: Keys = ()
    target: Keys = ()
    trajectory: Keys = ()
    history: PositiveInt | None = None
    time_axis: Literal["second", "last"] | None = None
    dims: Literal[1, 2, 3] | None = None
    channel_axis: Literal["first", "last"] | None = None
    sample_axis: Literal["first", "last", "files"] | None = None
    many_sources: bool | None = None
    subsample: PositiveInt = 1


class Field(Config):
    """An input or a target. One sample of it has the shape (*before, *grid, *after)."""

    key: str
    before: Shape = ()
    """The axes of channels in front of the grid."""
    after: Shape = ()
    """The axes of channels behind the grid."""
    on_grid: bool = True
    """False for parameters, which are the same at every point."""
    is_complex: bool = False
    is_double: bool = False
    unit: str | None = None
    """Of the values, if the training file declared one."""

    @property
    def channels(self) -> int:
        return prod(self.before) * prod(self.after)

    @property
    def dtype(self) -> np.dtype[Any]:
        precision = np.float64 if self.is_double else np.float32
        return np.result_type(precision, np.complex64 if self.is_complex else precision)

    def shape(self, grid: Shape) -> Shape:
        """The shape of one sample on this grid."""
        return (*self.before, *(grid if self.on_grid else ()), *self.after)

    def readings(self, shape: Shape, dims: int) -> Iterator[tuple[Field, Shape]]:
        """Each way in which a sample of `shape` can be this field, with the grid that implies."""
        flat = (self.channels,)
        options = [(self.before, self.after), (flat, ()), ((), flat)]
        if self.channels == 1:
            options.append(((), ()))
        for before, after in options:
            grid = shape[len(before) : len(shape) - len(after)]
            field = self.model_copy(update={"before": before, "after": after})
            if len(grid) == (dims if self.on_grid else 0) and field.shape(grid) == shape:
                yield field, grid

    def describe(self) -> str:
        kind = "complex channel" if self.is_complex else "channel"
        plural = "s" if self.channels > 1 else ""
        parameters = "" if self.on_grid else " of parameters"
        return f"'{self.key}' ({self.channels} {kind}{plural}{parameters})"


class Stepping(Config):
    """How trajectories were stored. A layout's first inputs are then its targets' histories."""

    history: PositiveInt
    """The frames that a step starts from."""
    time_last: bool
    lone: bool
    """Each array was one trajectory, with no axis of samples."""
    time_step: float | None


class Layout(Config):
    """How the training data were arranged. A model keeps it, to read new data in the same way."""

    inputs: tuple[Field, ...]
    targets: tuple[Field, ...]
    grid: Shape
    many_sources: bool = False
    """The last input and the targets have an axis of sources after the sample axis."""
    shared_sources: bool = False
    """One set of sources, with no sample axis, serves every medium."""
    samples_last: bool = False
    samples_in_files: bool = False
    subsample: PositiveInt = 1
    """`grid` is the training data's, taken with this stride."""
    stepping: Stepping | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """Checkpoints of format 1 have one `target`."""
        if "target" not in fields:
            return fields
        others = {key: value for key, value in fields.items() if key != "target"}
        return others | {"targets": [fields["target"]]}

    @property
    def fields(self) -> tuple[Field, ...]:
        """The inputs, then the targets."""
        return (*self.inputs, *self.targets)

    @property
    def history(self) -> int:
        """Zero unless the model takes a time step."""
        return self.stepping.history if self.stepping else 0

    def lead_axes(self, field: Field) -> int:
        """How many axes come before one sample of `field`."""
        by_source = [other.key for other in (self.inputs[-1], *self.targets)]
        return 1 + (self.many_sources and field.key in by_source)

    def locate(
        self, field: Field, shape: Shape, name: object, any_grid: bool
    ) -> tuple[Shape, Field, Shape]:
        """Split an array's shape into its leading axes, its own channel axes and its grid.

        Args:
            field: What the array stands for.
            shape: The array's shape, which may lack the sample axis.
            name: What a message calls the array.
            any_grid: Whether the model works on finer and coarser grids of the same domain.
        """
        # Two leading axes are tried last, so that the caller can say that one is too many.
        found = [
            (shape[:lead], *reading)
            for lead in (*range(self.lead_axes(field), -1, -1), 2)
            if lead <= len(shape)
            for reading in field.readings(shape[lead:], len(self.grid))
        ]
        for lead, reading, grid in found:
            if grid == self.grid or not field.on_grid:
                return lead, reading, grid
        expected = f"samples of shape {field.shape(self.grid)}"
        if not found:
            raise InputError(f"{name} has shape {shape}, but the model takes {expected}")
        ratios = [new / old for new, old in zip(found[0][2], self.grid, strict=True)]
        if not any_grid:
            resample = keyword("resample", True)
            cause = f"it is tied to that grid's spacing; pass {resample}, or train on this grid"
        elif max(ratios) > _SAME_PROPORTIONS * min(ratios):
            cause = "a grid of other proportions is another domain"
        else:
            return found[0]
        raise InputError(f"{name} has shape {shape}, but the model takes {expected}: {cause}")

    def subsampled(self, field: Field, array: Array) -> Array:
        """Data on the grid that the training data had are thinned as those were."""
        if self.subsample == 1:
            return array
        for lead in range(self.lead_axes(field) + 1):
            for reading, grid in field.readings(array.shape[lead:], len(self.grid)):
                if strided(grid, self.subsample) == self.grid:
                    whole, thin = [slice(None)], [slice(None, None, self.subsample)]
                    before, after = lead + len(reading.before), len(reading.after)
                    return array.indexed(whole * before + thin * len(grid) + whole * after)
        return array

    def describe(self) -> str:
        """The inputs, the targets and the grid, in a line."""
        inputs, targets = (
            " + ".join(field.describe() for field in side) for side in (self.inputs, self.targets)
        )
        sources = ", with several sources a sample" if self.many_sources else ""
        return f"{inputs} -> {targets} on a grid of {'x'.join(map(str, self.grid))}{sources}"


def infer_layout(inputs: Sequence[Array], targets: Sequence[Array], reading: Reading) -> Layout:
    """Find the grid that the arrays share, and with it their channel axes."""
    arrays, count = [*inputs, *targets], len(inputs)
    for array in arrays:
        if len(array.shape) < (2 if array in targets else 1):
            raise InputError(f"{array} has shape {array.shape}; it needs a sample axis and a grid")
    samples_last = _has_samples_last(arrays, reading)
    if samples_last:
        if odd := next((a for a in arrays if a.files or a.part_of), None):
            raise InputError(f"{odd}: with the samples last, it must be one whole array")
        arrays = [array.with_last_axis_first() for array in arrays]
    many_sources = reading.many_sources
    if many_sources is None:
        many_sources = _has_source_axis(arrays[: count + 1])
    shapes, shared = [array.shape[1:] for array in arrays], False
    if many_sources:
        if count < 2:
            raise InputError(
                f"{targets[0]}: {keyword('many_sources', True)} needs two inputs, a medium and a "
                "source"
            )
        shared = serves_every_medium(arrays[count - 1], arrays[count])
        # Shared sources have their axis of sources first, so that has been dropped already.
        first = count if shared else count - 1
        shapes[first:] = [shape[1:] for shape in shapes[first:]]
    else:
        _require_no_time_in_the_grid(arrays[:count], arrays[count:], reading.dims)
    grid, fields = _share_grid(arrays, shapes, count, reading)
    if min(grid) <= reading.subsample:
        raise InputError(
            f"{keyword('subsample', reading.subsample)} leaves too little of a grid of {grid}"
        )
    return Layout(
        inputs=fields[:count],
        targets=fields[count:],
        grid=strided(grid, reading.subsample),
        many_sources=many_sources,
        shared_sources=shared,
        samples_last=samples_last,
        samples_in_files=reading.sample_axis == "files",
        subsample=reading.subsample,
    )


def serves_every_medium(source: Array, target: Array) -> bool:
    """Whether this is one set of sources, with no sample axis."""
    return source.shape == target.shape[1:]


def _has_samples_last(arrays: Sequence[Array], reading: Reading) -> bool:
    """As the user says, or else as the file declares. If shapes leave it open, we refuse."""
    if reading.sample_axis is not None:
        return reading.sample_axis == "last"
    target = arrays[-1]
    first, last = target.axes[0], target.axes[-1]
    if first.role == "sample" or last.role == "sample":
        return first.role != "sample"
    cause = None
    if first.role in ("space", "channel") or "sample" in [axis.role for axis in target.axes]:
        cause = f"starts with the axis '{first.name}', which does not count samples"
    elif first.role is None and all(may_end_with_samples(array.shape) for array in arrays):
        cause = f"has shape {target.shape}, so its samples may run along the first axis or the last"
    if cause:
        choices = (keyword("sample_axis", choice) for choice in ("first", "last"))
        raise InputError(f"{target} {cause}; pass {' or '.join(choices)}")
    return False


def _has_source_axis(arrays: Sequence[Array]) -> bool:
    """Whether the last input and the target share an axis in front of the first input's grid."""
    if len(arrays) < 3 or arrays[-1].axes[1].role is not None:
        return False
    medium, source, target = arrays[0].shape, arrays[-2].shape, arrays[-1].shape
    has_extra_axis = len(source) > len(medium) > 1 and len(target) > 2 and source[1] == target[1]
    # A few real fields in front of the grid are the components of a vector.
    is_not_a_vector = arrays[-1].dtype.kind == "c" or target[1] > MAX_COMPONENTS
    return has_extra_axis and source[1 - len(medium) :] == medium[1:] and is_not_a_vector


def _require_no_time_in_the_grid(
    inputs: Sequence[Array], targets: Sequence[Array], dims: int | None
) -> None:
    """Refuse a declared time axis that an input and a target share, as they share their grid."""

    def time_steps(array: Array) -> set[int]:
        sizes = zip(array.shape[1:], array.axes[1:], strict=True)
        return {size for size, axis in sizes if axis.role == "time" and size > MAX_COMPONENTS}

    for target in targets:
        others = sum(axis.role in (None, "space") for axis in target.axes[1:])
        is_shared = any(time_steps(array) & time_steps(target) for array in inputs)
        if is_shared and (dims is None or dims > others):
            raise InputError(
                f"{target} shares a time axis with its input, and time cannot be an axis of the "
                f"grid; to learn a time step, name the fields with {keyword('trajectory')}; "
                "to make the steps channels, pick some like 'u[:, :4]', or pass "
                f"{keyword('dims')} with the number of axes of space"
            )


def _share_grid(
    arrays: Sequence[Array], shapes: Sequence[Shape], input_count: int, reading: Reading
) -> tuple[Shape, tuple[Field, ...]]:
    """The grid with the most axes that the targets and some input have, and each array's field.

    `shapes` are those of one sample. A long vector is taken for parameters only as a last resort.
    """
    origin = arrays[-1].origin
    described = " and ".join(f"'{array.key}' {array.shape}" for array in arrays)
    smallest = 2 if reading.dims else MAX_COMPONENTS + 1
    candidates = [reading.dims] if reading.dims else [3, 2, 1]
    for allow_long_vectors, dims in product((False, True), candidates):
        found = []
        for grid in {shapes[-1][i : i + dims] for i in range(len(shapes[-1]) - dims + 1)}:
            places = [
                _places(array, shape, grid, reading)
                or _as_parameters(array, shape, dims, allow_long_vectors)
                for array, shape in zip(arrays, shapes, strict=True)
            ]
            if min(grid) < smallest or not all(places):
                continue
            on_grid = [place[0].on_grid for place in places]
            if any(on_grid[:input_count]) and all(on_grid[input_count:]):
                found.append((grid, places))
        if len(found) == 1 and all(len(place) == 1 for place in found[0][1]):
            return found[0][0], tuple(place[0] for place in found[0][1])
        if found:
            choices = (keyword("channel_axis", choice) for choice in ("first", "last"))
            raise InputError(
                f"{origin}: {described} are on different grids, or their channel axis is "
                f"ambiguous; pass {' or '.join(choices)}"
            )
    inputs = zip(arrays[:input_count], shapes, strict=False)
    if all(_as_parameters(array, shape, len(shapes[-1]), True) for array, shape in inputs):
        raise InputError(
            f"{origin}: {described} share no grid, so the inputs are parameters alone; a model "
            "needs an input on the target's grid, so add one, even if it is constant"
        )
    raise InputError(
        f"{origin}: {described} share no grid of at least {smallest} points a side after their "
        "sample axis; if the axes are in another order or the grid is that small, see "
        f"{keyword('sample_axis')}, {keyword('channel_axis')} and {keyword('dims')}"
    )


def _field(array: Array, before: Shape, after: Shape, on_grid: bool) -> Field:
    is_complex = array.dtype.kind == "c"
    return Field(
        key=array.key,
        before=before,
        after=after,
        on_grid=on_grid,
        is_complex=is_complex,
        is_double=array.dtype.itemsize == (16 if is_complex else 8),
        unit=array.unit,
    )


def _places(array: Array, shape: Shape, grid: Shape, reading: Reading) -> list[Field]:
    """Each way to find `grid` in a sample of `shape`, on axes that may be space."""
    axes = array.axes[len(array.shape) - len(shape) :]
    places = []
    for start in range(len(shape) - len(grid) + 1):
        stop = start + len(grid)
        before, after = shape[:start], shape[stop:]
        is_excluded = {"first": after, "last": before, None: ()}[reading.channel_axis]
        is_space = all(axis.role in (None, "space") for axis in axes[start:stop])
        if shape[start:stop] == grid and is_space and not is_excluded:
            places.append(_field(array, before, after, on_grid=True))
    return places


def _as_parameters(array: Array, shape: Shape, dims: int, allow_long: bool) -> list[Field]:
    """The field of an array that has a number or a vector for each sample, if this is one."""
    is_short = prod(shape) <= MAX_COMPONENTS
    may_be_long = allow_long and (dims > 1 or prod(shape) <= _MAX_PARAMETERS_ON_A_LINE)
    if len(shape) <= 1 and (is_short or may_be_long):
        return [_field(array, shape, (), on_grid=False)]
    return []
