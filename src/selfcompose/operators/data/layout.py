"""What each axis of a user's arrays means."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt, model_validator

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError
from selfcompose.core.grids import strided
from selfcompose.io.arrays import Array
from selfcompose.io.axes import MAX_COMPONENTS, may_end_with_samples

Shape = tuple[int, ...]

_SAME_SHAPE = 1.05


def as_keys(keys: str | Sequence[str] | None) -> tuple[str, ...]:
    """One key, several or none, as a tuple."""
    return (keys,) if isinstance(keys, str) else tuple(keys or ())


type Keys = Annotated[tuple[str, ...], BeforeValidator(as_keys)]


class Reading(Config):
    """Settles what a file leaves open. Anything left unset is found from the data."""

    inputs: Keys = ()
    target: Keys = ()
    dims: Literal[1, 2, 3] | None = None
    channel_axis: Literal["first", "last"] | None = None
    sample_axis: Literal["first", "last", "files"] | None = None
    many_sources: bool | None = None
    subsample: PositiveInt = 1


class Field(Config):
    """One sample of one array has the shape (*before, *grid, *after)."""

    key: str
    before: Shape = ()
    after: Shape = ()
    on_grid: bool = True
    """False for parameters, which are the same at every point."""
    is_complex: bool = False
    is_double: bool = False
    unit: str | None = None
    """Of the values, if the training file declared one."""

    @property
    def channels(self) -> int:
        return prod(self.before) * prod(self.after)

    def shape(self, grid: Shape) -> Shape:
        return (*self.before, *(grid if self.on_grid else ()), *self.after)

    def readings(self, shape: Shape, dims: int) -> Iterator[tuple[Field, Shape]]:
        """Each way in which a sample of `shape` can be this field, with the grid that implies."""
        flat = (self.channels,)
        options = [(self.before, self.after), (flat, ()), ((), flat)]
        for before, after in options + [((), ())] * (self.channels == 1):
            grid = shape[len(before) : len(shape) - len(after)]
            field = self.model_copy(update={"before": before, "after": after})
            if len(grid) == dims * self.on_grid and field.shape(grid) == shape:
                yield field, grid


class Layout(Config):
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

    def lead_axes(self, field: Field) -> int:
        """How many axes come before one sample of `field`."""
        by_source = [other.key for other in (self.inputs[-1], *self.targets)]
        return 1 + (self.many_sources and field.key in by_source)

    def locate(
        self, field: Field, shape: Shape, name: object, any_grid: bool
    ) -> tuple[Shape, Field, Shape]:
        """Split an array's shape into its leading axes, its own channel axes and its grid."""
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
            cause = "it is tied to that grid's spacing; pass --resample, or train on this grid"
        elif max(ratios) > _SAME_SHAPE * min(ratios):
            cause = "a grid of other proportions is another domain"
        else:
            return found[0]
        raise InputError(f"{name} has shape {shape}, but the model takes {expected}: {cause}")

    def subsampled(self, field: Field, array: Array) -> Array:
        """Data on the grid that the training data had are thinned as those were."""
        for lead in range(self.lead_axes(field) + 1 if self.subsample > 1 else 0):
            for reading, grid in field.readings(array.shape[lead:], len(self.grid)):
                if strided(grid, self.subsample) == self.grid:
                    whole, thin = [slice(None)], [slice(None, None, self.subsample)]
                    before, after = lead + len(reading.before), len(reading.after)
                    return array.indexed(whole * before + thin * len(grid) + whole * after)
        return array

    def describe(self) -> str:
        def side(fields: Sequence[Field]) -> str:
            return " + ".join(
                f"'{f.key}' ({f.channels} {'complex ' * f.is_complex}"
                f"channel{'s' * (f.channels > 1)})"
                for f in fields
            )

        sources = ", with several sources a sample" * self.many_sources
        grid = "x".join(map(str, self.grid))
        return f"{side(self.inputs)} -> {side(self.targets)} on a grid of {grid}{sources}"


def infer_layout(inputs: Sequence[Array], targets: Sequence[Array], reading: Reading) -> Layout:
    """Find the grid that the arrays share, and with it their channel axes."""
    arrays, target, count = [*inputs, *targets], targets[0], len(inputs)
    for array in arrays:
        if len(array.shape) < 1 + (array in targets):
            raise InputError(f"{array} has shape {array.shape}; it needs a sample axis and a grid")
    samples_last = reading.sample_axis == "last"
    if reading.sample_axis is None and all(map(may_end_with_samples, arrays)):
        raise InputError(
            f"{target} has shape {target.shape}, so its samples may run along the first axis or "
            "the last; pass --sample-axis first or --sample-axis last"
        )
    if samples_last:
        if odd := next((a for a in arrays if a.files or a.key.endswith("]")), None):
            raise InputError(f"{odd}: with the samples last, it must be one whole array")
        arrays = [array.with_last_axis_first() for array in arrays]
    shapes = [array.shape[1:] for array in arrays]
    many_sources = reading.many_sources
    if many_sources is None:
        many_sources = _has_source_axis(arrays[: count + 1])
    shared = (
        many_sources and len(inputs) > 1 and serves_every_medium(arrays[count - 1], arrays[count])
    )
    if many_sources:
        if len(inputs) < 2:
            raise InputError(f"{target}: --many-sources needs two inputs, a medium and a source")
        first = count if shared else count - 1
        shapes[first:] = [shape[1:] for shape in shapes[first:]]
    grid, fields = _share_grid(arrays, shapes, count, reading)
    if min(grid) <= reading.subsample:
        raise InputError(f"--subsample {reading.subsample} leaves too little of a grid of {grid}")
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


def _has_source_axis(arrays: Sequence[Array]) -> bool:
    if len(arrays) < 3:
        return False
    medium, source, target = arrays[0].shape, arrays[-2].shape, arrays[-1].shape
    extra_axis = len(source) > len(medium) > 1 and len(target) > 2 and source[1] == target[1]
    # A few real fields in front of the grid are the components of a vector.
    is_not_a_vector = arrays[-1].dtype.kind == "c" or target[1] > MAX_COMPONENTS
    return extra_axis and source[1 - len(medium) :] == medium[1:] and is_not_a_vector


def _share_grid(
    arrays: Sequence[Array], shapes: Sequence[Shape], input_count: int, reading: Reading
) -> tuple[Shape, tuple[Field, ...]]:
    target = shapes[-1]
    smallest = 2 if reading.dims else MAX_COMPONENTS + 1
    described = " and ".join(f"'{array.key}' {array.shape}" for array in arrays)
    for dims in [reading.dims] if reading.dims else [3, 2, 1]:
        grids = {target[i : i + dims] for i in range(len(target) - dims + 1)}
        found = [
            (grid, places)
            for grid in grids
            if min(grid) >= smallest
            and all(
                places := [
                    _places(a, s, grid, reading) for a, s in zip(arrays, shapes, strict=True)
                ]
            )
            and any(place[0].on_grid for place in places[:input_count])
            and all(place[0].on_grid for place in places[input_count:])
        ]
        if len(found) == 1 and all(len(place) == 1 for place in found[0][1]):
            return found[0][0], tuple(place[0] for place in found[0][1])
        if found:
            raise InputError(
                f"{arrays[-1].origin}: {described} are on different grids, or their channel "
                "axis is ambiguous; pass --channel-axis first or --channel-axis last"
            )
    raise InputError(
        f"{arrays[-1].origin}: {described} share no grid of at least {smallest} points a side "
        "after their sample axis; if the axes are in another order or the grid is that small, "
        "see --sample-axis, --channel-axis and --dims"
    )


def _places(array: Array, shape: Shape, grid: Shape, reading: Reading) -> list[Field]:
    """Each way to find `grid` in a sample of `shape`."""
    is_complex = array.dtype.kind == "c"
    is_double = array.dtype.itemsize == 8 * (1 + is_complex)
    field = Field(key=array.key, is_complex=is_complex, is_double=is_double, unit=array.unit)
    places = [
        field.model_copy(update={"before": shape[:i], "after": shape[i + len(grid) :]})
        for i in range(len(shape) - len(grid) + 1)
        if shape[i : i + len(grid)] == grid
    ]
    if not places and len(shape) <= 1 and prod(shape) <= MAX_COMPONENTS:
        return [field.model_copy(update={"before": shape, "on_grid": False})]
    if reading.channel_axis:
        return [p for p in places if not (p.after if reading.channel_axis == "first" else p.before)]
    return places
