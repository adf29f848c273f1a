"""The course of an inversion: which frequency is solved next, on what support, and when to stop.

Going from low frequencies to high ones guards against skipped cycles (Bunks, Saleck, Zaleski and
Chavent, "Multiscale seismic waveform inversion", 1995).
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from math import ceil, log
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.descent import Descent
from selfcompose.ultrasound.inversion.detection import shows_tissue
from selfcompose.ultrasound.inversion.domain import Block, Domain
from selfcompose.ultrasound.inversion.misfit import Evaluation, Misfit
from selfcompose.ultrasound.inversion.recording import Recording
from selfcompose.ultrasound.inversion.scanner import Pairs, Scanner
from selfcompose.ultrasound.inversion.state import State
from selfcompose.ultrasound.inversion.streaks import streak_level, without_streaks

_LEAST_LOCATING_STEPS = 4
"""Steps at the lowest frequency before the tissue's outline is trusted. Set by trial."""
_MOST_LOCATING_STEPS = 25
"""A bound on the time that locating takes."""
_LEAST_GAIN = 0.07
"""Locating ends when two steps lower the misfit by less than this share. Set by trial."""
_LOCATED_MISFIT = 0.1
"""It also ends when the misfit is below this. Set by trial."""
_LAST_MENDING = 16
"""The last step after which streaks are filled in. One that comes back so often may be real."""
_OUTLINE_MARGIN = 3.5
"""In wavelengths: the room around a known outline for the skin, and for its own error."""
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
_MOMENTUM = 0.7
"""The share of one sweep's change that is added before the next (Nesterov, 1983). Set by trial."""
_SETTLED_LOSS = 0.03
"""If the attenuation is wanted, the last sweep must also change that by less. Set by trial."""
_LEAST_LOSS = 1e-3
"""About 0.2 dB/(cm MHz). The change of a fainter loss is measured against this."""
_WIDE_BAND = 1.5
"""The ratio of frequencies from which they can tell density and dispersion from speed. A choice."""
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
    - *sweeping* fits all the frequencies in turn, on a support around that tissue. It also fits
      the loss. After each sweep the scanner is calibrated again, now with the tissue's echoes.
    - *checking* looks for tissue that the support missed. If there is any, sweeping starts again on
      the whole ring.
    """

    recording: Recording
    domain: Domain
    bounds: tuple[float, float]
    """The least and the greatest speed, in m/s."""
    variation: float
    """Scales the weight of the total variation."""
    wants_loss: bool
    """Whether to go on until the loss has settled too. It is fitted in any case."""
    device: torch.device

    def __post_init__(self) -> None:
        self._misfits: dict[Hashable, Misfit] = {}
        self._clear: tuple[Tensor, Pairs] | None = None

    def begin(self, contrast: Values, is_outlined: bool) -> State:
        """The first state, from a starting model on the domain's padded grid.

        If the tissue's outline is known, it is located near that, which is far cheaper.
        """
        contrast = contrast.clip(*self._limits(self.recording.scanner))
        domain = self.domain
        support = (
            domain.support_around(1.0 * (contrast != 0), _OUTLINE_MARGIN)
            if is_outlined
            else domain.first_support(contrast)
        )
        block, tensors = self._confined(contrast, support)
        level = streak_level(contrast) if is_outlined else None
        return State(block=block, tensors=tensors, streak_level=level)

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
        scanner = self.scanner(state)
        settings = (scanner, self._limits(scanner), self.variation)
        return Descent(misfits, *settings, state.tensors, state.fits, state.relations)

    def scanner(self, state: State) -> Scanner:
        first = self.recording.scanner
        return replace(first, calibration=state.calibration or first.calibration)

    def by_frequency(self, state: State, name: str) -> Values | None:
        """One part of each frequency's last evaluation, or None if some are not yet solved."""
        keys = [f"{name}{number}" for number in range(len(self.recording.frequencies))]
        if not all(key in state.tensors for key in keys):
            return None
        return torch.view_as_complex(torch.stack([state.tensors[key] for key in keys])).numpy()

    def _limits(self, scanner: Scanner) -> tuple[float, float]:
        """The least and the greatest contrast. The contrast falls as the speed rises."""
        greatest, least = (to_contrast(bound, scanner.background) for bound in self.bounds)
        return float(least), float(greatest)

    def _misfit(self, number: int, block: Block) -> Misfit:
        """Each is made once, since it keeps its resampling and its curvature."""
        key = (number, *block)
        if key not in self._misfits:
            axes = self.domain.block_axes(block)
            self._misfits[key] = Misfit(
                self.recording, number, axes, self.domain.spacing, self.device
            )
        return self._misfits[key]

    def _water_pairs(self, state: State) -> Pairs:
        """Those that the scanner is calibrated on. They are found once for each support."""
        window = state.tensors["window"]
        if self._clear is None or self._clear[0] is not window:
            grid = np.stack(np.meshgrid(*self.domain.block_axes(state.block), indexing="ij"), -1)
            support = grid[(window >= window.max() / 2).numpy()]
            self._clear = window, self.recording.pairs_around(support)
        return self._clear[1]

    def _solve(self, state: State, number: int) -> Evaluation:
        found = self.descent(state).renew_model(number)
        echoes = found.echoes[self._water_pairs(state).mask[self.recording.pairs.mask]]
        kept = found.gains._asdict() | {"echoes": echoes, "by_element": found.by_element}
        for name, values in kept.items():
            complex_ = torch.tensor(values, dtype=torch.complex64)
            state.tensors[f"{name}{number}"] = torch.view_as_real(complex_)
        return found

    def _step(self, state: State, number: int) -> None:
        found, frequencies = self._solve(state, number), self.recording.frequencies
        is_sweeping = state.stage == "sweeping"
        # In the first sweep the image is still too far off to judge such small effects.
        if is_sweeping and state.step >= len(frequencies):
            if frequencies[-1] >= _WIDE_BAND * frequencies[0]:
                self.descent(state).fit_relations()
            self._fit_own_share(state, found, number)
        self.descent(state).move(with_loss=is_sweeping)
        state.step += 1
        state.history.append((float(self.recording.frequencies[number]), state.fits[number].misfit))

    def _fit_own_share(self, state: State, found: Evaluation, number: int) -> None:
        """A Newton step, which is shortened at frequencies that say less than the average."""
        fit, scanner = state.fits[number], self.scanner(state)
        mean = fmean(other.share_curvature for other in state.fits.values())
        if mean:
            step = fit.weight * found.share_slope / max(fit.share_curvature, mean)
            share = min(max(scanner.calibration.own_share - step, 0.0), 1.0)
            state.calibration = scanner.changed(own_share=share).calibration

    def _locate(self, state: State) -> None:
        self._step(state, 0)
        if state.step < _LEAST_LOCATING_STEPS:
            return
        if state.streak_level and len(state.history) <= _LAST_MENDING:
            image, wavelength = state.tensors["image"].numpy(), self.domain.points_per_wavelength
            if (mended := without_streaks(image, state.streak_level, wavelength)) is not None:
                state.tensors["image"], state.step, state.fits = torch.from_numpy(mended), 0, {}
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
            self._start_sweep(state)
        self._step(state, number)
        if number == count - 1:
            self._end_sweep(state)

    def _start_sweep(self, state: State) -> None:
        tensors = state.tensors
        image, loss = tensors["image"], tensors.get("loss", torch.zeros_like(tensors["image"]))
        # The first sweep's change is no guide to the next, and nor is one that raised the misfit.
        sweeps = self._sweep_misfits(state)
        if len(sweeps) > 1 and sweeps[-1] < sweeps[-2]:
            changes = image - tensors["before"], loss - tensors.get("loss_before", loss)
            self.descent(state).shift(image + _MOMENTUM * changes[0], loss + _MOMENTUM * changes[1])
        tensors["before"], tensors["loss_before"] = image, loss

    def _sweep_misfits(self, state: State) -> Values:
        """The mean misfit of each sweep so far."""
        misfits = [misfit for _, misfit in state.history[len(state.history) - state.step :]]
        return np.reshape(misfits, (-1, len(self.recording.frequencies))).mean(axis=1)

    def _end_sweep(self, state: State) -> None:
        tensors, sweeps = state.tensors, self._sweep_misfits(state)
        since_best = len(sweeps) - 1 - int(sweeps.argmin())
        if not since_best:
            tensors["best"], tensors["loss_best"] = tensors["image"], tensors["loss"]
        descent, window = self.descent(state), tensors["window"]
        moved = float((window * (tensors["image"] - tensors["before"])).norm())
        enough = max(_SETTLED, _SETTLED_IN_NOISE * sweeps[-1]) * float(descent.contrast.norm())
        change = float(moved / enough) if enough else 0.0
        if self.wants_loss:
            size = max(descent.loss.norm(), _LEAST_LOSS * window.norm())
            moved = float((window * (tensors["loss"] - tensors["loss_before"])).norm() / size)
            change = max(change, moved / _SETTLED_LOSS)
        state.changes.append(change)
        if since_best >= _PATIENCE:
            tensors["image"], state.changes = tensors["best"], []
            tensors["loss"] = tensors.get("loss_best", tensors["loss"])
        if change <= 1 or since_best >= _PATIENCE or len(sweeps) >= _MOST_SWEEPS:
            state.stage = "checking"
        elif not state.widened and (echoes := self.by_frequency(state, "echoes")) is not None:
            # On the widest support, the image could mimic any flaw of the scanner.
            pairs, scanner = self._water_pairs(state), self.scanner(state)
            state.calibration = self.recording.recalibrated(scanner, pairs, echoes).calibration

    def _check(self, state: State) -> None:
        if not state.widened and self._has_missed_tissue(state):
            self._start_sweeping(state, self.domain.widest_support)
            state.widened = True
            if self.recording.scanner.calibration.found_from == "nothing":
                # Whatever flaws were found since may only have made up for the missing tissue.
                state.calibration = None
            return
        # Each misfit was measured before its step. So unless the sweeps have settled, the misfits
        # belong to another image than the final one.
        is_reported = self.by_frequency(state, "by_element") is not None
        if not state.changes or state.changes[-1] > 1 or not is_reported:
            for number in state.fits:
                self._solve(state, number)
        state.stage = "finished"

    def _has_missed_tissue(self, state: State) -> bool:
        """Solve the lowest frequency in the whole ring, and look at its gradient in the water."""
        domain = self.domain
        block = domain.block_around(domain.interior)
        part, misfit = domain.slices(block), self._misfit(0, block)
        descent = self.descent(state)
        contrast = domain.embedded(descent.seen(0).numpy(), state.block)
        found = misfit(torch.tensor(contrast[part], dtype=torch.complex64), descent.scanner)
        window = domain.embedded(state.tensors["window"].numpy(), state.block)
        # The window's taper counts as outside, since tissue there cannot take its full contrast.
        outside = (domain.interior & (window < 0.9))[part]
        return shows_tissue(
            gradient=outside * found.gradient.real.numpy(),
            curvature=misfit.curvature.numpy(),
            noise=found.noise,
            wavelength=domain.points_per_wavelength,
            is_calibrated=descent.scanner.calibration.found_from != "nothing",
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
