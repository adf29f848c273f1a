"""A logarithmic scale for inputs that span orders of magnitude, as permeabilities do."""

import torch
from torch import Tensor, nn

from selfcompose.core.units import Affine

_LEAST_SPAN = 30
"""The ratio of the last percentile to the first, from which a logarithm is considered."""
_VAST_SPAN, _CONCAVE_SHARE = 1e6, 0.75
"""A field of so vast a span may be a pulse that decays to nothing, whose tail does not matter.

The logarithm of a pulse curves downwards nearly everywhere, and that of a medium at half of its
points. The share is midway between the two.
"""


class Compression(nn.Module):
    """`log(1 + |x| / knee)` with the sign of x, on the channels that `fit` chooses."""

    knee: Tensor
    """The least training value of each chosen channel, and zero for the others."""

    def __init__(self, dims: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("knee", torch.zeros(channels, *[1] * dims, dtype=torch.float64))

    @property
    def chosen(self) -> Tensor:
        return self.knee > 0

    def fit(self, values: Tensor, example: Tensor, units: Affine) -> None:
        """Choose the positive channels with a wide span whose logarithm is much less skewed.

        Args:
            values: Drawn from all training samples, by (channel, value), with each channel's least.
            example: Some whole samples, by (sample, channel, *grid).
            units: What normalises the result. The chosen channels get those of their new scale.
        """
        for channel, drawn in enumerate(values.double()):
            low, high = drawn.quantile(drawn.new_tensor([0.01, 0.99]))
            is_wide = drawn.min() > 0 and high > _LEAST_SPAN * low
            helps = is_wide and _skew(drawn) > max(1, 2 * _skew(drawn.log()))
            is_pulse = helps and high > _VAST_SPAN * low and _is_concave(example[:, channel].log())
            self.knee[channel] = drawn.min() if helps and not is_pulse else 0
        spread, mean = torch.std_mean(self(values.T.reshape(-1, *self.knee.shape)), dim=0)
        units.set(mean.where(self.chosen, units.shift), spread.where(self.chosen, units.scale))

    def forward(self, fields: Tensor) -> Tensor:
        logarithm = fields.sign() * (1 + fields.abs() / self.knee.where(self.chosen, 1)).log()
        return logarithm.where(self.chosen, fields).to(fields.dtype)


def _skew(values: Tensor) -> float:
    return ((values - values.mean()) / values.std()).pow(3).mean().abs().item()


def _is_concave(fields: Tensor) -> bool:
    curvatures = [fields.diff(n=2, dim=axis).flatten() for axis in range(1, fields.ndim)]
    return bool((torch.cat(curvatures) < 0).double().mean() > _CONCAVE_SHARE)
