"""Fit the model of `scanner.py` to paths that cross only water, by Gauss-Newton steps.

Phases tell each path's length, and so the elements' positions and the water's speed. Amplitudes
tell the directivity. The gains are fitted afresh at each frequency before every step, which is
variable projection (Golub and Pereyra, 1973). Gaussian priors hold whatever the data leave open,
such as the place, the turn and the size of the whole ring.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.scanner import Gains, Pairs, Paths, Scanner, ratio

_OFFSET_PRIOR = 2e-4
"""In metres, on each axis: how far an element is expected to lie from its stated place."""
_SPEED_PRIOR = 0.02
"""The share by which the water's speed may be off. It gains about 3 % from 20 to 37 °C."""
_DIRECTIVITY_PRIOR = np.array([1.0, 0.02, 2.0, 0.02])
"""The deviations of its four numbers. A soft baffle gives the first 1, and a width of a wavelength
gives the third 1.6. The others are held so tightly that only a scan of water can move them."""
_LONGEST_STRIDE = 0.5
"""The most that one of those may change in a step, since amplitudes are far from linear in them."""
_GAIN_PRIOR = 0.5
"""The relative deviation of the receivers' gains, when nothing is known of them."""
_GAIN_ROUNDS = 30
"""Short paths link each element to its neighbours alone, so the gains need many rounds."""
_MOST_STEPS = 8
"""For each set of frequencies. Offsets of a quarter of a wavelength need about five."""
_SETTLED = 0.005
"""A step that changes the modelled data by less than this share is the last."""
_LEAST_NOISE = 0.01
"""Relative to the data. A better fit earns a frequency no more weight."""
_FLAWED = 1.2
"""Flaws are real if fitting them divides the residual's variance by this much. A choice."""
_SPARE = 0.25
"""The share of the data that must be left over by the unknowns, for flaws to be fitted."""


class Fit(NamedTuple):
    scanner: Scanner
    gains: Gains
    """By frequency. A sender with no path has 0."""
    model: Values
    """The modelled data, by (frequency, pair)."""
    noise: Values
    """The mean squared residual at each frequency."""
    misfit: float
    """Its ratio to the data's power, as a geometric mean. A noisy frequency cannot swamp that."""


@dataclass(frozen=True, eq=False)
class WaterFit:
    """Data to calibrate from. What is fitted depends on the scanner's `found_from`."""

    pairs: Pairs
    data: Values
    """By (frequency, pair)."""
    receivers: Values
    """The gains to expect, by (frequency, element)."""
    echoes: Values | None = None
    """What tissue adds to the waves in water, at gains of 1, if that is known."""

    def fit(self, scanner: Scanner) -> Fit:
        """Start with the low frequencies, at which wrong positions skip no cycle."""
        count = len(scanner.frequencies)
        if count > 3 and self.echoes is None:
            scanner = self._converge(scanner, range(ceil(count / 3))).scanner
        return self._converge(scanner, range(count))

    def fit_flaws_if_any(self, scanner: Scanner, least: float) -> Fit:
        """Fit a flawless scanner and a flawed one, and take the second only if it is far better.

        It must explain a further share `least` of the data, in norm.
        """
        plain, values = self.fit(scanner), self.data.size
        senders, receivers = (self.pairs.mask.any(axis).sum() for axis in (1, 0))
        spare = values - senders * len(self.data)
        fewer = spare - receivers * (len(self.data) + 1)
        if plain.misfit < least**2 or fewer < _SPARE * values:
            return plain
        flawed = self.fit(plain.scanner.changed(found_from="the scan"))
        before, after = plain.misfit * values / spare, flawed.misfit * values / fewer
        return flawed if before > max(_FLAWED * after, after + least**2) else plain

    def evaluate(self, scanner: Scanner, numbers: Sequence[int] | None = None) -> Fit:
        """Fit only the gains, at the frequencies with these numbers or else at all."""
        numbers = range(len(self.data)) if numbers is None else numbers
        paths, gains, models = Paths(scanner, self.pairs), [], []
        spread = _GAIN_PRIOR * (scanner.calibration.found_from != "nothing")
        for n in numbers:
            waves = paths.water(n) + (0 if self.echoes is None else self.echoes[n])
            found = self.pairs.fit_gains(
                self.data[n], waves, self.receivers[n], spread, _GAIN_ROUNDS
            )
            gains.append(found)
            models.append(self.pairs.product(found) * waves)
        data = self.data[list(numbers)]
        noise, power = (np.mean(np.abs(x) ** 2, axis=1) for x in (data - models, data))
        noise = np.maximum(noise, _LEAST_NOISE**2 * power)
        misfit = float(np.exp(np.log(noise / power).mean()))
        stacked = Gains(*map(np.array, zip(*gains, strict=True)))
        return Fit(scanner, stacked, np.array(models), noise, misfit)

    def _converge(self, scanner: Scanner, numbers: Sequence[int]) -> Fit:
        fit = self.evaluate(scanner, numbers)
        for _ in range(_MOST_STEPS):
            before, fit = fit, self.evaluate(self._step(fit, numbers), numbers)
            if np.linalg.norm(fit.model - before.model) < _SETTLED * np.linalg.norm(fit.model):
                break
        return fit

    def _step(self, fit: Fit, numbers: Sequence[int]) -> Scanner:
        # The fit is made in a ring of the stated size, whatever is known of the water.
        scanner = replace(fit.scanner, known_speed=None)
        paths, data = Paths(scanner, self.pairs), self.data[list(numbers)]
        # The real part of a score is for the log of the amplitude, and the rest for the phase.
        weights = ratio(2 * np.abs(fit.model) ** 2, fit.noise[:, None])
        scores = ratio(2 * fit.model.conj() * (data - fit.model), fit.noise[:, None])
        k = np.array([[scanner.wavenumber(n)] for n in numbers])
        found = fit.scanner.changed(
            **self._geometry(paths, np.sum(k**2 * weights, 0), np.sum(k * scores.imag, 0))
        )
        if scanner.calibration.found_from != "the scan":
            return found
        return found.changed(directivity=self._directivity(paths, numbers, weights, scores.real))

    def _geometry(self, paths: Paths, weights: Values, scores: Values) -> dict[str, object]:
        """Each path seems longer than modelled by its score over its weight. Explain that."""
        calibration, (senders, count) = paths.scanner.calibration, self.pairs.mask.shape
        # Each unknown has a column for each path, an effect on that path, and a prior. First come
        # the slowness, and the senders' and receivers' delays as lengths. Their priors are wide.
        columns = [0 * self.pairs.rows, 1 + self.pairs.rows]
        effects = [paths.lengths, np.ones(len(self.pairs))]
        priors = [np.array([_SPEED_PRIOR]), np.full(senders, 1e-2)]
        if calibration.found_from != "nothing":
            columns.append(1 + senders + self.pairs.columns)
            effects.append(effects[1])
            priors.append(np.full(count, 1e-2))
        if moves := calibration.found_from == "the scan":
            for sign, ends in zip((-1, 1), paths.ends, strict=True):
                columns += [1 + senders + count + 2 * ends + axis for axis in (0, 1)]
                effects += list(sign * paths.directions.T)
            priors.append(np.full(2 * count, _OFFSET_PRIOR))

        # In units of the priors' deviations, the prior's Hessian is the identity.
        units = np.concatenate(priors)
        rows, places = np.tile(np.arange(len(self.pairs)), len(columns)), np.concatenate(columns)
        entries = np.concatenate(effects) * units[places]
        jacobian = sparse.csr_array((entries, (rows, places)), (len(self.pairs), len(units)))
        hessian = (jacobian.T @ (jacobian * weights[:, None])).toarray() + np.eye(len(units))
        offsets, now = np.ravel(calibration.offsets), np.zeros(len(units))
        if moves and len(offsets):
            now[-2 * count :] = offsets / _OFFSET_PRIOR
        loads = np.stack([jacobian.T @ scores - now, np.arange(len(units)) == 0], axis=1)
        step, covariance = linalg.cho_solve(linalg.cho_factor(hessian), loads).T
        # Noise is independent from path to path, but echoes are not. So the speed's error is also
        # estimated from the scatter between groups of paths (Liang and Zeger, 1986).
        pulls = (jacobian @ covariance) * (scores - weights * (jacobian @ step))
        error = max(covariance[0] ** 0.5, np.linalg.norm(np.bincount(paths.groups, pulls)))
        found: dict[str, object] = {
            "speed": float(calibration.speed / (1 + _SPEED_PRIOR * step[0])),
            "speed_error": float(calibration.speed * _SPEED_PRIOR * error),
        }
        if moves:
            offsets = _OFFSET_PRIOR * (now + step)[-2 * count :].reshape(count, 2)
            found["offsets"] = list(map(tuple, offsets.tolist()))
        return found

    def _directivity(
        self, paths: Paths, numbers: Sequence[int], weights: Values, scores: Values
    ) -> list[float]:
        now = np.array(paths.scanner.calibration.directivity)
        hessian, load = np.diag(_DIRECTIVITY_PRIOR**-2), -now / _DIRECTIVITY_PRIOR**2
        for number, weight, score in zip(numbers, weights, scores, strict=True):
            terms = paths.scanner.directivity_slopes(number, paths.cosines).sum(axis=1)
            # The gains take up whatever is common to the paths of one element.
            for owners in (self.pairs.rows, self.pairs.columns):
                sums = np.array([np.bincount(owners, weight * term) for term in terms])
                terms -= ratio(sums, np.bincount(owners, weight))[:, owners]
            hessian += np.einsum("ap,bp", terms * weight, terms)
            load += np.einsum("ap,p", terms, score)
        step = np.linalg.solve(hessian, load)
        found = now + step / max(1, np.abs(step).max() / _LONGEST_STRIDE)
        # No element has a negative width.
        return list(np.maximum(found, [-np.inf, -np.inf, 0, -np.inf]).tolist())
