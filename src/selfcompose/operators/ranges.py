"""The range of the inputs that a model was trained on. Far outside it, a prediction is noise.

The usual cause is a change of units, like Celsius for kelvin or kilopascals for pascals.
"""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Self

import torch
from torch import Tensor

from selfcompose.core.config import Config
from selfcompose.core.errors import InputError, keyword
from selfcompose.core.metrics import zero_filled

_WIDTHS_BEYOND = 2
"""An input may pass the training range by so many times that range's width.

That admits every new sample of the same kind, and fields of up to five times the amplitude.
"""
_TAIL_POWER = 0.25
"""A positive input may also pass its greatest value by this power of its span, for heavy tails."""
_CONSTANT_WIDTH = 1e-3
"""An input that never varied may differ by this share of itself, as when it was rounded."""
_FAINT = 0.01
"""Inputs are refused if all are under this share of the faintest training sample."""


def extremes(fields: Tensor, gaps: bool = False) -> Tensor:
    """The least and the greatest values of packed fields, by (sample, channel, 2)."""
    flat = fields.detach().flatten(2)
    if gaps:
        flat = flat.where(~flat.isnan(), zero_filled(flat.nanmean(dim=2, keepdim=True)))
    return torch.stack(flat.aminmax(dim=2), dim=2).double().cpu()


class InputRange(Config):
    """Of one input. Each list has an entry for each channel."""

    low: list[float]
    high: list[float]
    faintest: float
    """The least peak of any sample that is not zero throughout."""

    @classmethod
    def of(cls, batches: Sequence[Tensor]) -> Self:
        """From the `extremes` of all batches."""
        found = torch.cat(list(batches))
        peaks = found.abs().amax(dim=(1, 2))
        return cls(
            low=found[..., 0].amin(dim=0).tolist(),
            high=found[..., 1].amax(dim=0).tolist(),
            faintest=peaks[peaks > 0].min().item() if peaks.any() else 0,
        )

    def require_near(self, key: str, found: Tensor) -> None:
        """Refuse `extremes` that lie far beyond this range."""
        for low, high, least, most in self._passed(found):
            raise _outside(key, f"runs from {least:.4g} to {most:.4g}", low, high)

    def is_near(self, found: Tensor) -> bool:
        return not any(self._passed(found))

    def _passed(self, found: Tensor) -> Iterator[tuple[float, float, float, float]]:
        """The trained range and the one found, of each channel that lies far beyond."""
        lows, highs = found[..., 0].amin(dim=0).tolist(), found[..., 1].amax(dim=0).tolist()
        for low, high, least, most in zip(self.low, self.high, lows, highs, strict=True):
            margin = _WIDTHS_BEYOND * max(high - low, _CONSTANT_WIDTH * abs(high))
            tail = high * (high / low) ** _TAIL_POWER if low > 0 else -inf
            if least < low - margin or most > max(high + margin, tail):
                yield low, high, least, most

    def require_not_faint(self, key: str, found: Tensor) -> None:
        """Refuse the `extremes` of a whole set if all are tiny. One faint sample is no fault."""
        peak = found.abs().max().item()
        if 0 < peak < _FAINT * self.faintest:
            raise _outside(key, f"never exceeds {peak:.4g}", min(self.low), max(self.high))


def _outside(key: str, seen: str, low: float, high: float) -> InputError:
    return InputError(
        f"'{key}' {seen}, far outside what the model was trained on ({low:.4g} to {high:.4g}). "
        f"Check its units, or pass {keyword('extrapolate', True)} to predict all the same"
    )
