"""Statistics of fields that arrive in batches, shaped (sample, channel, *grid), in float64.

NaN stands for a point with no value, which counts in none of them.
"""

from functools import cached_property

import torch
from torch import Tensor

_OUTLIER_QUANTILE, _OUTLIER_FACTOR = 0.95, 10
"""A sample is an outlier if it varies ten times as much as 95 % of the samples do.

A few such samples would otherwise set the scale, and leave all others too faint to learn from.
"""


class Moments:
    """Each channel's mean and spread, shaped (channel, 1, ...) to broadcast over a grid.

    Add all batches before reading any result.
    """

    def __init__(self) -> None:
        self._batches: list[Tensor] = []

    def add(self, fields: Tensor) -> None:
        flat = fields.double().flatten(2)
        variance, mean = torch.var_mean(flat, dim=2, correction=0)
        if mean.isnan().any():
            origin = flat.nanmedian(dim=2, keepdim=True).values
            mean = origin[..., 0] + (flat - origin).nanmean(dim=2)
            variance = (flat - mean[..., None]).square().nanmean(dim=2)
        self._batches.append(torch.stack([mean, variance]))
        self._shape = (-1, *[1] * (fields.ndim - 2))

    @property
    def mean(self) -> Tensor:
        return self._pooled[0].view(self._shape)

    @property
    def deviation(self) -> Tensor:
        return self._pooled[1].sqrt().view(self._shape)

    @property
    def magnitude(self) -> Tensor:
        """The root mean square."""
        return torch.hypot(self.mean, self.deviation)

    @cached_property
    def _pooled(self) -> tuple[Tensor, Tensor]:
        """The mean and the variance over all samples but the outliers."""
        means, variances = torch.cat(self._batches, dim=1)
        # Measuring from a value of the data avoids cancellation, and keeps a constant exact.
        origin = means.nanmedian(dim=0).values.nan_to_num()
        offsets = means - origin
        squares = variances + offsets**2
        usual = squares.nanquantile(_OUTLIER_QUANTILE, dim=0, interpolation="higher")
        kept = ((squares <= _OUTLIER_FACTOR**2 * usual) | (usual == 0)) & ~means.isnan()
        weights = kept.double() / kept.sum(dim=0)
        offset = (weights * offsets).nansum(dim=0)
        return origin + offset, (weights * (variances + (offsets - offset) ** 2)).nansum(dim=0)


class MeanField:
    """The mean over the samples at each point, and how far the samples lie from it."""

    def __init__(self) -> None:
        self._is_empty = True

    def add(self, fields: Tensor) -> None:
        if self._is_empty:
            self._origin, self._is_empty = fields[0].double().nan_to_num(), False
            self._sum, self._squares, self._count = self._origin.new_zeros(3, *fields.shape[1:])
        offsets = fields - self._origin
        self._sum += offsets.nansum(dim=0)
        self._squares += offsets.square().nansum(dim=0)
        self._count += (~fields.isnan()).sum(dim=0)

    @property
    def mean(self) -> Tensor:
        """Shaped (channel, *grid), and NaN where no sample has a value."""
        return self._origin + self._sum / self._count

    @property
    def deviation(self) -> Tensor:
        """Each channel's root mean square distance from `mean`, shaped (channel, 1, ...)."""
        variance = self._squares / self._count - (self._sum / self._count) ** 2
        return variance.mean(dim=tuple(range(1, variance.ndim)), keepdim=True).clamp(min=0).sqrt()


def nonzero(scales: Tensor) -> Tensor:
    """Scales that can be divided by. A channel of zeros takes the greatest of the others."""
    return scales.where(scales > 0, scales.max() if scales.any() else 1.0)


def shared_by_parts(scales: Tensor) -> Tensor:
    """Give the real and imaginary halves of complex channels one scale, which keeps their phase."""
    return torch.cat([torch.hypot(*scales.chunk(2)) / 2**0.5] * 2)
