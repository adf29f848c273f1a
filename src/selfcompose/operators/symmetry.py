"""Mirror images of training pairs. Where the equation has the symmetry, each is a new true pair."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, combinations
from math import isclose

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from selfcompose.core.errors import InputError, keyword
from selfcompose.operators.codec import Batch, Codec
from selfcompose.operators.data.geometry import Region
from selfcompose.operators.data.layout import Field, Layout
from selfcompose.operators.statistics import MeanField

_LEAST_SAMPLES = 8
"""Fewer validation samples than this prove nothing."""
_SIGNIFICANT = 2.5
"""Mirror images are rejected if their errors are greater by so many standard errors."""
_NEGLIGIBLE, _TOO_UNSURE = 0.02, 0.08
"""A rise of the error by the first share rejects nothing, and a standard error of the second share
proves nothing. An asymmetry that passes is then a small part of the error, early in training."""
_TRIED_SHIFTS = (0.382, 0.236, 0.146)
"""The shift that is tested, as a share of each axis. These fit no simple pattern's period."""
_CHANCE = 5.0
"""A mean's variance over the grid rarely exceeds its expected value by this factor: by the χ² law,
once in forty if the samples vary in a single mode, and far more rarely if in several."""
_SAME_SIDE = 0.01
"""Two sides of a region that differ by less than this share can be exchanged within its margin."""

type Mirror = tuple[int, ...]
"""One axis to flip, two to exchange, or `SHIFT`."""
SHIFT: Mirror = ()
"""Of a periodic grid."""
type Vector = tuple[int, list[int]]
"""Which tensor of a batch holds a vector, and the channel of its component along each axis."""


@dataclass(frozen=True)
class Symmetries:
    """The mirrors that the data obey, and the channels that turn with the grid."""

    mirrors: Sequence[Mirror] = ()
    vectors: Sequence[Vector] = ()
    region: Region | None = None
    """For points, whose positions are mirrored in the middle of this box."""

    def draw(self, batch: Batch, rng: np.random.Generator) -> Batch:
        """A random mirror image. On a square, all eight are equally likely."""
        for mirror in self.mirrors:
            if tuple(mirror) == SHIFT:
                batch = _shifted(batch, rng.random(batch[0].ndim - 2))
            elif rng.integers(2):
                batch = self.image(batch, mirror)
        return batch

    def image(self, batch: Batch, mirror: Mirror) -> Batch:
        coefficient, source, target = batch
        if tuple(mirror) == SHIFT:
            return _shifted(batch, np.array(_TRIED_SHIFTS[: target.ndim - 2]))
        return (
            self._mirrored(coefficient, 0, mirror),
            None if source is None else self._mirrored(source, 1, mirror),
            self._mirrored(target, 2, mirror),
        )

    def _mirrored(self, fields: Tensor, place: int, mirror: Mirror) -> Tensor:
        if self.region:
            image = fields.clone()
            if place == 0:
                _mirror_positions(image[:, -len(self.region.low) :], self.region, mirror)
        elif len(mirror) == 1:
            image = fields.flip(2 + mirror[0])
        else:
            image = fields.transpose(2 + mirror[0], 2 + mirror[1])
            image = image.clone(memory_format=torch.contiguous_format)
        for where, components in self.vectors:
            if where == place:
                channels = [components[axis] for axis in mirror]
                image[:, channels] = image[:, channels[::-1]] * (-1 if len(mirror) == 1 else 1)
        return image


def _mirror_positions(positions: Tensor, region: Region, mirror: Mirror) -> None:
    """In place, on (sample, axis, point)."""
    axes = list(mirror)
    centre = positions.new_tensor([region.low, region.high]).mean(dim=0)[:, None]
    offsets = (positions - centre)[:, axes[::-1]]
    positions[:, axes] = centre[axes] + (-offsets if len(axes) == 1 else offsets)


def _shifted(batch: Batch, shares: NDArray[np.floating]) -> Batch:
    """Rolled along each axis by a share of its length."""
    coefficient, source, target = batch
    how = (shares * target.shape[2:]).astype(int).tolist(), tuple(range(2, target.ndim))
    return coefficient.roll(*how), None if source is None else source.roll(*how), target.roll(*how)


def mirrors_of(layout: Layout) -> list[Mirror]:
    """A flip of each axis, and then an exchange of each two that are equally long."""
    sides: dict[int, float] = dict(enumerate(layout.grid))
    if layout.region:
        sides = dict(zip(layout.region.axes, layout.region.sides, strict=True))
    tolerance = _SAME_SIDE if layout.region else 0
    pairs = combinations(sides, 2)
    exchanges = [(a, b) for a, b in pairs if isclose(sides[a], sides[b], rel_tol=tolerance)]
    return [*combinations(sides, 1), *exchanges]


def describe(mirror: Mirror) -> str:
    if tuple(mirror) == SHIFT:
        return "shifts"
    if len(mirror) == 1:
        return f"flip axis {mirror[0]}"
    return f"exchange axes {mirror[0]} and {mirror[1]}"


def declared(codec: Codec, symmetry: str, vectors: Sequence[str] | None) -> Symmetries:
    """What the user vouches for, with `symmetry` either `flips` or `all`."""
    if vectors is None and (unclear := _possible_vectors(codec)):
        raise InputError(
            f"'{unclear[0]}' has a channel for each axis, so it may be a vector, which a mirror "
            f"must turn. Pass {keyword('vectors', unclear[0])} if it is, and "
            f"{keyword('vectors', 'none')} if not"
        )
    mirrors = [m for m in mirrors_of(codec.layout) if symmetry == "all" or len(m) == 1]
    return Symmetries(mirrors, vector_channels(codec, vectors or ()), codec.layout.region)


def proven(
    codec: Codec,
    vectors: Sequence[str] | None,
    errors: Callable[[Callable[[Batch], Batch]], Tensor],
    may_shift: bool,
) -> Symmetries:
    """The mirrors under which a model's errors on held-out samples do not rise.

    If the data have a symmetry, mirror images are drawn from the same law as the samples, and so
    have the same mean error under any model. If not, what a model has learned fails on them.

    Args:
        codec: Describes the data.
        vectors: The keys that the user called vectors, or None to try those that may be.
        errors: Each validation sample's error, after a change to its batch. The model must have
            been trained with no mirror images.
        may_shift: Whether to try shifts too.
    """
    plain = errors(lambda batch: batch)
    if len(plain) < _LEAST_SAMPLES:
        return Symmetries()
    found = []
    for reading in _readings(codec, vectors):
        trial, passed = Symmetries((), reading, codec.layout.region), list[Mirror]()
        for mirror in [*mirrors_of(codec.layout), *[SHIFT] * may_shift]:
            # An exchange of two axes would turn the flip of one into that of the other.
            if len({(axis,) in passed for axis in mirror}) > 1:
                continue
            rise = (errors(partial(trial.image, mirror=mirror)) / plain).log()
            doubt = rise.std().item() / len(rise) ** 0.5
            if doubt < _TOO_UNSURE and rise.mean() < max(_NEGLIGIBLE, _SIGNIFICANT * doubt):
                passed.append(mirror)
        found.append(replace(trial, mirrors=passed))
    return max(found, key=lambda symmetries: len(symmetries.mirrors))


def has_even_mean(mean_field: MeanField, independent: int) -> bool:
    """Whether the mean of so many independent samples is the same everywhere, up to chance.

    If not, the data are not the same after a shift. The test by errors can miss that, since a
    young periodic model has not yet learned what depends on the place.
    """
    unevenness = mean_field.mean.flatten(1).var(dim=1)
    # A mask gives NaN here, and so counts as uneven.
    return bool((independent * unevenness <= _CHANCE * mean_field.deviation.flatten() ** 2).all())


def vector_channels(codec: Codec, vectors: Sequence[str]) -> list[Vector]:
    """Each of `vectors` is the key of all components, or their keys with commas between."""
    places, dims, found = _places(codec), _component_counts(codec.layout), []
    for name in vectors:
        if name == "none":
            continue
        keys = [name] if name in places else [key.strip() for key in name.split(",")]
        if unknown := [key for key in keys if key not in places]:
            raise InputError(f"the vector '{unknown[0]}' is none of {', '.join(places)}")
        for runs in zip(*(places[key] for key in keys), strict=False):
            where, channels = {place for place, _ in runs}, [c for _, run in runs for c in run]
            if len(where) > 1 or len(channels) not in dims:
                raise InputError(
                    f"the vector '{name}' needs one component for each of the {min(dims)} axes, "
                    "all among the inputs or all among the targets"
                )
            found.append((min(where), channels))
    return found


def _readings(codec: Codec, vectors: Sequence[str] | None) -> Iterator[list[Vector]]:
    """The ways in which channels may turn. Components may also come in the axes' reverse order."""
    turning = vector_channels(codec, _possible_vectors(codec, 1) if vectors is None else vectors)
    if vectors is None or not turning:
        yield []
    if turning:
        yield turning
        yield [(where, channels[::-1]) for where, channels in turning]


def _possible_vectors(codec: Codec, least_dims: int = 2) -> list[str]:
    dims, places = _component_counts(codec.layout), _places(codec)
    fields = (field for field in codec.layout.fields if field.key in places)
    return [field.key for field in fields if field.channels in dims and min(dims) >= least_dims]


def _component_counts(layout: Layout) -> set[int]:
    """Of a vector. On a plane mesh with a third coordinate, a third component is optional."""
    region = layout.region
    return {len(region.low), region.axes[-1] + 1} if region else {len(layout.grid)}


def _places(codec: Codec) -> dict[str, list[Vector]]:
    """By key, each run of a field's channels: real and imaginary parts, and frames of a history."""
    layout, places = codec.layout, dict[str, list[Vector]]()

    def add(field: Field, where: int, channels: Sequence[int]) -> None:
        runs = batched(channels, field.channels, strict=True)
        places.setdefault(field.key, []).extend((where, list(run)) for run in runs)

    # A history is named after its field.
    count = len(layout.targets) if layout.history else 0
    media = (*layout.targets[:count], *layout.data_inputs[count : -1 if codec.has_source else None])
    for field, channels in zip(media, codec.input_channels, strict=False):
        add(field, 0, channels)
    if codec.has_source:
        add(codec.source_field, 1, range(codec.problem.sources))
    for field, channels in zip(layout.targets, codec.target_channels, strict=True):
        add(field, 2, channels)
    return places
