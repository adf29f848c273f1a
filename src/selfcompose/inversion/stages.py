"""The course of an inversion: the lowest frequency inside the whole ring, then all on the tissue."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage
from torch import Tensor

from selfcompose.data.arrays import Values
from selfcompose.inversion.descent import Descent, Visit
from selfcompose.inversion.misfit import Misfit
from selfcompose.inversion.recording import Recording

_FIRST_STEPS = (4, 25)
_FIRST_GAIN = 0.07
_MOST_SWEEPS = 12
_SETTLED = 0.02
"""A sweep over the frequencies that changes the contrast by less than this share is the last."""
_TISSUE_SHARE = 0.12
"""Of the greatest contrast, once that is blurred over half a wavelength."""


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
        position = Position(block=_block(self.inside, 0))
        contrast = self.inside * ((self.recording.background / speed.clip(*self.bounds)) ** 2 - 1)
        return position, {"image": torch.tensor(contrast[position.slices], dtype=torch.float32)}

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
                    change = (
                        torch.dist(tensors["image"], tensors["before"])
                        <= _SETTLED * tensors["image"].norm()
                    )
                    position.finished = bool(change) or position.step >= _MOST_SWEEPS * count
                yield (
                    1.0 if position.finished else min(0.99, len(position.history) / (8 + 5 * count))
                )

    def speed(self, position: Position, tensors: dict[str, Tensor]) -> Values:
        speed = self.recording.background / np.sqrt(1 + self._contrast(position, tensors))
        return np.asarray(speed, np.float32)

    def _contrast(self, position: Position, tensors: dict[str, Tensor]) -> Values:
        contrast = np.zeros(self.shape)
        contrast[position.slices] = tensors["image"].numpy()
        return contrast

    def _descent(self, position: Position, tensors: dict[str, Tensor]) -> Descent:
        axes = [axis[part] for axis, part in zip(self.axes, position.slices, strict=True)]
        numbers = range(len(self.recording.frequencies) if position.focused else 1)
        misfits = [Misfit(self.recording, number, axes, self.spacing) for number in numbers]
        extremes = (self.recording.background / np.array(self.bounds[::-1])) ** 2 - 1
        limits = torch.tensor(np.multiply.outer(extremes, self.inside[position.slices])).float()
        return Descent(misfits, limits, self.variation, tensors, position.visits)

    def _has_levelled(self, position: Position) -> bool:
        if position.step < _FIRST_STEPS[0]:
            return False
        (_, earlier), _, (_, latest) = position.history[-3:]
        return (
            latest > (1 - _FIRST_GAIN) * earlier or latest < 0.1 or position.step >= _FIRST_STEPS[1]
        )

    def _focus(self, position: Position, tensors: dict[str, Tensor]) -> None:
        """Shrink the block to the tissue. Solves cost by the area."""
        contrast, cells = self._contrast(position, tensors), self.wavelength / self.spacing
        blurred = np.abs(ndimage.gaussian_filter(contrast, cells / 2))
        position.block = _block(blurred >= _TISSUE_SHARE * blurred.max(), ceil(cells))
        position.focused, position.step, position.visits = True, 0, {}
        tensors.clear()
        tensors["image"] = torch.tensor(contrast[position.slices], dtype=torch.float32)


def _block(mask: Values, margin: int) -> list[tuple[int, int]]:
    """Around a mask, within the image, and of a size that transforms fast if there is room."""
    spans = []
    for part, size in zip(ndimage.find_objects(mask.astype(int))[0], mask.shape, strict=True):
        length = min(size, -(-(part.stop - part.start + 2 * margin) // 16) * 16)
        start = min(max(0, (part.start + part.stop - length) // 2), size - length)
        spans.append((start, start + length))
    return spans
