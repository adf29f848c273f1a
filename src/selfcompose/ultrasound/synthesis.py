"""Time traces, as a sum of the solutions at evenly spaced frequencies.

Such a sum repeats, with a period of one over the frequencies' step. But nothing arrives before the
fastest direct wave could, so each pair's trace is one period that starts there. The period thus
has to hold the longest train of echoes, whatever the length of the record.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil, log, pi, sqrt

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.distance import cdist

from selfcompose.core.errors import ConvergenceError, InputError, keyword
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.waves.acoustics import Acoustics

_BANDWIDTH = 0.7
"""The pulse's band at half its peak, over its frequency. It is typical of medical transducers."""
_HALF_LENGTH = 4.0
"""Of the pulse, in standard deviations of its envelope. It is cut off at 3e-4 of its peak."""
_SAMPLES_PER_CYCLE = 8
"""Of the pulse's frequency. That gives four in a cycle of the highest frequency that it holds."""
_FAINTEST = 2e-3
"""Of the spectrum's peak. Fainter frequencies are not solved; they hold 1e-6 of the energy."""
_TAIL = 0.1
"""The last share of the period, in which the echoes must have died away."""
_QUIET = 2e-3
"""The norm that this tail may have, over that of the trace. So much may fold back to its start."""
_MOST_DOUBLINGS = 3
"""Of the period. A medium that rings for longer is a resonator, and not tissue."""
_MOST_SAMPLES = 2**16
"""In a trace. More is taken for a slip in the units, like 200 for 200us."""


@dataclass(frozen=True)
class Pulse:
    """A sine of the frequency `centre` under a Gaussian envelope, which starts at time zero."""

    centre: float

    @property
    def deviation(self) -> float:
        """The envelope's standard deviation, in seconds."""
        return sqrt(2 * log(2)) / (pi * _BANDWIDTH * self.centre)

    @property
    def length(self) -> float:
        return 2 * _HALF_LENGTH * self.deviation

    @property
    def interval(self) -> float:
        """The seconds between the samples of a trace."""
        return 1 / (_SAMPLES_PER_CYCLE * self.centre)

    def times(self, duration: float) -> Values:
        """When the samples of a record are taken."""
        count = round(duration / self.interval)
        if duration < self.length or count > _MOST_SAMPLES:
            raise InputError(
                f"{keyword('duration')} is {duration:g} s, but must lie between the pulse's "
                f"{self.length:.2g} s, and {_MOST_SAMPLES * self.interval:.2g} s; check the units "
                "(200us, 500kHz)"
            )
        return np.arange(count) * self.interval

    def signal(self, time: Values) -> Values:
        late = time - self.length / 2
        return np.sin(2 * pi * self.centre * late) * np.exp(-0.5 * (late / self.deviation) ** 2)

    def strength(self, frequencies: Values | float) -> Values:
        """The modulus of the spectrum, over its peak."""
        offsets = np.add.outer([-self.centre, self.centre], frequencies)
        positive, negative = np.exp(-2 * (pi * self.deviation * offsets) ** 2)
        return np.asarray(positive - negative)

    def spectrum(self, frequencies: Values) -> Values:
        """The integral of the signal times exp(iωt)."""
        peak = 0.5j * sqrt(2 * pi) * self.deviation
        return peak * self.strength(frequencies) * np.exp(1j * pi * frequencies * self.length)


class Synthesis:
    """The traces of one map.

    Args:
        acoustics: The map, at any frequency.
        elements: Positions in metres.
        sources: The numbers of the elements that send.
        pulse: What they send.
        solve: Gives the data at some frequencies, shaped (frequency, source, element).
    """

    def __init__(
        self,
        acoustics: Acoustics,
        elements: Values,
        sources: Values,
        pulse: Pulse,
        solve: Callable[[Values], Values],
    ) -> None:
        fastest = max(acoustics.background, acoustics.speed.max().item())
        distances = cdist(elements[sources], elements)
        self.first = (distances / fastest / pulse.interval).astype(int)
        """The sample before which each pair is silent."""
        reach = _farthest_scatterer(acoustics, elements)
        longest = np.maximum(reach[sources, None] + reach, distances) / acoustics.background
        train = np.max((longest + pulse.length) / pulse.interval - self.first)
        self.period = fft.next_fast_len(ceil(train / (1 - _TAIL)), real=True)
        """In samples."""
        self.spectra: list[tuple[Values, Values]] = []
        """Groups of frequencies, as multiples of one over the period, each with its spectra."""
        self._others = distances > 0

        for doubling in range(_MOST_DOUBLINGS + 1):
            # After a doubling, every second frequency is known already.
            bins = np.arange(1, self.period // 2, 2 if doubling else 1)
            bins = bins[pulse.strength(bins / (self.period * pulse.interval)) > _FAINTEST]
            frequencies = bins / (self.period * pulse.interval)
            data = solve(frequencies)
            data *= pulse.spectrum(frequencies)[:, None, None] / pulse.interval
            self.spectra.append((bins, data))
            if self._tail() <= _QUIET:
                return
            self.period, self.spectra = 2 * self.period, [(2 * b, s) for b, s in self.spectra]
        raise ConvergenceError(
            f"the medium still rings after {self.period // 2 * pulse.interval:.2g} s, so traces "
            f"cannot be summed from frequencies; give it some {keyword('attenuation')}"
        )

    def traces(self, count: int) -> Iterator[Values]:
        """For each source, the first `count` samples at each element."""
        for first, train in zip(self.first, self._trains(), strict=True):
            since = np.arange(count) - first[:, None]
            within = (since >= 0) & (since < self.period)
            yield within * np.take_along_axis(train, since % self.period, axis=1)

    def _trains(self) -> Iterator[Values]:
        """For each source, one period at each element, from that pair's first sample."""
        for source, first in enumerate(self.first):
            whole = np.zeros((len(first), self.period // 2 + 1), complex)
            for bins, spectra in self.spectra:
                # The inverse FFT has time as exp(+iωt), which is the conjugate of our convention.
                whole[:, bins] = spectra[:, source].T.conj()
            samples = (first[:, None] + np.arange(self.period)) % self.period
            train = np.take_along_axis(fft.irfft(whole, self.period), samples, axis=1)
            # The field is singular at its own source, where a scanner records nothing either.
            yield train * self._others[source, :, None]

    def _tail(self) -> float:
        """The relative norm of a period's end, as a root mean square over the pairs."""
        shares = []
        for train in self._trains():
            tail, whole = (
                np.sum(x**2, axis=1) for x in (train[:, -ceil(_TAIL * self.period) :], train)
            )
            shares.append(np.mean(tail / np.where(whole > 0, whole, 1)))
        return float(np.mean(shares) ** 0.5)


def _farthest_scatterer(acoustics: Acoustics, elements: Values) -> Values:
    """How many metres it is from each element to the farthest point that is not background."""
    support = acoustics.potential().numpy(force=True) != 0
    rim = np.argwhere(support & ~ndimage.binary_erosion(support))
    # A few thousand points of the outline give its extent well enough.
    rim = rim[:: ceil(len(rim) / 4096) or 1]
    return np.asarray(cdist(acoustics.indices(elements), rim).max(1, initial=0) * acoustics.spacing)
