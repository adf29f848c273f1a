"""A logarithmic scale for inputs that span orders of magnitude, as permeabilities do."""

import torch
from torch import Tensor, nn

_SPANS = (30, 1e6)
"""Between the first and the last percentile. A wider span is a field that decays to nothing."""
_MOST_POINTS = 2**20


class Compression(nn.Module):
    """`log(1 + |x| / knee)` with the sign of x, on the channels that `fit` chooses."""

    knee: Tensor

    def __init__(self, dims: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("knee", torch.zeros(channels, *[1] * dims, dtype=torch.float64))

    @property
    def chosen(self) -> Tensor:
        return self.knee > 0

    def fit(self, fields: Tensor) -> None:
        """Chooses positive channels with a wide span, whose logarithm is the less skewed."""
        for channel, values in enumerate(fields.double().transpose(0, 1).flatten(1)):
            values = values[:: -(-len(values) // _MOST_POINTS)]
            low, high = values.quantile(values.new_tensor([0.01, 0.99]))
            is_wide = values.min() > 0 and _SPANS[0] < high / low < _SPANS[1]
            helps = is_wide and 2 * _skew(values.log()) < _skew(values) > 1
            self.knee[channel] = values.min() if helps else 0

    def forward(self, fields: Tensor) -> Tensor:
        logarithm = fields.sign() * (1 + fields.abs() / self.knee.where(self.chosen, 1)).log()
        return logarithm.where(self.chosen, fields).to(fields.dtype)


def _skew(values: Tensor) -> Tensor:
    return ((values - values.mean()) / values.std()).pow(3).mean().abs()
