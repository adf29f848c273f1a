"""Find a layout from the shapes of some arrays, and from what their files declare."""

from collections.abc import Sequence
from itertools import product
from math import prod

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.grids import strided
from selfcompose.io.arrays import Array
from selfcompose.io.axes import MAX_COMPONENTS, may_end_with_samples
from selfcompose.operators.data.layout import Field, Layout, Reading, Shape, serves_every_medium

_MAX_PARAMETERS_ON_A_LINE = 16
"""Beside a 1D grid, a longer vector may be a field at another resolution. Set by hand."""


def infer_layout(inputs: Sequence[Array], targets: Sequence[Array], reading: Reading) -> Layout:
    """Find the grid that the arrays share, and with it their channel axes."""
    arrays, count = [*inputs, *targets], len(inputs)
    for array in arrays:
        if len(array.shape) < (2 if array in targets else 1):
            raise InputError(f"{array} has shape {array.shape}; it needs a sample axis and a grid")
    if point_axis(targets[0]) is not None:
        return _on_points(inputs, targets, reading)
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


def point_axis(array: Array) -> int | None:
    roles = [axis.role for axis in array.axes]
    return roles.index("point") if "point" in roles else None


def _on_points(inputs: Sequence[Array], targets: Sequence[Array], reading: Reading) -> Layout:
    """Points take the place of a grid of one axis. An array that has none holds parameters."""
    if reading.many_sources or reading.subsample > 1:
        option = keyword("many_sources" if reading.many_sources else "subsample")
        raise InputError(f"{option} is for grids, and these data lie on points")

    def field(array: Array) -> Field:
        if (axis := point_axis(array)) is None:
            return _field(array, array.shape[1:], (), on_grid=False)
        return _field(array, array.shape[1:axis], array.shape[axis + 1 :], on_grid=True)

    count = targets[0].shape[point_axis(targets[0]) or 0]
    return Layout(
        inputs=tuple(map(field, inputs)), targets=tuple(map(field, targets)), grid=(count,)
    )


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
    """The grid with the most axes that the targets and the inputs share, and each array's field.

    `shapes` are those of one sample. A long vector is taken for parameters only as a last resort,
    and so are all of the inputs.
    """
    origin = arrays[-1].origin
    described = " and ".join(f"'{array.key}' {array.shape}" for array in arrays)
    smallest = 2 if reading.dims else MAX_COMPONENTS + 1
    candidates = [reading.dims] if reading.dims else [3, 2, 1]
    either = (False, True)
    for all_parameters, allow_long_vectors, dims in product(either, either, candidates):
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
            if (all_parameters or any(on_grid[:input_count])) and all(on_grid[input_count:]):
                found.append((grid, places))
        if len(found) == 1 and all(len(place) == 1 for place in found[0][1]):
            return found[0][0], tuple(place[0] for place in found[0][1])
        if found:
            choices = (keyword("channel_axis", choice) for choice in ("first", "last"))
            raise InputError(
                f"{origin}: {described} are on different grids, or their channel axis is "
                f"ambiguous; pass {' or '.join(choices)}"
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
