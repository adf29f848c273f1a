"""Refuse inputs that are so unlike a model's training data that its prediction would be noise."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.errors import InputError, keyword
from selfcompose.operators.codec import Codec, Packed
from selfcompose.operators.ranges import InputRange, extremes


def input_extremes(
    codec: Codec, coefficient: Packed | None, source: Packed | None
) -> Iterator[tuple[str, Tensor]]:
    """The key and the `extremes` of each input but the geometry."""
    fields = codec.layout.data_inputs
    if coefficient:
        found = extremes(coefficient.values, codec.layout.has_gaps)
        media = fields[:-1] if codec.has_source else fields
        for field, channels in zip(media, codec.input_channels, strict=False):
            yield field.key, found[:, channels]
    if source:
        yield fields[-1].key, extremes(source.values)


class InputCheck:
    """The inputs may come in batches. With `extrapolate`, nothing is refused."""

    def __init__(self, codec: Codec, ranges: Mapping[str, InputRange], extrapolate: bool) -> None:
        # A program that is being traced cannot branch on its values.
        self.is_off = extrapolate or torch.compiler.is_compiling()
        self.codec, self.ranges = codec, ranges
        self.found: dict[str, list[Tensor]] = {}

    def add(self, coefficient: Packed | None, source: Packed | None = None) -> InputCheck:
        if self.is_off:
            return self
        if coefficient and self.codec.layout.geometry:
            self._require_known_geometry(coefficient)
        for key, found in input_extremes(self.codec, coefficient, source) if self.ranges else ():
            if key in self.ranges:
                self.ranges[key].require_near(key, found)
                self.found.setdefault(key, []).append(found)
        return self

    def finish(self) -> None:
        """Only a whole set can be too faint."""
        for key, found in self.found.items():
            self.ranges[key].require_not_faint(key, torch.cat(found))

    def _require_known_geometry(self, coefficient: Packed) -> None:
        layout, values = self.codec.layout, coefficient.values.detach()
        geometry, key, is_inside = layout.geometry, layout.inputs[-1].key, ~values[:, -1:].isnan()
        assert geometry is not None
        if not is_inside.flatten(1).any(dim=1).all():
            raise InputError(f"'{key}' leaves a sample with no value at all")
        if not geometry.has_holes and (values.isnan() & is_inside).any():
            raise InputError("an input holds NaN at a point where the model needs a value")
        fixed = geometry.fixed_values
        if region := geometry.region:
            positions = values[:, -len(region.low) :].mT.numpy(force=True)
            region.require_inside(key, positions)
            for points in positions:
                if fixed is not None and not np.array_equal(points, fixed, equal_nan=True):
                    # A model that saw one mesh knows nothing of another shape.
                    trained = "the one mesh that the model was trained on"
                    region.require_covered(f"the points of '{key}'", points, fixed, trained)
                    region.require_covered(f"the points of {trained}", fixed, points, f"'{key}'")
        elif (
            fixed is not None
            and coefficient.grid == fixed.shape
            and (is_inside.numpy(force=True) != fixed).any()
        ):
            raise InputError(
                "these inputs have another mask than the one that all training samples had; train "
                f"on several masks, or pass {keyword('extrapolate', True)} to predict all the same"
            )
