"""The task of learning from pairs of inputs and targets."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from math import ceil, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.core.tensors import to_tensor, widened
from selfcompose.io.arrays import fingerprint
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.split import Split, split_by_medium
from selfcompose.operators.losses import WeightedErrors
from selfcompose.operators.normalisation import Batch, Normalisation
from selfcompose.operators.ranges import InputRange, extremes
from selfcompose.operators.settings import FitSettings
from selfcompose.training.distributed import ProcessGroup, Shard

type Loss = Callable[[Any, Any], Tensor]
"""A user's own loss, from a batch of predictions and their targets to one number."""

_POINTS_PER_STEP, _BATCH_RANGE = 2**14, (2, 32)
"""The default batch has about so many grid points, within these numbers of samples.

It was set by trial on a CPU, where many small steps gain more than few large ones in equal time.
"""
_SOURCES_PER_MEDIUM = 4
"""So many of a medium's sources go into a batch together, and share the work on the medium."""
_TYPICAL_SAMPLES = 64
"""So many samples, spread over the training set, show a target's typical size."""


class Supervised:
    """A `training.task.Task`. Its errors weigh each channel by its variation."""

    def __init__(
        self,
        samples: Samples,
        validation: Samples | None,
        codec: Codec,
        settings: FitSettings,
        group: ProcessGroup,
        own_loss: Loss | None = None,
    ) -> None:
        """Without `validation`, some of `samples` are held out."""
        self.samples, self.codec, self.seed = samples, codec, settings.seed
        self.device, self.own_loss = group.device, own_loss
        if validation is None:
            self.split = split_by_medium(
                samples, settings.validation_share, settings.max_validation, settings.seed
            )
            self.validation, self.fingerprint = samples, fingerprint(*samples.arrays)
        else:
            self.split = Split(list(range(len(samples))), list(range(len(validation))))
            self.validation = validation
            self.fingerprint = fingerprint(*samples.arrays, *validation.arrays)
        self._plan_batches(settings, group)

        training = self.split.training
        batches = map(self.read, samples.batches(training))
        self.normalisation = Normalisation(codec, batches, len(training) * samples.sources)
        if not self.normalisation.target.magnitude.any():
            raise InputError(f"{samples.arrays[-1]} is all zero; there is nothing to learn")
        some = training[:: ceil(len(training) / _TYPICAL_SAMPLES)]
        targets = (self.read(items)[-1] for items in samples.batches(some))
        self.weighted = WeightedErrors(self.normalisation, settings.loss, targets)

    def _plan_batches(self, settings: FitSettings, group: ProcessGroup) -> None:
        """An item is a medium with some of its sources. Only equal items can share a batch."""
        most = min(_SOURCES_PER_MEDIUM, settings.batch_size or _SOURCES_PER_MEDIUM)
        sources = max(n for n in range(1, most + 1) if self.samples.sources % n == 0)
        usual = int(np.clip(_POINTS_PER_STEP // prod(self.samples.layout.grid), *_BATCH_RANGE))
        least = group.world_size * settings.accumulate * sources
        self.items = self.samples.items(self.split.training, sources)
        self.items_per_batch = (settings.batch_size or max(usual, least)) // sources
        self.batch_size = self.items_per_batch * sources
        self.steps_per_epoch = ceil(len(self.items) / self.items_per_batch)

    def read(self, items: Sequence[Item], samples: Samples | None = None) -> Batch:
        """Packed, in double precision. By default the items are those of the training file."""
        inputs, targets = self._arrays(items, samples)
        coefficient, source = self.codec.inputs(inputs)
        return coefficient.values, source and source.values, self.codec.target(targets)

    def _arrays(
        self, items: Sequence[Item], samples: Samples | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        stored = (self.samples if samples is None else samples).read(items)
        arrays = [widened(to_tensor(array, self.device)) for array in stored]
        count = len(self.codec.layout.inputs)
        return arrays[:count], arrays[count:]

    def input_ranges(self, count: int) -> dict[str, InputRange]:
        """Of the first `count` inputs, over all samples."""
        fields = self.codec.layout.inputs[:count]
        found: dict[str, list[Tensor]] = {field.key: [] for field in fields}
        inputs = replace(self.samples, arrays=self.samples.arrays[: len(self.codec.layout.inputs)])
        for items in inputs.batches(range(len(inputs))) if fields else ():
            for field, array in zip(fields, inputs.read(items), strict=False):
                found[field.key].append(extremes(self.codec.pack(field, to_tensor(array)).values))
        return {key: InputRange.of(batches) for key, batches in found.items()}

    @torch.no_grad()
    def calibrate(self, network: Network[Any, Any], trained_depths: Sequence[int]) -> None:
        """Give a network the data's units. A trained one keeps its own, if those serve better."""
        example = self.read(next(self.samples.batches(self.split.training)))
        grid = network.units.solution.shift.shape[1:]
        if not trained_depths or (prod(grid) > 1 and grid != self.samples.layout.grid):
            self.normalisation.apply(network, example)
            return
        weights = deepcopy(network.state_dict())
        before = self.errors(network.eval(), trained_depths[-1:], Shard())
        self.normalisation.apply(network, example)
        if before < self.errors(network, trained_depths[-1:], Shard()):
            network.load_state_dict(weights)

    def losses(
        self, network: Network[Any, Any], step: int, depths: Sequence[int], shard: Shard
    ) -> list[Tensor]:
        epoch, index = divmod(step, self.steps_per_epoch)
        order, size = _shuffled(self.seed, epoch, len(self.items)), self.items_per_batch
        chosen, weight = shard.of(order[index * size : (index + 1) * size])
        inputs, targets = self._arrays([self.items[i] for i in chosen])
        coefficient, source = self.codec.inputs(inputs)
        solutions = network.prepare(coefficient.values).at_depths(source and source.values, depths)
        if self.own_loss is None:
            losses = self.weighted.losses(solutions, self.codec.target(targets))
        else:
            predictions = (self.codec.unpack(u, source or coefficient) for u in solutions)
            losses = [self._own_loss(self.own_loss, found, targets) for found in predictions]
        return [weight * loss for loss in losses]

    def _own_loss(self, loss: Loss, predictions: list[Tensor], targets: list[Tensor]) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            value = loss(self.codec.named(predictions), self.codec.named(targets))
        if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
            raise InputError(
                "a loss of your own must return a tensor of one number, made from the prediction"
            )
        return value

    def errors(
        self, network: Network[Any, Any], depths: Sequence[int], shard: Shard
    ) -> list[float]:
        rows, weight = shard.of(self.split.validation)
        errors = []
        for items in self.validation.batches(rows):
            coefficient, source, target = self.read(items, self.validation)
            solutions = network.prepare(coefficient).at_depths(source, depths)
            errors.append(self.weighted.relative_l2(solutions, target))
        return (weight * torch.cat(errors).mean(dim=0)).tolist()


@lru_cache(maxsize=1)
def _shuffled(seed: int, epoch: int, count: int) -> list[int]:
    return np.random.default_rng([seed, epoch]).permutation(count).tolist()
