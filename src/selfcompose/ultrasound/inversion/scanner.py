"""The model of a scanner, which says what its elements would record in water.

At each frequency a pair records

    sender's gain * receiver's gain * D(θ at the sender) * D(θ at the receiver) * (i/4) H₀(k d),

for a path of length d that leaves and meets the elements at the angles θ to their normals. The
gains are complex, so they hold delays and reversed wiring too. D is the directivity. On a ring d is
proportional to cos θ, and between facing arrays to its inverse, so D also holds the faster
spreading of waves in three dimensions.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import pi
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy import sparse

from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.layout import Layout
from selfcompose.ultrasound.waves.sources import green

_LEAST_COSINE = 0.1
"""The directivity is held constant beyond this angle, of 84°, where its logarithm would diverge."""
_LENGTH_GROUPS = 8
"""Set by trial: each group of paths must hold many, even in a ring of 32 elements."""
_LOG_SINC = np.polynomial.Polynomial([0, -1, -1 / 5, -8 / 105, -6 / 175, -32 / 1925])
"""The series of log(sin x / x) in x² / 6. It follows the main lobe, and takes the rest for zero."""


class Calibration(BaseModel):
    """How a scanner differs from what its file states, but for the gains."""

    model_config = ConfigDict(frozen=True)

    speed: float
    """The water's speed in m/s, if the ring has the size that is stated."""
    speed_error: float = 0.0
    """Its standard error."""
    found_from: Literal["nothing", "the scan", "water"] = "nothing"
    """With `nothing`, no flaw was seen, and only the speed and the senders' gains are fitted."""
    offsets: list[tuple[float, float]] = []
    """Of each element from its stated position, in metres."""
    directivity: list[float] = [0.0] * 4
    """The four numbers of `Scanner.log_directivity`."""
    own_share: float = 1.0
    """The share of log D that is the elements' own, and so acts on each wave by its direction.

    The rest weighs whole traces, as do gains that a scanner or its software sets for each pair.
    """


class Gains(NamedTuple):
    """Complex, for one frequency or with a first axis for all."""

    senders: Values
    receivers: Values


class Pairs:
    """Some pairs of a source and an element. Values on them are flat, in the order of `mask`."""

    def __init__(self, mask: Values) -> None:
        self.mask, (self.rows, self.columns) = mask, np.nonzero(mask)
        self._starts = np.concatenate([[0], np.cumsum(mask.sum(axis=1))])

    def __len__(self) -> int:
        return len(self.rows)

    def matrix(self, values: Values) -> Any:
        """The values as a sparse matrix, by (source, element)."""
        return sparse.csr_array((values, self.columns, self._starts), self.mask.shape)

    def product(self, gains: Gains) -> Values:
        return np.asarray(gains.senders[..., self.rows] * gains.receivers[..., self.columns])

    def fit_gains(
        self, data: Values, model: Values, expected: Values, spread: float, rounds: int
    ) -> Gains:
        """The gains with which `model` fits `data` best, by alternating least squares.

        The senders' gains are free, which is the source estimation of Pratt (1999). The receivers'
        have a Gaussian prior, with the mean `expected` and the relative deviation `spread`. So they
        stay put while the fit is poor, and for good if `spread` is zero.
        """
        products, powers = self.matrix(model.conj() * data), self.matrix(np.abs(model) ** 2)
        total, receivers = np.sum(np.abs(data) ** 2), expected
        for _ in range(rounds if spread else 0):
            power = powers @ np.abs(receivers) ** 2
            senders = ratio(products @ receivers.conj(), power)
            noise = max(total - np.sum(np.abs(senders) ** 2 * power), 1e-9 * total) / len(self)
            stiffness = ratio(noise, np.abs(spread * expected) ** 2)
            receivers = ratio(
                products.T @ senders.conj() + stiffness * expected,
                powers.T @ np.abs(senders) ** 2 + stiffness,
            )
        return Gains(ratio(products @ receivers.conj(), powers @ np.abs(receivers) ** 2), receivers)


def ratio(top: Any, bottom: Values) -> Values:
    """A quotient that is zero where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))


@dataclass(frozen=True, eq=False)
class Scanner:
    layout: Layout
    sources: Values
    """For each source, the number of its element, from 0."""
    frequencies: Values
    """In Hz, rising."""
    calibration: Calibration
    known_speed: float | None = None
    """The water's speed in m/s, if that is to be trusted above the size of the ring.

    Scaling all lengths and all speeds alike leaves the data as they are, so one must be trusted.
    """

    def changed(self, **calibration: Any) -> Scanner:
        return replace(self, calibration=self.calibration.model_copy(update=calibration))

    @property
    def background(self) -> float:
        """The water's speed in m/s."""
        return self.known_speed or self.calibration.speed

    @property
    def scale(self) -> float:
        """The ring's size over the stated one."""
        return self.background / self.calibration.speed

    @cached_property
    def elements(self) -> Values:
        """Their true positions in metres."""
        moved = self.layout.elements + np.array(self.calibration.offsets or 0.0)
        return np.asarray(moved + (self.scale - 1) * (moved - self.layout.centre))

    def wavenumber(self, number: int) -> float:
        """In water, in radians per metre, at the frequency with this number."""
        return float(2 * pi * self.frequencies[number] / self.background)

    def log_directivity(self, number: int, cosines: Values) -> Values:
        """log D at the frequency with this number.

        An element of width w has D = sinc(k w sin θ / 2), times cos θ if it lies in a soft baffle
        (Selfridge, Kino and Khuri-Yakub, 1980). The first of the calibration's four numbers is the
        power of cos θ, and the third is (k w)² / 24 at the highest frequency. The other two let the
        shapes of those two factors vary a little.
        """
        power, tilt, width, flare = self.calibration.directivity
        logarithm, sines, aperture = self._angles(number, cosines)
        lobe = _LOG_SINC(width * aperture).clip(min=-10)
        return np.asarray(power * logarithm + tilt * sines + lobe + flare * aperture**2)

    def directivity_slopes(self, number: int, cosines: Values) -> Values:
        """The derivatives of log D by those four numbers, along a new first axis."""
        logarithm, sines, aperture = self._angles(number, cosines)
        by_width = aperture * _LOG_SINC.deriv()(self.calibration.directivity[2] * aperture)
        return np.stack([logarithm, sines, by_width, aperture**2])

    def _angles(self, number: int, cosines: Values) -> tuple[Values, Values, Values]:
        cosines = cosines.clip(_LEAST_COSINE, 1)
        sines, share = 1 - cosines**2, float(self.frequencies[number] / self.frequencies[-1])
        return np.log(cosines), sines, share**2 * sines

    def cosines(self, numbers: Values, towards: Values) -> Values:
        """Of the angles at which the elements with these `numbers` see the points `towards`."""
        offsets = towards - self.elements[numbers]
        forwards = np.einsum("...a,...a", offsets, self.layout.normals[numbers])
        return ratio(forwards, np.hypot(offsets[..., 0], offsets[..., 1]))


class Paths:
    """The straight paths of some pairs in a scanner."""

    def __init__(self, scanner: Scanner, pairs: Pairs) -> None:
        self.scanner, self.ends = scanner, np.stack([scanner.sources[pairs.rows], pairs.columns])
        places = scanner.elements[self.ends]
        self.lengths = np.linalg.norm(places[1] - places[0], axis=1)
        self.directions = ratio(places[1] - places[0], self.lengths[:, None])
        self.cosines = scanner.cosines(self.ends, places[::-1])

    @property
    def groups(self) -> Values:
        """A number for each. Paths of about one length share one echo from the skin."""
        low, high = 0.999 * self.lengths.min(), self.lengths.max()
        return np.digitize(self.lengths, np.linspace(low, high, _LENGTH_GROUPS, False))

    def log_directivity(self, number: int) -> Values:
        """Summed over the two ends."""
        return np.asarray(self.scanner.log_directivity(number, self.cosines).sum(axis=0))

    def water(self, number: int) -> Values:
        """What they record in water at the frequency with this number, if all gains are 1."""
        wave = green(self.scanner.wavenumber(number) * self.lengths, 1.0, 2)
        if not any(self.scanner.calibration.directivity):
            return wave
        return np.asarray(wave * np.exp(self.log_directivity(number)))
