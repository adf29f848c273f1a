"""A scan of time traces: its layouts, the pulse's arrival, and the window around the waves.

The traces are read a few sources at a time, so that a file may be far larger than the memory.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.distance import cdist

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.quantities import DURATION
from selfcompose.io.arrays import Array, Values
from selfcompose.io.reading import Collection
from selfcompose.ultrasound.inversion.scan import Header, require
from selfcompose.ultrasound.inversion.water_paths import WATER_SHARE

DRIFT = 4
"""What has fewer cycles than this in the whole record is an amplifier's drift, and no wave."""
_OURS, _MATLAB = "traces", "full_dataset"
"""The keys of the two layouts. The second is that of Ali and others (2024)."""
_SECONDS = DURATION | {"µs": 1e-6, "second": 1.0, "seconds": 1.0, "microseconds": 1e-6}
_UNEVEN = 0.05
"""How far a sample may lie from its even place, in samples. Single precision needs the room."""
_FEWEST_SAMPLES = 16
"""In the time that a wave takes to cross the scanner. Fewer means that the units are wrong."""
_SURVEYED_SOURCES = 16
"""The arrival and the spectrum are found from so many sources, spread over the scan."""
_STANDS_OUT = 2.0
"""The direct wave's envelope must reach this many times its median over the record. A choice."""
_EDGE = 0.05
"""The pulse begins and ends where its envelope is this far from the noise to its peak."""
_SPEED_RANGE = 0.07
"""The share by which tissue, and water of another temperature, may change a travel time."""
_TAPER = 0.03
"""The deviation of the window's Gaussian edges over the longest travel time, after Ali."""
_TISSUE_RADIUS = 0.85
"""Echoes are awaited from as far out as this share of the scanner's radius."""
_LATE_ECHOES = 1.15
"""Times the travel time of the last single echo. It allows for fat, and for multiple scattering."""


class Arrival(NamedTuple):
    """When the direct wave's envelope begins, peaks and ends, in seconds after its travel time."""

    start: float
    peak: float
    end: float


def find_traces(file: Collection) -> Array | None:
    return file.find(_OURS) or file.find(_MATLAB)


@dataclass(frozen=True, eq=False)
class Traces:
    header: Header
    array: Array
    """By (source, element, time)."""
    time: Values
    """In seconds, evenly spaced."""
    mute: float
    """Pairs nearer than this, in metres, are not looked at."""

    @classmethod
    def open(cls, file: Collection, header: Header, mute: float) -> Traces:
        array, time = find_traces(file), _read_time(file.get("time"))
        assert array
        shape = (*header.measured.shape, len(time))
        if array.shape == (1, *shape):
            array = array.indexed([0, *[slice(None)] * 3])
        # Programs other than MATLAB may have written its layout with the axes in either order.
        is_matlab = array.key.lower().endswith(_MATLAB)
        if is_matlab and array.shape == shape[::-1]:
            array = array.transposed([2, 1, 0])
        if array.shape != shape or array.dtype.kind not in "iuf":
            axes = "(time, receiver, transmitter)" if is_matlab else "(source, element, time)"
            raise InputError(
                f"{array} is {array.dtype} of shape {array.shape}, but must be real and shaped "
                f"{axes} = {shape[::-1] if is_matlab else shape}. Unless every element sends, in "
                "order, 'sources' must name those that do"
            )
        crossing, span = header.layout.width / header.background, time[-1] - time[0]
        if not _FEWEST_SAMPLES * (time[1] - time[0]) < crossing < 10 * span:
            raise InputError(
                f"{header.origin}: a wave takes {crossing:.3g} s to cross the elements, which does "
                f"not suit {len(time)} samples over {span:.3g} s; give 'time' in seconds, and the "
                "elements' positions in metres"
            )
        return cls(header, array, time, mute)

    @property
    def interval(self) -> float:
        return float(self.time[1] - self.time[0])

    @cached_property
    def sources(self) -> Values:
        """A numbering from 1 is found later. It moves the windows by less than their margin."""
        return self.header.sources % len(self.header.elements)

    @cached_property
    def travel_times(self) -> Values:
        """Through water, by (source, element)."""
        elements = self.header.elements
        return np.asarray(cdist(elements[self.sources], elements) / self.header.background)

    @cached_property
    def wanted(self) -> Values:
        return self.header.measured & (self.travel_times * self.header.background >= self.mute)

    def __iter__(self) -> Iterator[Values]:
        """Each source's traces. Those that hold NaN become zero."""
        for _, block in self.array.blocks():
            yield from map(_finite, block)

    @cached_property
    def survey(self) -> list[tuple[int, Values, Values]]:
        """A few sources that are not blank: the row, the live elements, and their traces."""
        found = []
        for rows in np.array_split(range(len(self.array)), _SURVEYED_SOURCES):
            for row in rows.tolist():
                traces = _finite(self.array.read(slice(row, row + 1))[0])
                if (live := self.wanted[row] & (np.ptp(traces, axis=1) > 0)).any():
                    found.append((row, live, traces[live]))
                    break
        if not found:
            raise InputError(
                f"{self.array} is constant or NaN at every measured pair of elements that are "
                f"{self.mute:.3g} m apart; check it, and {keyword('mute')}"
            )
        return found

    @cached_property
    def arrival(self) -> Arrival:
        """From the median envelope of the outermost paths, each moved back by its travel time.

        So the time's origin may be anywhere. Pick-up from the transmitter comes at the same time on
        every path, and is lost in that median.
        """
        live = np.zeros_like(self.wanted)
        for row, columns, _ in self.survey:
            live[row] = columns
        outer = self.header.layout.outermost(self.sources, live, WATER_SHARE)
        # The paths of a lone linear array all graze it. That geometry is refused later, by name.
        outer = outer if outer.any() else live
        envelopes = _envelopes(np.concatenate([t[outer[row, c]] for row, c, t in self.survey]))
        shifts = np.rint(self.travel_times[outer] / self.interval).astype(int)
        padded = np.pad(envelopes, [(0, 0), (np.ptp(shifts),) * 2])
        places = np.arange(len(self.time) + np.ptp(shifts)) + (shifts - shifts.min())[:, None]
        envelope = np.median(np.take_along_axis(padded, places, axis=1), axis=0)
        peak, floor = envelope.argmax(), np.median(envelope)
        if not envelope[peak] > _STANDS_OUT * floor:
            raise InputError(
                f"{self.array} shows no direct wave between neighbouring elements. Either noise "
                "hides it, or the record misses it, or the positions are not in the data's order"
            )
        stretches, _ = ndimage.label(envelope > floor + _EDGE * (envelope[peak] - floor))
        loud = np.flatnonzero(stretches == stretches[peak])
        samples = np.array([loud[0], peak, loud[-1]]) - shifts.max()
        return Arrival(*(self.time[0] + samples * self.interval).tolist())

    @cached_property
    def cut_off(self) -> Values:
        """Booleans by (source, element): the pairs whose direct wave the record does not hold."""
        late = self.arrival.end + self.travel_times > self.time[-1]
        return np.asarray(late | (self.arrival.start + self.travel_times < self.time[0]))

    @cached_property
    def edges(self) -> tuple[Values, Values, float]:
        """When each pair's window is fully open and starts to close, and its edges' deviation."""
        layout, arrival, speed = self.header.layout, self.arrival, self.header.background
        radius, clearances = layout.radii.max(), layout.clearances(self.sources)
        # The longest path by way of one scatterer goes to the far side of the tissue.
        far = _TISSUE_RADIUS * radius
        longest = 2 * np.sqrt(radius**2 + far**2 + 2 * far * clearances)
        rise = (arrival.peak - arrival.start) / 2
        deviation = max(_TAPER * layout.width / speed, rise)
        # A sudden end would leak into the faint frequencies. But the direct wave must stay whole.
        direct = arrival.end + (1 + _SPEED_RANGE) * self.travel_times
        latest = np.maximum(self.time[-1] - 2.5 * deviation, direct)
        return (
            arrival.start - rise + (1 - _SPEED_RANGE) * self.travel_times,
            np.minimum(arrival.end + _LATE_ECHOES * longest / speed, latest),
            deviation,
        )

    def window(self, row: int) -> Values:
        """For one source, by (element, time). It keeps out pick-up, and stretches of pure noise."""
        opens, closes, deviation = self.edges
        outside = np.maximum(opens[row, :, None] - self.time, self.time - closes[row, :, None])
        widths = (outside / deviation).astype(np.float32).clip(0, 8)
        return np.asarray(np.exp(-0.5 * widths**2))


def windowed(traces: Values, window: Values) -> Values:
    """Traces under a window, less the constant offset that they have there."""
    offsets = np.sum(window * traces, axis=1, keepdims=True) / window.sum(axis=1, keepdims=True)
    return np.asarray(window * (traces - offsets))


def _finite(traces: Values) -> Values:
    return np.where(np.isfinite(traces).all(axis=1, keepdims=True), traces, 0).astype(float)


def _envelopes(traces: Values) -> Values:
    """The modulus of the analytic signal, scaled to unit norm."""
    count = traces.shape[1]
    spectra = fft.rfft(traces - np.median(traces, axis=1, keepdims=True), 2 * count)
    spectra[:, : 2 * DRIFT] = 0
    envelopes = np.abs(fft.ifft(spectra, 2 * count)[:, :count])
    return np.asarray(envelopes / np.linalg.norm(envelopes, axis=1, keepdims=True))


def _read_time(array: Array) -> Values:
    time = array.read().ravel().astype(float)
    if array.long_axes != 1 or not time[-1] > time[0]:
        raise InputError(f"{array} must be one rising list of seconds, with one for each sample")
    if array.unit and array.unit not in _SECONDS:
        raise InputError(f"{array} is in '{array.unit}'; give it in one of {', '.join(DURATION)}")
    even, step = np.linspace(time[0], time[-1], len(time), retstep=True)
    require(array, np.abs(time - even) <= _UNEVEN * step, "evenly spaced")
    return np.asarray(even * _SECONDS[array.unit or "s"])
