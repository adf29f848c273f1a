"""From traces to data at a few frequencies, which are picked from the band that is usable."""

from collections.abc import Sequence
from math import ceil, floor, inf, log10, pi
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Values
from selfcompose.ultrasound.inversion.scan import Scan
from selfcompose.ultrasound.inversion.traces import DRIFT, Traces, windowed

_USABLE = 8.0
"""The power of a usable frequency over that of its noise. Set by trial."""
_AUDIBLE = 2.0
"""Likewise, for a frequency that the user asks for. Below it there is more noise than signal."""
_FAINTEST = {_USABLE: 1e-3, _AUDIBLE: 1e-6}
"""Their power over the peak's. Fainter ones suffer from what the window leaks into them."""
_FEWEST_WAVELENGTHS = 12
"""Across the scanner. Tissue is sought only a wavelength inside it, so longer waves leave none."""
_MOST_WAVELENGTHS = 190
"""Across the scanner, as a bound on time. That is 1.3 MHz in a ring of 220 mm."""
_MOST_PITCH = 2.3
"""In wavelengths. Ali and others (2024) go so far with 256 elements; beyond, echoes are aliased."""
_WIDEST_RATIO = 4.2
"""Of the highest frequency to the lowest. Their 0.3 to 1.25 MHz has this."""
_NARROWEST_RATIO = 1.3
"""The bounds above leave at least this much of the usable band."""
_WIDEST_STEP = 5e4
"""In Hz. Fat delays a wave by up to half a cycle of this difference, so it is still unwrapped."""
_FEWEST_FREQUENCIES = 12
"""A narrow band is sampled more finely, since each frequency averages out more noise."""
_FEWEST_NOISE_SAMPLES = 16
"""A shorter stretch before the first arrival cannot tell the spectrum of the noise."""
_MOST_CUT_OFF = 0.1
"""The share of the pairs whose direct wave may fall outside the record. A choice."""
_AT_THE_RAIL = 4
"""A receiver has clipped if so many of its samples have exactly its greatest or least value."""
_FEWEST_LEVELS = 50
"""In a trace of whole numbers with a smaller range, such ties happen by chance."""


class Spectrum(NamedTuple):
    """The median power of the windowed traces, and that of their noise."""

    frequencies: Values
    power: Values
    noise: Values

    def band(self, over_noise: float) -> tuple[float, float]:
        """The stretch around the peak that stands this far above the noise, in Hz."""
        peak = np.argmax(self.power - _AUDIBLE * self.noise)
        # If even the peak is weak, take what there is. The image is then judged by its misfit.
        needed = np.clip(self.power[peak] / self.noise[peak] / 3, _AUDIBLE, over_noise)
        least = np.maximum(needed * self.noise, _FAINTEST[over_noise] * self.power[peak])
        stretches, _ = ndimage.label(self.power > least)
        found = self.frequencies[(stretches == stretches[peak]) & (stretches > 0)]
        return (float(found[0]), float(found[-1])) if len(found) else (inf, 0.0)


def pick_frequencies(
    traces: Traces, wanted: Sequence[float] | None, highest: float
) -> tuple[Values, list[str]]:
    """The frequencies to invert in Hz, and a sentence on any `wanted` ones that hold no signal.

    Those that are picked here stay under `highest`, which is what the image's spacing can hold.
    """
    _require_direct_waves(traces)
    low, high = _spectrum(traces).band(_USABLE if wanted is None else _AUDIBLE)
    if not high > low:
        raise InputError(f"{traces.array} has no band in which the waves stand out from the noise")
    if wanted is not None:
        given = np.unique(wanted)
        kept = (low <= given) & (given <= high)
        outside = (
            f"the traces hold a signal from {low / 1e3:.0f} to {high / 1e3:.0f} kHz, and none at "
            f"{', '.join(f'{f / 1e3:g}' for f in given[~kept])} kHz"
        )
        if not kept.any():
            raise InputError(f"{traces.header.origin}: {outside}; change {keyword('frequency')}")
        return given[kept], [] if kept.all() else [f"{outside}, so that was left out"]

    layout, speed = traces.header.layout, traces.header.background
    affordable = speed * min(_MOST_WAVELENGTHS / layout.width, _MOST_PITCH / layout.pitch)
    high = min(high, max(min(affordable, highest), _NARROWEST_RATIO * low))
    lowest = max(_FEWEST_WAVELENGTHS * speed / layout.width, high / _WIDEST_RATIO)
    low = max(low, min(lowest, high / _NARROWEST_RATIO))
    # Round frequencies are easier to read, and to ask for again.
    unit = 10 ** floor(log10((high - low) / _FEWEST_FREQUENCIES)) / 2
    step = min(_WIDEST_STEP, unit * floor((high - low) / (_FEWEST_FREQUENCIES - 1) / unit))
    return np.arange(unit * floor(high / unit), low, -step)[::-1], []


def transform(traces: Traces, frequencies: Values, corrections: Sequence[str] = ()) -> Scan:
    """Window every trace and sum it at these frequencies, in one pass that also finds clipping."""
    _require_direct_waves(traces)
    phases = 2 * pi * np.outer(traces.time - traces.arrival.peak, frequencies)
    waves = np.exp(1j * phases).view(float)
    data = np.zeros((len(frequencies), *traces.wanted.shape), complex)
    extremes, ties = np.zeros((2, 2, *traces.wanted.shape))
    for row, values in enumerate(traces):
        window = traces.window(row)
        for side, signed in enumerate((values, -values)):
            # Pick-up from the transmitter may clip freely, so long as it is outside the window.
            within = np.where(window > 0.5, signed, -inf)
            extremes[side, row] = within.max(axis=1)
            ties[side, row] = np.sum(within == extremes[side, row, :, None], axis=1)
        live = extremes[:, row].sum(axis=0) > 0
        data[:, row, live] = (windowed(values[live], window[live]) @ waves).view(complex).T
    spoilt = {"cut off by the record": traces.cut_off, "clipped": _clipped(traces, extremes, ties)}
    data[:, np.any(list(spoilt.values()), axis=0)] = 0
    return Scan(
        **vars(traces.header),
        data=data,
        frequencies=frequencies,
        from_traces=True,
        spoilt=spoilt,
        corrections=corrections,
    )


def _clipped(traces: Traces, extremes: Values, ties: Values) -> Values:
    """Booleans by (source, element), from each trace's two extremes and how often it has them."""
    is_whole = np.all(extremes == extremes.round())
    varies = extremes.sum(axis=0) > _FEWEST_LEVELS * is_whole
    rails = np.where(varies & traces.wanted, extremes, -inf).max(axis=1, keepdims=True)
    at_rail = varies & (extremes == rails)
    often = np.sum(at_rail * ties, axis=1, keepdims=True) >= _AT_THE_RAIL
    # A scanner may set its gain for each pair, and then each trace has rails of its own.
    return np.asarray(np.any((at_rail & often) | (varies & (ties >= _AT_THE_RAIL)), axis=0))


def _spectrum(traces: Traces) -> Spectrum:
    opens, _, deviation = traces.edges
    size, powers, noises, lengths = fft.next_fast_len(2 * len(traces.time), real=True), [], [], []
    for row, live, values in traces.survey:
        window = traces.window(row)[live]
        powers.append(np.abs(fft.rfft(windowed(values, window), size)) ** 2)
        lengths.append(np.sum(window**2, axis=1))
        # The noise is heard in the later two thirds of the silence, when pick-up has died away.
        silence = (opens[row, live] - 2 * deviation - traces.time[0]) / traces.interval
        silence = silence.clip(max=len(traces.time))
        long = silence >= max(1.5 * _FEWEST_NOISE_SAMPLES, np.median(silence))
        place = (np.arange(len(traces.time)) / silence[long, None] - 1 / 3) * 1.5
        hann = np.sin(pi * place.clip(0, 1)) ** 2
        noise = np.abs(fft.rfft(windowed(values[long], hann), size)) ** 2
        noises.append(noise / np.sum(hann**2, axis=1, keepdims=True))
    power, noise = np.median(np.concatenate(powers), axis=0), np.concatenate(noises)
    if len(noise):
        noise = np.median(noise, axis=0) * np.median(np.concatenate(lengths))
    else:
        # The record starts too late for that, so the noise is taken to be white.
        noise = np.full(len(power), np.quantile(power, 0.2))
    kept = slice(ceil(DRIFT * size / len(traces.time)), None)
    noise = noise.clip(min=1e-12 * power.max())
    return Spectrum(fft.rfftfreq(size, traces.interval)[kept], power[kept], noise[kept])


def _require_direct_waves(traces: Traces) -> None:
    share = np.mean(traces.cut_off[traces.wanted]) if traces.survey else 0
    if share > _MOST_CUT_OFF:
        times = traces.travel_times[traces.wanted]
        first, last = traces.arrival.start + times.min(), traces.arrival.end + times.max()
        raise InputError(
            f"{traces.array} is too short: it runs from {1e6 * traces.time[0]:.4g} to "
            f"{1e6 * traces.time[-1]:.4g} us, but the direct waves come from {1e6 * first:.4g} to "
            f"{1e6 * last:.4g} us, so {share:.0%} of them are cut off"
        )
