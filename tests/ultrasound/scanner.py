"""A small ring scanner with the flaws of a real one, on the solver in `time_domain.py`."""

from dataclasses import dataclass
from math import ceil, pi

import numpy as np
from scipy import ndimage
from ultrasound import time_domain

TISSUES = {
    "skin": ((1545, 1575), (1.0, 1.5), (1080, 1120)),
    "fat": ((1415, 1450), (0.4, 0.6), (915, 950)),
    "gland": ((1535, 1570), (0.7, 1.0), (1020, 1060)),
    "tumour": ((1565, 1610), (1.0, 1.5), (1030, 1080)),
}
"""The ranges of the speed in m/s, the attenuation in dB/(cm MHz) and the density in kg/m³."""
WATER = 1515.0


@dataclass(frozen=True)
class Scanner:
    count: int = 64
    radius: float = 0.035
    centre: float = 5e5
    """The pulse's frequency."""
    duration: float = 100e-6
    spacing: float = 1e-3 / 3
    """Of the solver's grid."""
    width: float = 1.5e-3
    """Of a directive element."""

    @property
    def points(self):
        margin = time_domain.LAYER + 2 * time_domain.REACH + 5
        return 2 * (ceil(self.radius / self.spacing) + margin)

    @property
    def time(self):
        return np.arange(round(8 * self.centre * self.duration)) / (8 * self.centre)

    @property
    def pulse(self):
        cycles = self.time * self.centre - 2.25
        return np.sin(2 * pi * cycles) * np.exp(-0.5 * (cycles / 0.53) ** 2)

    @property
    def ring(self):
        angles = 2 * pi * np.arange(self.count) / self.count
        return self.radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)

    def displaced(self, rng, offset=2e-4):
        """The ring, with each element moved by `offset` in a random direction."""
        angles = rng.uniform(0, 2 * pi, self.count)
        return self.ring + offset * np.stack([np.cos(angles), np.sin(angles)], axis=1)

    def record(self, speed, positions, **options):
        arguments = (speed, self.spacing, positions, self.pulse, self.time, self.centre)
        return time_domain.record(*arguments, **options)

    def scan(self, traces, elements=None):
        return {
            "traces": traces,
            "time": self.time,
            "elements": self.ring if elements is None else elements,
            "sources": np.arange(self.count),
        }

    def phantom(self, seed, sharp=True):
        """A breast's `speed`, `attenuation` and `density`, and `labels` that count tissues from 1.

        Each tissue draws the three on their own, so that none follows exactly from another.
        Edges are blurred by half a cell if they are `sharp`, and else by about one.
        """
        rng = np.random.default_rng(seed)
        axis = (np.arange(self.points) - (self.points - 1) / 2) * self.spacing / self.radius
        x, y = axis[:, None], axis

        def noise(share):
            cells = share * self.radius / self.spacing
            field = ndimage.gaussian_filter(rng.standard_normal((self.points,) * 2), cells)
            return field / field.std()

        def within(size, place):
            stretch = rng.uniform(0.93, 1.07)
            distance = np.hypot((x - place[0]) * stretch, (y - place[1]) / stretch)
            return size * (1 + 0.03 * noise(0.3 * size)) - distance

        heading = np.exp(2j * pi * rng.random())
        gland, tumour = ((z.real, z.imag) for z in (0.22 * heading, -0.27 * heading * 1j**0.6))
        depth = within(rng.uniform(0.58, 0.63), rng.uniform(-0.04, 0.04, 2))
        labels = np.where(depth > 0.045, 2, depth > 0)
        lobes = within(rng.uniform(0.2, 0.27), gland) + 0.035 * noise(0.035)
        labels[(lobes > 0) & (labels == 2)] = 3
        labels[(within(rng.uniform(0.165, 0.19), tumour) > 0) & (labels > 1)] = 4
        values = [(WATER, 0, 1000)] + [rng.uniform(*np.transpose(r)) for r in TISSUES.values()]
        maps = np.moveaxis(np.array(values)[labels], -1, 0)
        maps[0] += (labels > 0) * rng.uniform(2, 5) * noise(0.025)
        maps = ndimage.gaussian_filter(maps, (0, *[0.5 if sharp else rng.uniform(0.9, 1.4)] * 2))
        return dict(zip(("speed", "attenuation", "density"), maps, strict=True), labels=labels)

    def sampled(self, values, shape, spacing, order=3):
        """A map of the solver's grid, on an image's."""
        axes = [(np.arange(n) - (n - 1) / 2) * spacing / self.spacing for n in shape]
        places = np.array(np.meshgrid(*axes, indexing="ij")) + (self.points - 1) / 2
        return ndimage.map_coordinates(values, places, order=order, mode="nearest")

    def electronics(self, rng, decibels=3, delay=2e-7, dead=0.03):
        """Each element's complex response by frequency, once as a sender and once as a receiver."""
        frequencies = np.fft.rfftfreq(2 * len(self.time), self.time[1])
        gains = 10 ** (rng.uniform(-decibels, decibels, (2, self.count, 1)) / 20)
        gains[:, rng.choice(self.count, round(dead * self.count), replace=False)] = 0
        delays = rng.uniform(-delay, delay, (2, self.count, 1))
        return gains * np.exp(-2j * pi * frequencies * delays)

    def flawed(self, traces, electronics, rng, snr=20):
        """Traces through the electronics, with white noise below the far pairs' mean power."""
        spectra = np.fft.rfft(traces, 2 * len(self.time)) * electronics[0][:, None] * electronics[1]
        traces = np.fft.irfft(spectra)[..., : len(self.time)]
        far = np.linalg.norm(self.ring[:, None] - self.ring, axis=2) > self.radius / 2
        level = np.sqrt(np.mean(traces[far] ** 2)) * 10 ** (-snr / 20)
        return (traces + level * rng.standard_normal(traces.shape)).astype(np.float32)
