"""Learning from pairs of inputs and targets."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import lru_cache
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.metrics import banded_h1_norm, h1_norm, l2_norm
from selfcompose.core.network import Network
from selfcompose.core.tensors import to_tensor, widened
from selfcompose.io.arrays import fingerprint
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.statistics import Moments, split_by_medium
from selfcompose.operators.settings import FitSettings
from selfcompose.training.distributed import ProcessGroup, Shard

_POINTS_PER_STEP = 2**14
_BATCH_RANGE = (2, 32)
_SOURCES_PER_MEDIUM = 4
_NORMS = {
    # H1 alone hardly sees a smooth error, and L2 alone is slow to teach the detail.
    "h1+l2": (h1_norm, l2_norm),
    "h1": (h1_norm,),
    "banded-h1": (banded_h1_norm,),
    "l2": (l2_norm,),
}


class Supervised:
    def __init__(
        self, samples: Samples, codec: Codec, settings: FitSettings, group: ProcessGroup
    ) -> None:
        self.samples, self.codec, self.settings, self.device = (
            samples,
            codec,
            settings,
            group.device,
        )
        self.split = split_by_medium(
            samples, settings.validation_share, settings.max_validation, settings.seed
        )
        self.fingerprint = fingerprint(*samples.arrays)
        # Runs of unequal length could not share a batch.
        longest = min(_SOURCES_PER_MEDIUM, settings.batch_size or _SOURCES_PER_MEDIUM)
        self.run = max(n for n in range(1, longest + 1) if samples.sources % n == 0)
        usual = int(np.clip(_POINTS_PER_STEP // prod(samples.layout.grid), *_BATCH_RANGE))
        fields = settings.batch_size or max(
            usual, group.world_size * settings.accumulate * self.run
        )
        self.items = samples.items(self.split.training, self.run)
        self.batch = fields // self.run
        self.steps_per_epoch = ceil(len(self.items) / self.batch)
        self.coefficient, self.source, self.solution = Moments(), Moments(), Moments()
        for items in samples.batches(self.split.training):
            coefficient, source, target = self.read(items)
            self.coefficient.add(coefficient)
            self.solution.add(target)
            if source is not None:
                self.source.add(source)
        if not (self.solution.mean.any() or self.solution.deviation.any()):
            raise InputError(f"{samples.arrays[-1]} is all zero; there is nothing to learn")
        self.magnitude = self.solution.magnitude(samples.layout.targets[0].is_complex)

    def read(self, items: Sequence[Item]) -> tuple[Tensor, Tensor | None, Tensor]:
        *inputs, target = map(
            widened, [to_tensor(array, self.device) for array in self.samples.read(items)]
        )
        coefficient, source = self.codec.inputs(inputs)
        return coefficient.values, source and source.values, self.codec.target(target)

    @torch.no_grad()
    def calibrate(self, network: Network[Any, Any], served: Sequence[int]) -> None:
        """Give a network the data's units. A trained one keeps its own, if those serve better."""
        if not served:
            self._set_units(network)
            return
        weights = deepcopy(network.state_dict())
        before = self.errors(network.eval(), served[-1:], Shard())
        self._set_units(network)
        if before < self.errors(network, served[-1:], Shard()):
            network.load_state_dict(weights)

    def _set_units(self, network: Network[Any, Any]) -> None:
        """Nothing on a source's path is shifted."""
        units, spread = network.units, self.coefficient.deviation
        constant = self.coefficient.magnitude(is_complex=False)
        units.coefficient.set(self.coefficient.mean, spread.where(spread > 0, constant))
        if self.codec.has_source:
            scale = self.source.magnitude(self.codec.source_field.is_complex)
            units.source.set(torch.zeros_like(scale), scale)
        if self.codec.separate_source:
            units.solution.set(torch.zeros_like(self.magnitude), self.magnitude)
        else:
            units.solution.set(self.solution.mean, self.solution.deviation)
        network.calibrate(*self.read(next(self.samples.batches(self.split.training))))

    def losses(
        self, network: Network[Any, Any], step: int, depths: Sequence[int], shard: Shard
    ) -> list[Tensor]:
        epoch, index = divmod(step, self.steps_per_epoch)
        order = _shuffled(self.settings.seed, epoch, len(self.items))
        chosen, weight = shard.of(order[index * self.batch : (index + 1) * self.batch])
        coefficient, source, target = self.read([self.items[i] for i in chosen])
        # In units of each channel's size, small channels count as much as large ones.
        scaled = (target / self.magnitude).float()
        sizes = {n: _or_typical(n(scaled), 1.0) for n in _NORMS.get(self.settings.loss, ())}
        losses = []
        for solution in _at_depths(network, coefficient, source, depths):
            error = ((solution - target) / self.magnitude).float()
            each = [norm(error) / size for norm, size in sizes.items()] or [error.square()]
            losses.append(weight * torch.stack(each).mean())
        return losses

    def errors(
        self, network: Network[Any, Any], depths: Sequence[int], shard: Shard
    ) -> list[float]:
        typical = self.magnitude.square().mean().sqrt().item()
        rows, weight = shard.of(self.split.validation)
        errors = []
        for items in self.samples.batches(rows):
            coefficient, source, target = self.read(items)
            size = _or_typical(l2_norm(target), typical)
            solutions = _at_depths(network, coefficient, source, depths)
            errors.append(torch.stack([l2_norm(u - target) / size for u in solutions], dim=1))
        return (weight * torch.cat(errors).mean(dim=0)).tolist()


def _at_depths(
    network: Network[Any, Any], coefficient: Tensor, source: Tensor | None, depths: Sequence[int]
) -> Iterator[Tensor]:
    return network.prepare(coefficient).at_depths(source, depths)


def _or_typical(sizes: Tensor, typical: float) -> Tensor:
    """A target that is all zero is measured against the typical one."""
    return sizes.where(sizes > 0, typical)


@lru_cache(maxsize=1)
def _shuffled(seed: int, epoch: int, count: int) -> list[int]:
    return [int(i) for i in np.random.default_rng([seed, epoch]).permutation(count)]
