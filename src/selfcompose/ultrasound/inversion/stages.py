"""The course of an inversion: which frequency is solved next, on what support, and when to stop.

Going from low frequencies to high ones guards against skipped cycles (Bunks, Saleck, Zaleski and
Chavent, "Multiscale seismic waveform inversion", 1995).
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import ceil, log

import numpy as np
import torch
from torch import Tensor

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.descent import Descent
from selfcompose.ultrasound.inversion.detection import shows_tissue
from selfcompose.ultrasound.inversion.domain import Block, Domain
from selfcompose.ultrasound.inversion.misfit import Misfit
from selfcompose.ultrasound.inversion.recording import Recording
from selfcompose.ultrasound.inversion.state import State

_LEAST_LOCATING_STEPS = 4
"""Steps at the lowest frequency before the tissue's outline is trusted. Set by trial."""
_MOST_LOCATING_STEPS = 25
"""A bound on the time that locating takes."""
_LEAST_GAIN = 0.07
"""Locating ends when two steps lower the misfit by less than this share. Set by trial."""
_LOCATED_MISFIT = 0.1
"""It also ends when the misfit is below this. Set by trial."""
_MOST_SWEEPS = 20
"""A bound on the time that sweeping takes."""
_SETTLED = 0.008
"""A sweep that changes the contrast by less than this share is the last. Set by trial."""
_SETTLED_IN_NOISE = 0.06
"""So is one that changes it by less than this times the misfit, which noise hides. Set by trial."""
_PATIENCE = 3
"""Sweeps with no lower misfit, after which the best sweep's image is taken.

Waves trapped under the skin can raise the misfit for a while, until the steps have shortened. The
rule was added after an early stop on the real phantom `breast_3201`.
"""
_TYPICAL_SWEEPS = 4
"""What the progress bar expects until the sweeps show their own pace. Most scans take 3 to 8."""
_RATES = (0.3, 0.85)
"""The range that the progress bar assumes for the ratio of one sweep's change to the last one's."""


def to_contrast(speed: Values | float, background: float) -> Values:
    """The contrast (c₀ / c)² - 1 of speeds c in water of speed c₀."""
    return np.asarray((background / speed) ** 2 - 1)


def to_speed(contrast: Values, background: float) -> Values:
    """The inverse of `to_contrast`."""
    return background / np.sqrt(1 + contrast)


@dataclass
class Stages:
    """Advances a `State` through these stages:

    - *locating* fits the lowest frequency inside the whole ring, to find where the tissue is.
    - *sweeping* fits all the frequencies in turn, on a support around that tissue.
    - *checking* looks for tissue that the support missed. If there is any, sweeping starts again on
      the whole ring.
    """

    recording: Recording
    domain: Domain
    bounds: tuple[float, float]
    """The least and the greatest speed, in m/s."""
    variation: float
    """Scales the weight of the total variation."""

    def __post_init__(self) -> None:
        self._misfits: dict[Hashable, Misfit] = {}

    def begin(self, contrast: Values) -> State:
        """The first state, from a starting model on the domain's padded grid."""
        contrast = contrast.clip(*self._limits)
        block, tensors = self._confined(contrast, self.domain.first_support(contrast))
        return State(block=block, tensors=tensors)

    def run(self, state: State) -> Iterator[None]:
        """Advance the state to the end, and yield after each step, when it can be saved."""
        while state.stage != "finished":
            if state.stage == "locating":
                self._locate(state)
            elif state.stage == "sweeping":
                self._sweep(state)
            if state.stage == "checking":
                self._check(state)
            total = len(state.history) + self._expected_steps(state)
            # When more steps turn out to be needed, the share done slows down but never falls.
            state.done = max(len(state.history) / total, state.done + (1 - state.done) / total)
            yield

    def contrast(self, state: State) -> Values:
        """The state's contrast on the domain's padded grid."""
        return self.domain.embedded(self.descent(state).contrast.numpy(), state.block)

    def descent(self, state: State) -> Descent:
        """A descent that works on the state's own tensors and fits."""
        count = 1 if state.stage == "locating" else len(self.recording.frequencies)
        misfits = [self._misfit(number, state.block) for number in range(count)]
        return Descent(misfits, self._limits, self.variation, state.tensors, state.fits)

    @property
    def _limits(self) -> tuple[float, float]:
        """The least and the greatest contrast. The contrast falls as the speed rises."""
        greatest, least = (to_contrast(bound, self.recording.background) for bound in self.bounds)
        return float(least), float(greatest)

    def _misfit(self, number: int, block: Block) -> Misfit:
        """Each is made once, since it keeps its resampling and its curvature."""
        key = (number, *block)
        if key not in self._misfits:
            axes = self.domain.block_axes(block)
            self._misfits[key] = Misfit(self.recording, number, axes, self.domain.spacing)
        return self._misfits[key]

    def _step(self, state: State, number: int) -> None:
        self.descent(state).step(number)
        state.step += 1
        state.history.append((float(self.recording.frequencies[number]), state.fits[number].misfit))

    def _locate(self, state: State) -> None:
        self._step(state, 0)
        if state.step < _LEAST_LOCATING_STEPS:
            return
        (_, earlier), _, (_, latest) = state.history[-3:]
        has_levelled = latest > (1 - _LEAST_GAIN) * earlier
        if has_levelled or latest < _LOCATED_MISFIT or state.step >= _MOST_LOCATING_STEPS:
            self._start_sweeping(state, self.domain.support_around(self.contrast(state)))

    def _start_sweeping(self, state: State, support: Values) -> None:
        state.block, state.tensors = self._confined(self.contrast(state), support)
        state.stage, state.step, state.fits, state.changes = "sweeping", 0, {}, []

    def _sweep(self, state: State) -> None:
        count = len(self.recording.frequencies)
        number = state.step % count
        if number == 0:
            state.tensors["before"] = state.tensors["image"]
        self._step(state, number)
        if number == count - 1:
            self._end_sweep(state)

    def _end_sweep(self, state: State) -> None:
        count, tensors = len(self.recording.frequencies), state.tensors
        misfits = [misfit for _, misfit in state.history[-state.step :]]
        sweeps = np.reshape(misfits, (-1, count)).mean(axis=1)
        since_best = len(sweeps) - 1 - int(sweeps.argmin())
        if not since_best:
            tensors["best"] = tensors["image"]
        change = float((tensors["window"] * (tensors["image"] - tensors["before"])).norm())
        size = float(self.descent(state).contrast.norm())
        enough = max(_SETTLED, _SETTLED_IN_NOISE * sweeps[-1]) * size
        state.changes.append(float(change / enough) if enough else 0.0)
        if since_best >= _PATIENCE:
            tensors["image"], state.changes = tensors["best"], []
        if change <= enough or since_best >= _PATIENCE or len(sweeps) >= _MOST_SWEEPS:
            state.stage = "checking"

    def _check(self, state: State) -> None:
        if not state.widened and self._has_missed_tissue(state):
            self._start_sweeping(state, self.domain.widest_support)
            state.widened = True
            return
        # Each misfit was measured before its step. So unless the sweeps have settled, the misfits
        # belong to another image than the final one.
        if not state.changes or state.changes[-1] > 1:
            for number in state.fits:
                self.descent(state).renew_model(number)
        state.stage = "finished"

    def _has_missed_tissue(self, state: State) -> bool:
        """Solve the lowest frequency in the whole ring, and look at its gradient in the water."""
        domain = self.domain
        block = domain.block_around(domain.interior)
        part, misfit = domain.slices(block), self._misfit(0, block)
        found = misfit(torch.tensor(self.contrast(state)[part], dtype=torch.float32))
        window = domain.embedded(state.tensors["window"].numpy(), state.block)
        # The window's taper counts as outside, since tissue there cannot take its full contrast.
        outside = (domain.interior & (window < 0.9))[part]
        return shows_tissue(
            gradient=outside * found.gradient.numpy(),
            curvature=misfit.curvature.numpy(),
            noise=found.noise,
            wavelength=domain.points_per_wavelength,
        )

    def _expected_steps(self, state: State) -> float:
        """How many more steps the inversion is likely to take."""
        count = len(self.recording.frequencies)
        if state.stage == "finished":
            return 0
        if state.stage == "locating":
            return max(2, _LEAST_LOCATING_STEPS + 1 - state.step) + _TYPICAL_SWEEPS * count
        sweeps = _TYPICAL_SWEEPS - len(state.changes)
        if len(state.changes) > 1:
            # The changes fall about geometrically, and the sweeps stop when they reach 1.
            rate = np.clip(state.changes[-1] / state.changes[-2], *_RATES)
            sweeps = min(ceil(log(state.changes[-1], 1 / rate)), _MOST_SWEEPS - state.step // count)
        # Half a sweep more leaves room on the bar in case this one is not the last after all.
        return (sweeps + 0.5) * count - state.step % count

    def _confined(self, contrast: Values, support: Values) -> tuple[Block, dict[str, Tensor]]:
        """A block around the support, and on it the image and its window."""
        block = self.domain.block_around(support)
        arrays = {"image": contrast * support, "window": self.domain.window(support)}
        part = self.domain.slices(block)
        return block, {key: torch.tensor(a[part], dtype=torch.float32) for key, a in arrays.items()}
