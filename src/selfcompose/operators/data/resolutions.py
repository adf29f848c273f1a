"""Grids of several resolutions over one domain."""

from dataclasses import replace
from math import prod
from statistics import median

import numpy as np

from selfcompose.io.arrays import Array
from selfcompose.io.joining import is_ragged, joined_files
from selfcompose.io.reading import Collection
from selfcompose.operators.data.layout import Field, Layout, Reading
from selfcompose.operators.data.placing import Placed

_CENTRINGS = {"nodes": (0.0, 0.0), "cells": (0.5, 0.5)}
_EXAMINED_BYTES = 2**24
"""So much of a target shows where it vanishes."""
_FARTHEST_WALL = 1.25
"""In spacings. A grid that holds only the inner nodes has its walls at 1."""


def placed_by_resolution(data: Collection, reading: Reading) -> list[Placed]:
    """The files of each resolution, finest first. Meshes differ anyway, and so stay together."""
    placed = Placed.for_training(data, reading)
    if placed.points:
        return [placed]
    return [Placed.for_training(part, reading) for part in _by_shape(data)]


def _by_shape(data: Collection) -> list[Collection]:
    ragged = [
        array for array in data.arrays.values() if is_ragged(array) and array.kind == "values"
    ]
    if len({len(array.files) for array in ragged}) != 1:
        return [data]
    shapes = [file.shape[1:] for file in ragged[0].files]

    def part(array: Array, shape: tuple[int, ...]) -> Array:
        if len(array.files) != len(shapes):
            return array
        files = [file for file, own in zip(array.files, shapes, strict=True) if own == shape]
        joined = joined_files(files, array.origin, array.key)
        # A lone map is one sample, like those of the other resolutions, and not a stack of lines.
        return replace(joined, files=tuple(files)) if len(shape) == 1 else joined

    return [
        replace(data, arrays={key: part(array, shape) for key, array in data.arrays.items()})
        for shape in sorted(dict.fromkeys(shapes), key=prod, reverse=True)
    ]


def margins_of(
    target: Array, field: Field, layout: Layout, reading: Reading
) -> tuple[float, float]:
    """As the user says, or else where the target stops varying, as it does on a Dirichlet wall.

    Where nothing shows it, the outermost points are taken to lie on the boundary.
    """
    if reading.centring:
        return _CENTRINGS[reading.centring]
    rows = slice(max(2, _EXAMINED_BYTES * len(target) // target.nbytes))
    values, dims = target.read_masked(rows), len(layout.grid)
    last = values.ndim - len(layout.locate(field, target.shape, target, True)[1].after)
    variance = np.ma.masked_invalid(values).var(axis=0, keepdims=True).filled(0)
    starts, ends = [], []
    for axis in range(last - dims, last):
        spread = np.moveaxis(variance, axis, 0).reshape(values.shape[axis], -1).mean(axis=1) ** 0.5
        starts += _wall(spread)
        ends += _wall(spread[::-1])
    start, end = (median(found or starts or ends or [0]) for found in (starts, ends))
    return round(2 * start) / 2, round(2 * end) / 2


def _wall(spread: np.ndarray) -> list[float]:
    """How far before the first point a parabola through the first three falls to zero, if near."""
    if len(spread) < 3 or not spread[1] > spread[0]:
        return []
    roots = np.polynomial.Polynomial.fit([0, -1, -2], spread[:3], 2).roots().tolist()
    return sorted(r.real for r in roots if not r.imag and -0.25 < r.real < _FARTHEST_WALL)[:1]
