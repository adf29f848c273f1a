"""Between a user's layout and the real (sample, channel, *grid) fields of a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.metrics import zero_filled
from selfcompose.core.resampling import regrid
from selfcompose.io.arrays import Array
from selfcompose.io.picks import split_key
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.data.layout import Field, Layout, Shape
from selfcompose.operators.data.samples import Samples

type Prediction = Tensor | dict[str, Tensor]
"""One target, or a dictionary of them if the model has several."""

type Batch = tuple[Tensor, Tensor | None, Tensor]
"""The coefficient, the source if the network keeps one apart, and the target."""


class Packed(NamedTuple):
    """An input, as a network takes it."""

    values: Tensor
    """Shaped (sample, channel, *grid), with real parts before imaginary ones."""
    lead: Shape
    """The axes of samples and sources, which were flattened into the first."""
    grid: Shape
    """The grid that the values were given on."""
    is_inside: Tensor | None = None
    """The mask on that grid, if it is not the one that `values` are on."""


@dataclass(frozen=True)
class Codec:
    """The attributes after `layout` are those of the model's `Architecture`."""

    layout: Layout
    separate_source: bool = False
    any_grid: bool = False
    knows_equation: bool = False
    periodic: bool = False
    same_domain: bool = False
    """Another grid can be taken to cover the same domain, and not a larger one at equal spacing."""
    resample: bool = False
    """The user says so, and wants results on the grid given even if training thinned it."""

    @property
    def takes_any_grid(self) -> bool:
        """By interpolation, if the network is tied to its own."""
        return self.any_grid or self.same_domain or self.resample or bool(self.layout.region)

    @property
    def has_source(self) -> bool:
        """Whether the last input is a source, which the network keeps apart from the others."""
        is_steady = self.layout.is_plain and not self.layout.history
        return self.separate_source and len(self.layout.inputs) > 1 and is_steady

    @property
    def problem(self) -> Problem:
        inputs, targets = self.layout.inputs, self.layout.targets
        return Problem(
            self.layout.grid,
            coefficients=sum(map(_real_channels, inputs[:-1] if self.has_source else inputs)),
            sources=_real_channels(self.source_field) if self.has_source else 0,
            outputs=sum(map(_real_channels, targets)),
            is_complex=self.has_source and all(target.is_complex for target in targets),
        )

    @property
    def source_field(self) -> Field:
        """A real source of a complex solution counts as complex, so that linearity is complex."""
        source = self.layout.inputs[-1]
        is_complex = any(field.is_complex for field in (source, *self.layout.targets))
        return source.model_copy(update={"is_complex": is_complex})

    @cached_property
    def target_names(self) -> list[str]:
        """The keys under which predictions are written: without group and brackets, if possible."""
        keys = [target.key for target in self.layout.targets]
        short = [split_key(key)[0].rpartition("/")[2] for key in keys]
        return short if len(set(short)) == len(short) else keys

    @cached_property
    def target_channels(self) -> list[list[int]]:
        """Where each target lies in a network's output. All real parts come first."""
        targets, found = self.layout.targets, []
        real, imaginary = 0, sum(target.channels for target in targets)
        for target in targets:
            found.append(list(range(real, real + target.channels)))
            real += target.channels
            if target.is_complex:
                found[-1] += range(imaginary, imaginary + target.channels)
                imaginary += target.channels
        return found

    def samples(self, arrays: Sequence[Array | None]) -> Samples:
        """The inputs and perhaps the targets, refused if the model cannot take them."""
        return self.aligned(arrays).checked(positive=self.knows_equation)

    def aligned(self, arrays: Sequence[Array | None]) -> Samples:
        """Like `samples`, but with only the shapes checked."""
        return Samples.of(arrays, self.layout, self.takes_any_grid, not self.resample)

    @cached_property
    def input_channels(self) -> list[list[int]]:
        """Where each input lies in the coefficient. A separate source does not."""
        ends = list(accumulate(map(_real_channels, self.layout.inputs)))
        return [list(range(*span)) for span in pairwise([0, *ends])]

    @cached_property
    def history_channels(self) -> Tensor:
        """Where each channel of a time step's output lies in its input, by (frame, channel)."""
        places = torch.empty(self.layout.history, self.problem.outputs, dtype=torch.long)
        for field, past, outputs in zip(
            self.layout.targets, self.input_channels, self.target_channels, strict=False
        ):
            parts = torch.tensor(past).view(-1, self.layout.history, field.channels)
            places[:, outputs] = parts.transpose(0, 1).flatten(1)
        return places

    @cached_property
    def last_frame(self) -> list[int]:
        return self.history_channels[-1].tolist()

    def shifted(self, state: Tensor, frame: Tensor) -> Tensor:
        """A time step's input, with its oldest frame dropped and a new one added."""
        places = self.history_channels.to(state.device)
        frames = torch.cat([state[:, places[1:].flatten()], frame.to(state.dtype)], dim=1)
        return state.index_copy(1, places.flatten(), frames)

    def inputs(self, arrays: Sequence[Tensor]) -> tuple[Packed, Packed | None]:
        """The coefficient, and the source if the network keeps one apart."""
        if len(arrays) != len(self.layout.inputs):
            raise InputError(f"got {len(arrays)} inputs for {self.layout.describe()}")
        if not self.has_source:
            return self.coefficient(arrays), None
        coefficient = self.coefficient(arrays[:-1])
        return coefficient, self.source(arrays[-1], coefficient)

    def coefficient(self, arrays: Sequence[Tensor]) -> Packed:
        """The first inputs as channels of one field, NaN outside. A parameter fills the grid."""
        fields = self.layout.inputs
        parts = [self.pack(field, array) for field, array in zip(fields, arrays, strict=False)]
        if len(parts) == 1 and self.layout.is_plain:
            return self._on_own_grid(parts[0])
        lead = max((part.lead for part in parts), key=len)
        grids = (part.grid for field, part in zip(fields, parts, strict=False) if field.on_grid)
        grid = next(grids, self.layout.grid)
        channels = []
        for field, part in zip(fields, parts, strict=False):
            _require_fit(field, part, lead, grid)
            # A medium is repeated for each of its sources.
            repeats = prod(lead[len(part.lead) :])
            channels.append(part.values[:, None].expand(-1, repeats, -1, *grid).flatten(0, 1))
        if geometry := self.layout.geometry:
            is_inside = ~channels[-1][:, :1].isnan() if geometry.region else channels[-1] > 0.5
            first = 0 if geometry.hides_inputs else -1
            channels[first:] = [values.where(is_inside, torch.nan) for values in channels[first:]]
        return self._on_own_grid(Packed(torch.cat(channels, dim=1), lead, grid))

    def source(self, array: Tensor, coefficient: Packed) -> Packed:
        source = self.pack(self.source_field, array)
        grid = coefficient.grid
        _require_fit(self.source_field, source, source.lead, grid)
        _require_fit(self.layout.inputs[0], coefficient, source.lead, grid)
        return self._on_own_grid(Packed(source.values.expand(-1, -1, *grid), source.lead, grid))

    def target(self, arrays: Sequence[Tensor]) -> Tensor:
        """All targets, as a network returns them."""
        reals, imaginaries = [], []
        for field, array in zip(self.layout.targets, arrays, strict=True):
            values = self.pack(field, array).values
            reals.append(values[:, : field.channels])
            imaginaries.append(values[:, field.channels :])
        return torch.cat(reals + imaginaries, dim=1)

    def pairs(self, arrays: Sequence[Tensor]) -> Batch:
        """The inputs and then the targets, as a network takes and returns them."""
        count = len(self.layout.inputs)
        coefficient, source = self.inputs(arrays[:count])
        return coefficient.values, source and source.values, self.target(arrays[count:])

    def unpack(self, solution: Tensor, like: Packed) -> list[Tensor]:
        """A network's output as each target was laid out, with the samples and grid of an input."""
        solution, arrays = self.on_grid_of(solution, like), []
        for field, channels in zip(self.layout.targets, self.target_channels, strict=True):
            values = solution[:, channels] if len(self.layout.targets) > 1 else solution
            if field.is_complex:
                values = torch.complex(*values.chunk(2, dim=1))
            split = values.unflatten(1, (prod(field.before), prod(field.after)))
            arrays.append(split.movedim(2, -1).reshape(*like.lead, *field.shape(like.grid)))
        return arrays

    def named[Values](self, targets: Sequence[Values]) -> Values | dict[str, Values]:
        """A lone target as it is, and several by their names."""
        if len(targets) == 1:
            return targets[0]
        return dict(zip(self.target_names, targets, strict=True))

    def pack(self, field: Field, array: Tensor) -> Packed:
        """One array, in any layout that can be read as `field`."""
        shape, name = tuple(array.shape), f"'{field.key}'"
        lead, found, grid = self.layout.locate(field, shape, name, self.takes_any_grid)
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

    def _on_own_grid(self, packed: Packed) -> Packed:
        layout = self.layout
        if self.any_grid or layout.region or packed.grid == layout.grid:
            return packed
        if layout.geometry is None:
            return packed._replace(values=self.regridded_input(packed.values))
        values, weights = self._regridded_with_gaps(packed.values, layout.grid)
        is_inside = ~packed.values[:, -1:].isnan()
        return Packed(values.where(weights >= 0.5, torch.nan), packed.lead, packed.grid, is_inside)

    def on_grid_of(self, solution: Tensor, like: Packed) -> Tensor:
        """A solution on the grid that an input was given on."""
        if self.layout.region:
            return solution
        cubic = self.regridded(solution, like.grid, taps=4)
        if like.is_inside is None:
            return cubic
        # Beside the mask fewer points serve, and a part too thin for the own grid gets the mean.
        linear, _ = self._regridded_with_gaps(solution, like.grid)
        mean = solution.nanmean(dim=tuple(range(2, solution.ndim)), keepdim=True)
        filled = cubic.where(~cubic.isnan(), linear.where(~linear.isnan(), mean))
        return filled.where(like.is_inside, torch.nan)

    def regridded_input(self, fields: Tensor) -> Tensor:
        """On the own grid, and within their range, so that a jump does not ring past a bound."""
        axes, cubic = tuple(range(2, fields.ndim)), self.regridded(fields, self.layout.grid, taps=4)
        return cubic.clamp(fields.amin(axes, keepdim=True), fields.amax(axes, keepdim=True))

    def regridded(self, fields: Tensor, grid: Sequence[int], taps: int) -> Tensor:
        margins = (0, 1) if self.periodic and sum(self.layout.margins) != 1 else self.layout.margins
        return regrid(fields, grid, margins, self.periodic, taps)

    def _regridded_with_gaps(self, fields: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Linear interpolation among the points that have values, and their share of the weight."""
        weights = self.regridded((~fields.isnan()).to(fields.dtype), grid, taps=2)
        sums = self.regridded(zero_filled(fields), grid, taps=2)
        return (sums / weights.where(weights > 0, 1)).where(weights > 0, torch.nan), weights


def _real_channels(field: Field) -> int:
    return field.channels * (1 + field.is_complex)


def _require_fit(field: Field, part: Packed, lead: Shape, grid: Sequence[int]) -> None:
    if part.lead != lead[: len(part.lead)]:
        raise InputError(f"'{field.key}' has {part.lead} samples where another input has {lead}")
    if field.on_grid and part.grid != grid:
        raise InputError(f"'{field.key}' is not on the other inputs' grid, {tuple(grid)}")
