"""`solve` on cells: one medium, with a stack of sources or with a drop along each axis in turn."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.limits import MAP_POINTS
from selfcompose.core.quantities import LENGTH, Quantity, as_list, in_si
from selfcompose.darcy.answer import Answer
from selfcompose.darcy.boundary import AXES, Boundary, Side, describe, sides_of
from selfcompose.darcy.cells import CellMedium
from selfcompose.darcy.jobs import Row, Sources, checked, chosen
from selfcompose.io.arrays import Array, MissingValuesError, Values
from selfcompose.io.coordinates import require_no_mesh
from selfcompose.io.keys import COEFFICIENT_KEYS
from selfcompose.io.reading import Data, open_data

_PERMEABILITY_KEYS = ("permeability", "perm", "k", *COEFFICIENT_KEYS)

_UNITS = LENGTH | {"nm": 1e-9, "ft": 0.3048}
"""Pore images come in nanometres, and reservoir models often in feet."""

_LENGTHS = (1e-12, 1e12)
"""The least and greatest spacing in metres. Within these, conductances stay of moderate size."""


class CellJob:
    """A `jobs.Job`. `solve` describes the arguments."""

    maps = 1

    def __init__(
        self,
        coefficient: Data,
        keys: Sequence[str],
        source: Data | Values | None,
        spacing: Quantity | Sequence[Quantity] | None,
        boundary: Boundary | None,
        effective: bool,
        dims: int | None,
    ) -> None:
        lengths = _lengths(spacing)
        if len(lengths) > 1 and dims not in (None, len(lengths)):
            raise InputError(
                f"{keyword('spacing')} has {len(lengths)} lengths, but the grid has {dims} axes"
            )
        self.permeability = _read(coefficient, keys, len(lengths) if len(lengths) > 1 else dims)
        self.grid, dims = self.permeability.shape[1:], self.permeability.ndim - 1
        self.lengths = lengths * (dims // len(lengths))
        self.spacing: tuple[float, ...] | None = self.lengths
        self.sides, self.effective = sides_of(boundary, dims), effective
        self.sources = Sources(source, self.grid)
        self.count = dims if effective else len(self.sources)
        self.lead = (dims,) if effective else self.sources.lead
        sides = {side for ends in self.sides for side in ends}
        if effective and (source is not None or sides - {Side("sealed"), Side("periodic")}):
            raise InputError(
                f"{keyword('effective', True)} drives its own flow along each axis, so it takes no "
                f"source, and {keyword('boundary')} may only make axes periodic"
            )
        is_driven = any(side.kind == "pressure" or side.value for side in sides)
        if not (effective or is_driven or source is not None):
            example = keyword("boundary", ["x-=1", "x+=0"])
            raise InputError(
                f"nothing drives a flow; give pressures, like {example}, "
                f"or pass {keyword('source')} or {keyword('effective', True)}"
            )
        self._shared = (
            None if effective else CellMedium(self.permeability, self.lengths, self.sides)
        )

    def describe(self) -> str:
        cells = " x ".join(map(str, self.grid))
        size = " x ".join(f"{length:g}" for length in self.lengths)
        text = f"one {len(self.grid)}D medium of {cells} cells of {size} m"
        if len(self.permeability) > 1:
            text += ", with one permeability for each axis"
        if self.effective:
            periodic = [AXES[n] for n, (low, _) in enumerate(self.sides) if low.kind == "periodic"]
            sides = f"periodic in {', '.join(periodic)}" if periodic else "the other sides sealed"
            return f"{text}; a drop of 1 along each axis in turn; {sides}"
        sources = f"; {self.count} separate sources" if self.count > 1 else ""
        return f"{text}; {describe(self.sides)}{sources}"

    def row(self, row: int) -> Row:
        if self._shared:
            source = self.sources.read(row)
            return Row(self.permeability, source, partial(self._shared.solve, source))
        sides = list(self.sides)
        held, periodic = (Side("pressure", 1), Side("pressure", 0)), (Side("periodic", 1),) * 2
        sides[row] = periodic if sides[row][0].kind == "periodic" else held

        def solve(tolerance: float) -> Answer:
            medium = CellMedium(self.permeability, self.lengths, sides)
            return medium.solve(None, tolerance, along=row)

        return Row(self.permeability, None, solve)


def _lengths(spacing: Quantity | Sequence[Quantity] | None) -> tuple[float, ...]:
    given = (
        spacing.split(",")
        if isinstance(spacing, str)
        else as_list(1 if spacing is None else spacing)
    )
    lengths = tuple(in_si(keyword("spacing"), length, _UNITS) for length in given)
    if not 1 <= len(lengths) <= len(AXES) or not all(
        _LENGTHS[0] <= x <= _LENGTHS[1] for x in lengths
    ):
        raise InputError(
            f"{keyword('spacing')} must be one length or one for each axis, like 6m,3m, each from "
            f"{_LENGTHS[0]:g} to {_LENGTHS[1]:g} m"
        )
    if isinstance(spacing, str) and len({text.strip()[-1].isalpha() for text in given}) > 1:
        raise InputError(f"{keyword('spacing')} is '{spacing}'; give each length its unit, or none")
    return lengths


def _read(data: Data, keys: Sequence[str], dims: int | None) -> Values:
    """The permeability, shaped (1, *cells) or (axis, *cells)."""
    collection = open_data(data)
    arrays = list(map(collection.get, keys)) or [chosen(collection, _PERMEABILITY_KEYS)]
    if len(arrays) > 1 and [array.shape for array in arrays] != [arrays[0].shape] * len(
        arrays[0].shape
    ):
        shapes = " and ".join(str(array.shape) for array in arrays)
        raise InputError(
            f"{keyword('key')} names arrays of {shapes}, but needs one map for each axis"
        )
    first, shape = arrays[0], (len(arrays),) * (len(arrays) > 1) + arrays[0].shape
    require_no_mesh(first, list(collection.arrays.values()), dims)
    dims = dims or (len(arrays) if len(arrays) > 1 else _dims_of(first))
    lead, grid = shape[:-dims], shape[-dims:]
    if dims not in (2, 3) or len(grid) < dims or lead not in ((), (1,), (dims,)):
        raise InputError(
            f"{first} has shape {shape}, but {keyword('cells', True)} takes one medium of 2 or 3 "
            f"axes, here {dims}: one map, or one for each axis along the first axis of the array"
        )
    if prod(grid) > MAP_POINTS:
        raise InputError(f"{first} has {prod(grid):,} cells; the limit is {MAP_POINTS:,}")
    if uneven := [axis.name for axis in first.axes[-dims:] if axis.is_uneven]:
        raise InputError(f"{first} is not evenly spaced along '{uneven[0]}', but cells must be")
    cure = "; give a cell that is missing or solid the value 0, which makes it inactive"
    try:
        maps = [checked(array, array.read(), "finite and not negative", cure) for array in arrays]
    except MissingValuesError as error:
        raise InputError(f"{error}{cure}") from None
    return (np.stack(maps) if len(maps) > 1 else maps[0]).reshape(-1, *grid)


def _dims_of(array: Array) -> int:
    if len(array.shape) == 3 and array.shape[0] == 2:
        raise InputError(
            f"{array} has shape {array.shape}, so it may be a volume or a 2D map for each axis; "
            f"give {keyword('spacing')} one length for each axis, or pass {keyword('dims')}"
        )
    return min(max(len(array.shape), 2), 3)
