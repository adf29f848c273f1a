"""The task of learning from pairs of inputs and targets."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import InputError
from selfcompose.core.network import Network
from selfcompose.core.tensors import to_tensor, widened
from selfcompose.io.arrays import fingerprint
from selfcompose.io.meshes import MeshOf
from selfcompose.operators import symmetry
from selfcompose.operators.calibration import calibrated
from selfcompose.operators.codec import Batch, Codec, Packed
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.split import Split, split_by_medium
from selfcompose.operators.input_check import input_extremes
from selfcompose.operators.layers.positions import PeriodicPositions
from selfcompose.operators.losses import WeightedErrors
from selfcompose.operators.normalisation import Normalisation
from selfcompose.operators.operator import Operator
from selfcompose.operators.point_batches import thinned, winding_order
from selfcompose.operators.ranges import InputRange
from selfcompose.operators.scores import Scores
from selfcompose.operators.settings import FitSettings
from selfcompose.operators.settling import Calibration
from selfcompose.operators.symmetry import Symmetries
from selfcompose.training.distributed import ProcessGroup, Shard
from selfcompose.training.record import Record
from selfcompose.training.schedule import gradient_window

type Loss = Callable[[Any, Any], Tensor]
"""A user's own loss, from a batch of predictions and their targets to one number."""

_POINTS_PER_STEP, _BATCH_RANGE = 2**14, (2, 32)
"""The default batch has about so many grid points, within these numbers of samples.

It was set by trial on a CPU, where many small steps gain more than few large ones in equal time.
"""
_MESH_POINTS_PER_STEP = 6000
"""The same for a mesh, whose points cost more.

It was set by hand: small batches did better on plates.
"""
_SOURCES_PER_MEDIUM = 4
"""So many of a medium's sources go into a batch together, and share the work on the medium."""
_TYPICAL_SAMPLES = 64
"""So many samples, spread over the training set, show a target's typical size."""
_CHECKED_FIELDS, _CHECKED_MEDIA = 128, 8
"""With several sources, a check takes about so many fields, but at least so many media.

All sources of all held-out media would take a tenth of the training's time.
"""
_PROOF_AFTER, _LEARNED = 0.08, 0.5
"""Symmetries are tested after this share of the training, once the error has fallen to that share
of the untrained one. The model then knows enough to fail on a false one, and is not overfit."""
_MIRRORED_UNTIL = 0.9
"""The rest of the training has no mirror images, in case an asymmetry was too small to find."""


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
        batch_factor: int = 1,
    ) -> None:
        """Without `validation`, some of `samples` are held out."""
        self.samples, self.codec, self.seed = samples, codec, settings.seed
        self.device, self.own_loss = group.device, own_loss
        self.gradient_depth, self.vectors = settings.gradient_depth, settings.vectors
        # A loss of the user's own may weigh one side of the grid more than the other.
        self.symmetry = "none" if own_loss and settings.symmetry == "auto" else settings.symmetry
        self.symmetries = Symmetries((), symmetry.vector_channels(codec, self.vectors or ()))
        self.thins = codec.layout.region is not None and settings.model is not None
        if self.symmetry in ("flips", "all"):
            self.symmetries = symmetry.declared(codec, self.symmetry, self.vectors)
        if validation is None:
            self.split = split_by_medium(
                samples, settings.validation_share, settings.max_validation, settings.seed
            )
            self.validation, self.fingerprint = samples, fingerprint(*samples.arrays)
        else:
            self.split = Split(list(range(len(samples))), list(range(len(validation))))
            self.validation = validation
            self.fingerprint = fingerprint(*samples.arrays, *validation.arrays)
        points = _MESH_POINTS_PER_STEP if codec.layout.region else batch_factor * _POINTS_PER_STEP
        self._plan_batches(settings, group, points)
        self.checked = self.split.validation
        """The validation samples that training looks at. Calibration and the report use all."""
        if samples.sources > 1:
            self.checked = self.checked[: max(_CHECKED_MEDIA, _CHECKED_FIELDS // samples.sources)]

        training = self.split.training
        self.independent = len(training)
        """How many of the training samples were made apart from each other."""
        batches = map(self.read, samples.batches(training))
        self.normalisation = Normalisation(codec, batches, len(training) * samples.sources)
        if not self.normalisation.target.magnitude.any():
            raise InputError(f"{samples.arrays[-1]} is all zero; there is nothing to learn")
        some = training[:: ceil(len(training) / _TYPICAL_SAMPLES)]
        batches = map(self.read, samples.batches(some))
        targets = (self._ordering(coefficient, 0)(target) for coefficient, _, target in batches)
        self.weighted = WeightedErrors(self.normalisation, settings.loss, targets)

    def _plan_batches(self, settings: FitSettings, group: ProcessGroup, points: int) -> None:
        """An item is a medium with some of its sources. Only equal items can share a batch."""
        most = min(_SOURCES_PER_MEDIUM, settings.batch_size or _SOURCES_PER_MEDIUM)
        sources = max(n for n in range(1, most + 1) if self.samples.sources % n == 0)
        usual = int(np.clip(points // prod(self.samples.layout.grid), *_BATCH_RANGE))
        least = group.world_size * settings.accumulate * sources
        self.items = self.samples.items(self.split.training, sources)
        self.items_per_batch = (settings.batch_size or max(usual, least)) // sources
        self.batch_size = self.items_per_batch * sources
        self.steps_per_epoch = ceil(len(self.items) / self.items_per_batch)

    def read(self, items: Sequence[Item], samples: Samples | None = None) -> Batch:
        """Packed, in double precision. By default the items are those of the training file."""
        stored = (self.samples if samples is None else samples).read(items)
        return self.codec.pairs([widened(to_tensor(array, self.device)) for array in stored])

    def input_ranges(self, count: int) -> dict[str, InputRange]:
        """Of the first `count` inputs, over all samples."""
        layout = self.codec.layout
        found: dict[str, list[Tensor]] = {field.key: [] for field in layout.data_inputs[:count]}
        inputs = replace(self.samples, arrays=self.samples.arrays[: len(layout.inputs)])
        for items in inputs.batches(range(len(inputs))) if found else ():
            packed = self.codec.inputs(list(map(to_tensor, inputs.read(items))))
            for key, extremes in input_extremes(self.codec, *packed):
                found.get(key, []).append(extremes)
        return {key: InputRange.of(batches) for key, batches in found.items()}

    @torch.no_grad()
    def calibrate(self, network: Network[Any, Any], trained_depths: Sequence[int]) -> None:
        """Give a network the data's units. A trained one keeps its own, if those serve better."""
        example = self.read(next(self.samples.batches(self.split.training)))
        grid = network.units.solution.shift.shape[1:]
        if not trained_depths or (prod(grid) > 1 and grid != self.samples.layout.grid):
            self.normalise(network, example)
            return
        weights = deepcopy(network.state_dict())
        before = self.errors(network.eval(), trained_depths[-1:], Shard())
        self.normalise(network, example)
        if before < self.errors(network, trained_depths[-1:], Shard()):
            network.load_state_dict(weights)

    def normalise(self, network: Network[Any, Any], example: Batch) -> None:
        self.normalisation.apply(network, example)
        for layer in network.modules():
            if isinstance(layer, PeriodicPositions) and not self._may_shift:
                layer.is_pinned.fill_(True)

    @property
    def _may_shift(self) -> bool:
        mean = self.normalisation.mean_field
        return self.codec.periodic and symmetry.has_even_mean(mean, self.independent)

    def batch(
        self, network: Network[Any, Any], items: Sequence[Item], depth: int, chance: float
    ) -> Batch:
        """What a step trains on. `chance` is random between 0 and 1, and the same in all shards."""
        return self.read(items)

    def review(self, network: Network[Any, Any], record: Record, done: float) -> None:
        """Decide which mirror images the next steps train on, unless the user has."""
        if self.symmetry != "auto":
            return
        errors = [check.validation_error for check in record.checks]
        has_learned = bool(errors) and errors[-1] < _LEARNED * (record.untrained_error or 0)
        if "mirrors" not in record.findings and done >= _PROOF_AFTER and has_learned:
            rows, depths = self.checked, [record.checks[-1].depth]
            errors_after = partial(self._errors, network, depths, rows)
            found = symmetry.proven(self.codec, self.vectors, errors_after, self._may_shift)
            record.findings |= {"mirrors": found.mirrors, "vectors": found.vectors}
        proven = record.findings if done < _MIRRORED_UNTIL else {}
        self.symmetries = Symmetries(**proven, region=self.codec.layout.region)

    def losses(
        self, network: Network[Any, Any], step: int, depths: Sequence[int], shard: Shard
    ) -> list[Tensor]:
        epoch, index = divmod(step, self.steps_per_epoch)
        order, size = _shuffled(self.seed, epoch, len(self.items)), self.items_per_batch
        chosen, weight = shard.of(order[index * size : (index + 1) * size])
        items = [self.items[i] for i in chosen]
        # Every shard of a step draws the same, so that their sum is the step of one process.
        rng = np.random.default_rng([self.seed, step, 1])
        batch = self.batch(network, items, depths[-1], rng.random())
        batch = thinned(batch, rng) if self.thins else batch
        coefficient, source, target = self.symmetries.draw(batch, rng)
        gradient_depth = None if network.fixed_depth else self.gradient_depth
        warm_up, depths = gradient_window(depths, gradient_depth, rng)
        solutions = network.prepare(coefficient).warmed_up(warm_up).at_depths(source, depths)
        if self.own_loss is None:
            in_order = self._ordering(coefficient, step)
            losses = self.weighted.losses(map(in_order, solutions), in_order(target))
        else:
            losses = [self._own_loss(self.own_loss, u, target, len(items)) for u in solutions]
        return [weight * loss for loss in losses]

    def _ordering(self, coefficient: Tensor, turn: int) -> Callable[[Tensor], Tensor]:
        """What puts neighbours next to each other in a batch's fields, as they are on a grid."""
        if (region := self.codec.layout.region) is None:
            return lambda fields: fields
        return partial(
            torch.take_along_dim, indices=winding_order(region, coefficient, turn), dim=2
        )

    def _own_loss(self, loss: Loss, solution: Tensor, target: Tensor, items: int) -> Tensor:
        """It gets zeros on both sides where there is no value."""
        codec = self.codec
        lead = (items, len(target) // items) if codec.layout.many_sources else (items,)
        like, is_gap = Packed(target, lead, target.shape[2:]), target.isnan()
        pair = (
            codec.named(codec.unpack(x.masked_fill(is_gap, 0), like)) for x in (solution, target)
        )
        with torch.autocast(self.device.type, enabled=False):
            value = loss(*pair)
        if not isinstance(value, Tensor) or value.numel() != 1 or not value.requires_grad:
            raise InputError(
                "a loss of your own must return a tensor of one number, made from the prediction"
            )
        return value

    def errors(
        self, network: Network[Any, Any], depths: Sequence[int], shard: Shard
    ) -> list[float]:
        rows, weight = shard.of(self.checked)
        return (weight * self._errors(network, depths, rows).mean(dim=0)).tolist()

    def calibration(self, model: Operator) -> Calibration | None:
        """Of a trained model's error bounds."""
        return calibrated(model, self.validation, self.split.validation)

    def rollout_scores(self, model: Operator) -> Scores | None:
        """None, unless the model takes a time step."""
        return None

    def draw(self, folder: Path, model: Operator, rollout: Scores | None, mesh: MeshOf) -> None:
        # Imported here because matplotlib is slow to load.
        from selfcompose.operators.pictures import draw_sample

        draw_sample(folder / "sample.png", model, self.validation, self.split.validation[0], mesh)

    def _errors(
        self,
        network: Network[Any, Any],
        depths: Sequence[int],
        rows: Sequence[int],
        change: Callable[[Batch], Batch] = lambda batch: batch,
    ) -> Tensor:
        """By (sample, depth), each the mean over the sample's sources."""
        errors = []
        for items in self.validation.batches(rows):
            coefficient, source, target = change(self.read(items, self.validation))
            solutions = network.prepare(coefficient).at_depths(source, depths)
            errors.append(self.weighted.relative_l2(solutions, target))
        return torch.cat(errors).view(len(rows), -1, len(depths)).mean(dim=1)


@lru_cache(maxsize=1)
def _shuffled(seed: int, epoch: int, count: int) -> list[int]:
    return np.random.default_rng([seed, epoch]).permutation(count).tolist()
