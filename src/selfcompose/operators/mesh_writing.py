"""Predictions as mesh files, which ParaView opens. Each sample and each step gets a file."""

import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Array, Values
from selfcompose.io.files import require_new
from selfcompose.io.meshes import write_mesh
from selfcompose.io.reading import require_not_an_input
from selfcompose.io.writing import Writer
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.points import PointData


class MeshWriter(Writer):
    """Collects predictions in temporary files, so that none appears unless all could be made.

    Args:
        path: With several samples or steps, their numbers are added to its name.
        codec: Describes the predictions, which have the samples first.
        counts: Of the samples, and for a rollout of the steps.
        overwrite: Whether files that exist may be replaced.
        inputs: What the predictions are made from, which is never replaced.
    """

    def __init__(
        self, path: Path, codec: Codec, counts: tuple[int, ...], overwrite: bool, inputs: object
    ) -> None:
        super().__init__(path)
        if codec.layout.region is None:
            raise InputError(f"{path}: a mesh file is for a model on {keyword('points')}")
        self.codec, self.counts = codec, counts
        for _, file in self._files():
            require_new(file, overwrite)
            require_not_an_input(file, inputs)
        path.parent.mkdir(parents=True, exist_ok=True)

    def create(self, key: str, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        with tempfile.TemporaryFile(dir=self.path.parent) as file:
            # A memory map that finds no space kills the process, so the space is claimed first.
            for _ in range(shape[0] if shape else 1):
                file.write(bytes(np.empty(shape[1:], dtype).nbytes))
            self.arrays[key] = np.memmap(file, dtype, "r+", shape=shape)
        return self.arrays[key]

    def note(self, key: str, value: float) -> None:
        """A mesh file has no place for a lone number."""

    def finish(self, points: PointData, positions: Array) -> None:
        """`positions` has a row for each sample, or one for all, with NaN for padding."""
        last, mesh = np.empty(0), None
        for index, file in self._files():
            row = index[0] % len(positions)
            (given,) = positions.read(slice(row, row + 1))
            if not np.array_equal(given, last, equal_nan=True):
                last, mesh = given, points.cells(given, min(row, len(points.stored)))
            is_there = ~np.isnan(given[:, 0])
            nodes, cells = mesh or (given[is_there], [])
            on_cells = bool(mesh) and points.is_on_cells
            count = sum(len(block) for _, block in cells) if on_cells else len(nodes)
            kept = slice(count) if mesh else is_there
            data = {key: values[kept] for key, values in self._fields(index, len(given))}
            write_mesh(file, nodes, cells, data, on_cells)

    def _files(self) -> Iterator[tuple[tuple[int, ...], Path]]:
        for index in product(*map(range, self.counts)):
            numbers = "".join(f"_{i}" for i, n in zip(index, self.counts, strict=True) if n > 1)
            yield index, self.path.with_stem(self.path.stem + numbers)

    def _fields(self, index: tuple[int, ...], points: int) -> Iterator[tuple[str, Values]]:
        """With the points first. The error bound is the same at all of them."""
        layout = self.codec.layout
        for name, field in zip(self.codec.target_names, layout.targets, strict=True):
            frame, values = field.shape((points,)), self.arrays[name]
            if layout.stepping and layout.stepping.time_last:
                values = np.moveaxis(values.reshape(self.counts[0], *frame, -1), -1, 1)
            yield (
                name,
                np.moveaxis(values.reshape(*self.counts, *frame)[index], len(field.before), 0),
            )
        if "error_bound" in self.arrays and "error_bound" not in self.codec.target_names:
            yield "error_bound", np.full(points, self.arrays["error_bound"][index])
