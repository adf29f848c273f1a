"""What each axis of a user's arrays means."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import BeforeValidator, PositiveInt, model_validator

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, keyword, validating
from selfcompose.core.grids import strided
from selfcompose.io.arrays import Array
from selfcompose.operators.data.geometry import Geometry, Region

Shape = tuple[int, ...]

_SAME_PROPORTIONS = 1.05
"""How much more one axis may be refined than another, for a grid of the same domain.

Set by hand, to allow for the one point by which a grid of nodes differs from one of cells.
"""


def as_keys(keys: str | Sequence[str] | None) -> tuple[str, ...]:
    """One key, several or none, as a tuple."""
    return (keys,) if isinstance(keys, str) else tuple(keys or ())


type Keys = Annotated[tuple[str, ...], BeforeValidator(as_keys)]


class Reading(Config):
    """The user's choices that settle what a file leaves open. `inspect` explains each."""

    inputs: Keys = ()
    target: Keys = ()
    trajectory: Keys = ()
    mask: str | None = None
    points: Keys = ()
    latent: Annotated[int, pydantic.Field(ge=8, le=1024)] | None = None
    centring: Literal["nodes", "cells"] | None = None
    history: PositiveInt | None = None
    time_axis: Literal["second", "last"] | None = None
    dims: Literal[1, 2, 3] | None = None
    channel_axis: Literal["first", "last"] | None = None
    sample_axis: Literal["first", "last", "files"] | None = None
    many_sources: bool | None = None
    subsample: PositiveInt = 1

    @classmethod
    def given(cls, **arguments: Any) -> Reading:
        """From those of a function's arguments that are such choices."""
        own = {k: v for k, v in arguments.items() if k in Reading.model_fields and v is not None}
        with validating("reading options"):
            return Reading(**own)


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
    geometry: Geometry | None = None
    has_gaps: bool = False
    """Some points have no value. Once the arrays are read, NaN stands there."""
    margins: tuple[float, float] = (0.0, 0.0)
    """The spacings from the boundary to an axis's first point, and from its last one onwards."""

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

    @property
    def data_inputs(self) -> tuple[Field, ...]:
        """The inputs but the geometry."""
        return self.inputs[:-1] if self.geometry else self.inputs

    @property
    def region(self) -> Region | None:
        """None unless the values lie on points. Those then stand for a grid of one axis."""
        return self.geometry.region if self.geometry else None

    @property
    def is_plain(self) -> bool:
        """Whether the values fill a grid, and some input lies on it too."""
        return self.geometry is None and any(field.on_grid for field in self.inputs)

    def lead_axes(self, field: Field) -> int:
        """How many axes come before one sample of `field`."""
        by_source = [other.key for other in (*self.data_inputs[-1:], *self.targets)]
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
        readings = (
            (shape[:lead], *reading)
            for lead in (*range(self.lead_axes(field), -1, -1), 2)
            if lead <= len(shape)
            for reading in field.readings(shape[lead:], len(self.grid))
        )
        found = []
        for lead, reading, grid in readings:
            if self.region or not field.on_grid or grid == self.grid:
                return lead, reading, grid
            found.append((lead, reading, grid))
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
        grid = "x".join(map(str, self.region.latent if self.region else self.grid))
        place = f"up to {self.grid[0]} points, by way of " if self.region else ""
        return f"{inputs} -> {targets} on {place}a grid of {grid}{sources}"


def serves_every_medium(source: Array, target: Array) -> bool:
    """Whether this is one set of sources, with no sample axis."""
    return source.shape == target.shape[1:]
