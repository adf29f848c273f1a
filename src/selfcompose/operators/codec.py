"""Between a user's layout and the real (sample, channel, *grid) tensors of a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.resampling import resize
from selfcompose.io.arrays import Array
from selfcompose.operators.backbones.architecture import Problem
from selfcompose.operators.data.layout import Field, Layout, Shape
from selfcompose.operators.data.samples import Samples


class Packed(NamedTuple):
    values: Tensor
    """Shaped (sample, channel, *grid), real parts before imaginary ones."""
    lead: Shape
    """The sample and source axes that were flattened into the first."""
    grid: Shape
    """The one that the values were given on."""


@dataclass(frozen=True)
class Codec:
    layout: Layout
    separate_source: bool = False
    any_grid: bool = False
    knows_equation: bool = False
    periodic: bool = False
    resample: bool = False
    """Take any grid over the same domain, by interpolation if the network is tied to its own."""

    @property
    def has_source(self) -> bool:
        return self.separate_source and len(self.layout.inputs) > 1

    @property
    def problem(self) -> Problem:
        *media, source = self.layout.inputs
        if not self.has_source:
            media.append(source)
        return Problem(
            self.layout.grid,
            coefficients=sum(field.channels * (1 + field.is_complex) for field in media),
            sources=source.channels * (1 + self.source_field.is_complex) * self.has_source,
            outputs=self.layout.targets[0].channels * (1 + self.layout.targets[0].is_complex),
            is_complex=self.has_source and self.layout.targets[0].is_complex,
        )

    @property
    def source_field(self) -> Field:
        """A real source of a complex solution is complex too, so that linearity is complex."""
        source = self.layout.inputs[-1]
        return source.model_copy(
            update={"is_complex": source.is_complex or self.layout.targets[0].is_complex}
        )

    def samples(self, arrays: Sequence[Array]) -> Samples:
        """The inputs and perhaps the target, refused if the model cannot take them."""
        samples = Samples.of(arrays, self.layout, self.any_grid or self.resample, not self.resample)
        return samples.checked(positive=self.knows_equation)

    def inputs(self, arrays: Sequence[Tensor]) -> tuple[Packed, Packed | None]:
        """The coefficient, and the source if the network keeps one apart."""
        if len(arrays) != len(self.layout.inputs):
            raise InputError(f"got {len(arrays)} inputs for {self.layout.describe()}")
        if not self.has_source:
            return self.coefficient(arrays), None
        coefficient = self.coefficient(arrays[:-1])
        return coefficient, self.source(arrays[-1], coefficient)

    def coefficient(self, arrays: Sequence[Tensor]) -> Packed:
        fields = self.layout.inputs
        parts = [self._pack(field, array) for field, array in zip(fields, arrays, strict=False)]
        if len(parts) == 1:
            return self._on_own_grid(parts[0])
        widest = max(parts, key=lambda part: len(part.lead))
        grid = max((part.grid for part in parts), key=prod)
        spread = []
        for field, part in zip(fields, parts, strict=False):
            _require_fit(field, part, widest.lead, grid)
            repeats = prod(widest.lead[len(part.lead) :])
            spread.append(part.values[:, None].expand(-1, repeats, -1, *grid).flatten(0, 1))
        return self._on_own_grid(Packed(torch.cat(spread, dim=1), widest.lead, grid))

    def source(self, array: Tensor, coefficient: Packed) -> Packed:
        source = self._pack(self.source_field, array)
        grid = coefficient.grid
        _require_fit(self.source_field, source, source.lead, grid)
        _require_fit(self.layout.inputs[0], coefficient, source.lead, grid)
        return self._on_own_grid(Packed(source.values.expand(-1, -1, *grid), source.lead, grid))

    def target(self, array: Tensor) -> Tensor:
        return self._pack(self.layout.targets[0], array).values

    def unpack(self, solution: Tensor, like: Packed) -> Tensor:
        """A network's output in the training target's layout, with the samples of an input."""
        field, (_, lead, grid) = self.layout.targets[0], like
        solution = resize(solution, grid, self.periodic)
        if field.is_complex:
            solution = torch.complex(*solution.chunk(2, dim=1))
        split = solution.unflatten(1, (prod(field.before), prod(field.after)))
        return split.movedim(2, -1).reshape(*lead, *field.shape(grid))

    def _on_own_grid(self, packed: Packed) -> Packed:
        grid = packed.grid if self.any_grid else self.layout.grid
        return packed._replace(values=resize(packed.values, grid, self.periodic))

    def _pack(self, field: Field, array: Tensor) -> Packed:
        shape, name = tuple(array.shape), f"'{field.key}'"
        lead, found, grid = self.layout.locate(field, shape, name, self.any_grid or self.resample)
        if array.is_complex() and not field.is_complex:
            raise InputError(f"{name} is complex, but the model was trained on real values")
        grid = grid or (1,) * len(self.layout.grid)
        split = array.reshape(prod(lead), prod(found.before), *grid, prod(found.after))
        values = split.movedim(-1, 2).flatten(1, 2)
        if field.is_complex:
            imaginary = values.imag if values.is_complex() else torch.zeros_like(values)
            values = torch.cat([values.real, imaginary], dim=1)
        # One order in memory means one order of sums, and so one result for every layout.
        return Packed(values.clone(memory_format=torch.contiguous_format), lead, grid)


def _require_fit(field: Field, part: Packed, lead: Shape, grid: Sequence[int]) -> None:
    if part.lead != lead[: len(part.lead)]:
        raise InputError(f"'{field.key}' has {part.lead} samples where another input has {lead}")
    if field.on_grid and part.grid != grid:
        raise InputError(f"'{field.key}' is not on the other inputs' grid, {tuple(grid)}")
