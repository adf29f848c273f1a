"""One pass over the training pairs: their split, and the statistics of their channels."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.operators.data.samples import Samples


@dataclass(frozen=True)
class Split:
    training: list[int]
    validation: list[int]


def split_by_medium(samples: Samples, share: float, most: int, seed: int) -> Split:
    """Hold out whole media, so that none is both trained on and validated on."""
    if len(samples) < 2:
        raise InputError(f"{samples.arrays[0]} has one sample; training needs at least two")
    medium = next(i for i, field in enumerate(samples.layout.inputs) if field.on_grid)
    groups = defaultdict(list)
    for start, block in samples.arrays[medium].blocks():
        for row, values in enumerate(block, start):
            groups[hashlib.sha256(np.ascontiguousarray(values).data).digest()].append(row)
    # With one medium throughout, the other inputs are what there is to generalise over.
    members = list(groups.values()) if len(groups) > 1 else [[row] for row in range(len(samples))]
    wanted = max(1, min(round(share * len(samples)), most))
    validation: list[int] = []
    for index in np.random.default_rng(seed).permutation(len(members))[:-1]:
        if len(validation) < wanted:
            validation += members[index]
    training = sorted(set(range(len(samples))) - set(validation))
    return Split(training, sorted(validation))


class Moments:
    """Each channel's mean and spread, in float64, shaped to broadcast over a grid."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, fields: Tensor) -> None:
        points = fields.double().movedim(1, -1).flatten(0, -2)
        if not self.count:
            # Measuring from a value of the data avoids cancellation, and keeps a constant exact.
            self.origin = points[0].clone()
            self.first, self.second = torch.zeros_like(points[0]), torch.zeros_like(points[0])
            self.shape = (-1, *[1] * (fields.ndim - 2))
        offsets = points - self.origin
        self.first += offsets.sum(dim=0)
        self.second += offsets.square().sum(dim=0)
        self.count += len(points)

    @property
    def mean(self) -> Tensor:
        return (self.origin + self.first / self.count).view(self.shape)

    @property
    def deviation(self) -> Tensor:
        variance = self.second / self.count - (self.first / self.count) ** 2
        return variance.clamp(min=0).sqrt().view(self.shape)

    def magnitude(self, is_complex: bool) -> Tensor:
        """Root mean square, shared by real and imaginary parts, and never zero."""
        square = self.mean**2 + self.deviation**2
        if is_complex:
            square = torch.cat([torch.stack(square.chunk(2)).mean(dim=0)] * 2)
        return square.where(square > 0, square.max() if square.any() else 1.0).sqrt()
