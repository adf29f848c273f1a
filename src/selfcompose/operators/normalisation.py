"""From the statistics of the training data to a network's units, and to the weights of its loss."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from selfcompose.core.network import Network
from selfcompose.operators.codec import Batch, Codec
from selfcompose.operators.statistics import MeanField, Moments, nonzero, shared_by_parts

_LARGE_OFFSET = 3
"""A mean of more than so many standard deviations is an offset, as in 300 ± 3 K.

Errors relative to such a field say nothing of its variation, so the loss measures from the mean.
A field that rises from zero at its walls, like a Darcy pressure, has a mean of under two.
"""
_FIXED_PATTERN = 30
"""A pattern that all samples share is an offset too, if it is so many times their differences.

Hydrostatic pressure is an example. A network can learn a weaker pattern itself, and should, since
the samples' mean holds some of their noise.
"""
_ROUNDING_UNITS = 100
"""A variation of less than so many units in the last place is rounding, and gets less weight."""
_SAMPLED_VALUES = 2**18
"""So many input values, drawn from all samples, tell whether an input needs a logarithmic scale."""


class Normalisation:
    """One pass over the training samples."""

    def __init__(self, codec: Codec, batches: Iterable[Batch], samples: int) -> None:
        self.codec = codec
        self.coefficient, self.source, self.target = Moments(), Moments(), Moments()
        self.mean_field = MeanField()
        geometry, gaps = codec.layout.geometry, codec.layout.has_gaps
        has_fixed_points = not (geometry and geometry.region) or bool(geometry and geometry.fixed)
        generator, drawn = torch.Generator().manual_seed(0), []
        for coefficient, source, target in batches:
            self.coefficient.add(coefficient)
            self.target.add(target)
            if has_fixed_points:
                self.mean_field.add(target)
            if source is not None:
                self.source.add(source)
            values = coefficient.transpose(0, 1).flatten(1)
            count = min(values.shape[1], 1 + _SAMPLED_VALUES * len(target) // samples)
            places = torch.randint(values.shape[1], (count,), generator=generator)
            values = _with_gaps_redrawn(values) if geometry else values
            drawn += [values[:, places], values.amin(dim=1, keepdim=True)]
        self.input_values = torch.cat(drawn, dim=1)

        self.mean, self.deviation = self.target.mean, self.target.deviation
        self.baseline = self.mean
        """The training mean: at each point, if the samples share their points."""
        if has_fixed_points:
            self.baseline = self.mean_field.mean.where(~self.mean_field.mean.isnan(), self.mean)
        pattern = torch.zeros_like(self.mean, dtype=torch.bool)
        # A network for any grid or mask cannot hold a value for each point of this one.
        if samples > 1 and not (gaps or codec.any_grid or codec.knows_equation or codec.has_source):
            pattern = self.target.deviation > _FIXED_PATTERN * self.mean_field.deviation
        if pattern.any():
            self.mean = self.mean_field.mean.where(pattern, self.mean)
            self.deviation = self.mean_field.deviation.where(pattern, self.deviation)
        is_offset = pattern | (self.target.mean.abs() > _LARGE_OFFSET * self.deviation)
        self.offset = self.mean * is_offset
        """What the loss subtracts from a target before it takes its size."""
        self.variation = self._variation()
        """What the loss divides each channel by, so that all count alike."""

    def apply(self, network: Network[Any, Any], example: Batch) -> None:
        """Give a network the data's units."""
        units, codec, spread = network.units, self.codec, self.coefficient.deviation
        constant = nonzero(self.coefficient.magnitude)
        units.coefficient.set(self.coefficient.mean, spread.where(spread > 0, constant))
        # A network may be linear in its source, and any shift along that path would spoil it.
        if codec.has_source:
            scale = self.source.magnitude
            scale = shared_by_parts(scale) if codec.source_field.is_complex else scale
            units.source.set(torch.zeros_like(scale), nonzero(scale))
        if codec.has_source or codec.knows_equation:
            scale = nonzero(self._shared(self.target.magnitude))
            units.solution.set(torch.zeros_like(scale), scale)
        elif codec.separate_source:
            units.solution.set(self.offset, self.variation)
        else:
            units.solution.set(self.mean, self.deviation)
        network.calibrate_inputs(self.input_values, example[0])
        network.calibrate(*example)

    def _variation(self) -> Tensor:
        rounding = self.target.magnitude
        for field, channels in zip(
            self.codec.layout.targets, self.codec.target_channels, strict=True
        ):
            precision = torch.float64 if field.is_double else torch.float32
            rounding[channels] *= _ROUNDING_UNITS * torch.finfo(precision).eps
        variation = self.deviation.maximum(rounding).where(
            self.deviation > 0, self.target.magnitude
        )
        return nonzero(self._shared(variation))

    def _shared(self, scales: Tensor) -> Tensor:
        """With one scale for the real and the imaginary part of each complex channel."""
        scales = scales.clone()
        for field, channels in zip(
            self.codec.layout.targets, self.codec.target_channels, strict=True
        ):
            if field.is_complex:
                scales[channels] = shared_by_parts(scales[channels])
        return scales


def _with_gaps_redrawn(values: Tensor) -> Tensor:
    """By (channel, value), with each channel's own values repeated in the place of its NaNs."""
    counts = (~values.isnan()).sum(dim=1, keepdim=True).clamp(min=1)
    places = torch.arange(values.shape[1], device=values.device) * counts // values.shape[1]
    return values.sort(dim=1).values.gather(1, places).nan_to_num()
