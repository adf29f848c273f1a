"""The course of an inversion: the lowest frequency in the whole ring, then all on the tissue."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage
from torch import Tensor

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.descent import Descent, Visit
from selfcompose.ultrasound.inversion.misfit import Misfit
from selfcompose.ultrasound.inversion.recording import Recording

_FIRST_STEPS = (4, 25)
_FIRST_GAIN = 0.07
_MOST_SWEEPS = 20
_SETTLED = 0.008
"""A sweep over the frequencies that changes the contrast by less than this share is the last."""
_SETTLED_IN_NOISE = 0.06
"""Or by less than this times the misfit, since such changes are lost in the noise."""
_PATIENCE = 3
"""Sweeps with no lower misfit, after which the best sweep's image stands.

Waves trapped under the skin can raise the misfit for a while, until the steps have shortened.
"""
_TISSUE_SHARE = 0.12
"""Of the greatest contrast, once that is blurred over a third of a wavelength."""
_MARGIN, _FADE = 1.3, 0.8
"""In wavelengths of the lowest frequency."""


class Position(BaseModel):
    """With the descent's tensors, this is all that a resumed inversion needs."""

    block: list[tuple[int, int]]
    focused: bool = False
    step: int = 0
    """Within the stage."""
    visits: dict[int, Visit] = {}
    history: list[tuple[float, float]] = []
    """The frequency and the misfit of every solve."""
    finished: bool = False

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(*span) for span in self.block)


@dataclass
class Stages:
    recording: Recording
    shape: tuple[int, ...]
    spacing: float
    bounds: tuple[float, float]
    variation: float

    def __post_init__(self) -> None:
        self.axes = [(np.arange(n) - (n - 1) / 2) * self.spacing for n in self.shape]
        self.wavelength = self.recording.background / self.recording.frequencies[0]
        centre = self.recording.elements.mean(axis=0)
        radius = np.linalg.norm(self.recording.elements - centre, axis=1).min() - self.wavelength
        self.inside = np.hypot(self.axes[0][:, None] - centre[0], self.axes[1] - centre[1]) < radius

    def begin(self, speed: Values) -> tuple[Position, dict[str, Tensor]]:
        contrast = (self.recording.background / speed.clip(*self.bounds)) ** 2 - 1
        block, tensors = self._confine(contrast, self.inside)
        return Position(block=block), tensors

    def run(self, position: Position, tensors: dict[str, Tensor]) -> Iterator[float]:
        """Updates its arguments, and yields the share done whenever they can be saved."""
        count = len(self.recording.frequencies)
        while not position.finished:
            descent, focused = self._descent(position, tensors), position.focused
            while focused == position.focused and not position.finished:
                number = position.step % count if focused else 0
                if focused and number == 0:
                    tensors["before"] = tensors["image"]
                descent.step(number)
                position.step += 1
                position.history.append(
                    (self.recording.frequencies[number], position.visits[number].misfit)
                )
                if not focused and self._has_levelled(position):
                    self._focus(position, tensors)
                elif focused and number == count - 1:
                    self._end_sweep(position, tensors)
                yield (
                    1.0 if position.finished else min(0.99, len(position.history) / (8 + 5 * count))
                )

    def speed(self, position: Position, tensors: dict[str, Tensor]) -> Values:
        speed = self.recording.background / np.sqrt(1 + self._contrast(position, tensors))
        return np.asarray(speed, np.float32)

    def _contrast(self, position: Position, tensors: dict[str, Tensor]) -> Values:
        contrast = np.zeros(self.shape)
        contrast[position.slices] = (tensors["window"] * tensors["image"]).numpy()
        return contrast

    def _descent(self, position: Position, tensors: dict[str, Tensor]) -> Descent:
        axes = [axis[part] for axis, part in zip(self.axes, position.slices, strict=True)]
        numbers = range(len(self.recording.frequencies) if position.focused else 1)
        misfits = [Misfit(self.recording, number, axes, self.spacing) for number in numbers]
        high, low = ((self.recording.background / bound) ** 2 - 1 for bound in self.bounds)
        return Descent(
            misfits, tensors["window"], (low, high), self.variation, tensors, position.visits
        )

    def _has_levelled(self, position: Position) -> bool:
        if position.step < _FIRST_STEPS[0]:
            return False
        (_, earlier), _, (_, latest) = position.history[-3:]
        return (
            latest > (1 - _FIRST_GAIN) * earlier or latest < 0.1 or position.step >= _FIRST_STEPS[1]
        )

    def _end_sweep(self, position: Position, tensors: dict[str, Tensor]) -> None:
        count, window = len(self.recording.frequencies), tensors["window"]
        misfits = [misfit for _, misfit in position.history[-position.step :]]
        sweeps = np.reshape(misfits, (-1, count)).sum(axis=1)
        since_best = len(sweeps) - 1 - int(sweeps.argmin())
        if not since_best:
            tensors["best"] = tensors["image"]
        change = (window * (tensors["image"] - tensors["before"])).norm()
        share = max(_SETTLED, _SETTLED_IN_NOISE * sweeps[-1] / count)
        settled = bool(change <= share * (window * tensors["image"]).norm())
        position.finished = settled or since_best >= _PATIENCE or len(sweeps) >= _MOST_SWEEPS
        if since_best >= _PATIENCE:
            tensors["image"] = tensors["best"]

    def _focus(self, position: Position, tensors: dict[str, Tensor]) -> None:
        """Keep to the tissue from here on: solves cost by the area, and water holds only noise."""
        contrast, cells = self._contrast(position, tensors), self.wavelength / self.spacing
        blurred = np.abs(ndimage.gaussian_filter(contrast, cells / 3))
        distance = ndimage.distance_transform_edt(blurred < _TISSUE_SHARE * blurred.max())
        tissue = ndimage.binary_fill_holes(distance <= _MARGIN * cells) & self.inside
        position.focused, position.step, position.visits = True, 0, {}
        position.block, confined = self._confine(contrast, tissue)
        tensors.clear()
        tensors.update(confined)

    def _confine(
        self, contrast: Values, mask: Values
    ) -> tuple[list[tuple[int, int]], dict[str, Tensor]]:
        """A block around a mask, and on it the image and a window that fades to the mask's edge."""
        spans = []
        for part, size in zip(ndimage.find_objects(mask.astype(int))[0], mask.shape, strict=True):
            # Multiples of 16 transform fast.
            length = min(size, 16 * ceil((part.stop - part.start) / 16))
            start = min(max(0, (part.start + part.stop - length) // 2), size - length)
            spans.append((start, start + length))
        depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
        window = (
            np.sin(np.pi / 2 * (depth * self.spacing / (_FADE * self.wavelength)).clip(0, 1)) ** 2
        )
        block = tuple(slice(*span) for span in spans)
        arrays = {"image": contrast * mask, "window": window}
        return spans, {
            key: torch.tensor(a[block], dtype=torch.float32) for key, a in arrays.items()
        }
