"""The solves behind `simulate`: one job for each map and frequency, run side by side."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from threading import Event, Lock
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from selfcompose.core.config import Config, Numbers
from selfcompose.core.errors import keyword
from selfcompose.core.limits import SIMULATED_ELEMENTS
from selfcompose.core.progress import Progress
from selfcompose.core.quantities import Duration, Frequencies, Frequency, Length, Speed
from selfcompose.core.threads import side_by_side
from selfcompose.io.arrays import Values
from selfcompose.ultrasound import recordings
from selfcompose.ultrasound.media import Media
from selfcompose.ultrasound.model import WaveModel
from selfcompose.ultrasound.solver import DEFAULT_TOLERANCE, Method, WaveSolver
from selfcompose.ultrasound.synthesis import Pulse, Synthesis
from selfcompose.ultrasound.waves.acoustics import Acoustics
from selfcompose.ultrasound.waves.density import root_density
from selfcompose.ultrasound.waves.solution import Solution, Solver

_MOST_JOBS = 4
"""The maps and frequencies that are solved at once. Each needs its own memory."""
_JOB_POINTS = 2**21
"""The points in all of those together, for the same reason."""
_MOST_RELAXATION = 30
"""The factor by which the tolerance may grow at frequencies where a pulse is faint. A choice."""


class Settings(Config):
    """The keywords of `simulate` that are plain values, once checked and in SI units."""

    spacing: Length
    frequency: Frequencies | None
    traces: bool
    pulse: Frequency | None
    duration: Duration | None
    background: Speed | None
    dims: Literal[2, 3] | None
    ring: int | None = Field(ge=1, le=SIMULATED_ELEMENTS)
    radius: Length | None
    sources: Numbers | None = Field(min_length=1)
    fields: bool
    method: Method
    tolerance: float | None
    depth: int | None = Field(le=1000)
    boundary: Literal["open", "impedance"]
    snr: float | None
    random_amplitudes: bool
    seed: int = Field(ge=0)

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        in_time = (self.traces, self.pulse, self.duration)
        if any(in_time) if self.frequency else not all(in_time):
            raise ValueError(
                f"give either {keyword('frequency')}, or {keyword('traces', True)} with "
                f"{keyword('pulse')} and {keyword('duration')}"
            )
        if self.traces and (self.fields or self.boundary != "open"):
            raise ValueError(
                f"{keyword('traces')} goes with neither {keyword('fields')} "
                f"nor {keyword('boundary')}"
            )
        return self

    @property
    def uses_reference(self) -> bool:
        return self.method == "reference" or self.boundary == "impedance"

    @property
    def frequencies(self) -> tuple[float, ...]:
        """Those that the map must resolve. It is refined for the higher ones in a pulse."""
        return self.frequency or (self.pulse or 0,)


class Elements(NamedTuple):
    positions: Values
    """In metres, shaped (element, axis)."""
    sources: Values
    """The numbers of the elements that send."""


@dataclass
class Jobs:
    """Fills arrays that lie in memory or in the output file, by assigning to slices of them."""

    settings: Settings
    media: Media
    elements: Elements
    model: WaveModel | None
    picture: Path | None
    note: Callable[[Solution], None]
    """Called with each batch's solution, by one thread at a time."""
    progress: Progress

    def fill_data(self, data: Any, fields: Any | None) -> None:
        """Solve each map at each of the frequencies that were asked for."""
        frequencies = self.settings.frequencies
        places = list(product(range(len(self.media.maps)), range(len(frequencies))))
        jobs = [partial(self._at_one_frequency, *place, data, fields) for place in places]
        self._run(jobs, np.array([frequencies[number] for _, number in places]), self.progress)

    def fill_traces(self, traces: Any, pulse: Pulse, time: Values) -> None:
        """Solve each map at all the frequencies of a pulse, and sum those to traces."""
        settings, maps, (positions, sources) = self.settings, self.media.maps, self.elements
        for row in range(len(maps)):
            acoustics = self.media.read(row, pulse.centre)
            solve = partial(self._over_a_band, row, acoustics, pulse)
            synthesis = Synthesis(acoustics, positions, sources, pulse, solve)
            rng, gains = np.random.default_rng([settings.seed, row]), np.ones(len(sources))
            if settings.random_amplitudes:
                gains = np.abs(recordings.random_amplitudes(rng, len(sources)))
            noise = 0.0
            if settings.snr is not None:
                powers = np.array([np.mean(t**2, axis=1) for t in synthesis.traces(len(time))])
                far = recordings.far_pairs(positions, sources)
                noise = recordings.noise_power(gains[:, None] ** 2 * powers, far, settings.snr)
            for source, record in enumerate(synthesis.traces(len(time))):
                record = gains[source] * record
                if noise:
                    record += noise**0.5 * rng.standard_normal(record.shape)
                traces[*maps.index(row), source, ...] = record
                if self.picture is not None and row == source == 0:
                    # Imported here because matplotlib is slow to load.
                    from selfcompose.ultrasound.pictures import draw_traces

                    draw_traces(self.picture, acoustics, time, record)

    def _run(
        self, jobs: Sequence[Callable[[], Iterator[Solution]]], hertz: Values, progress: Progress
    ) -> None:
        """`hertz` holds each job's frequency. Its time for a source is about in proportion."""
        solved, reporting, leaving = np.zeros(len(jobs)), Lock(), Event()

        def work(number: int) -> None:
            for solution in jobs[number]():
                if leaving.is_set():
                    return
                with reporting:
                    self.note(solution)
                    solved[number] += len(solution.data if solution.data is not None else ())
                    done = np.average(solved / len(self.elements.sources), weights=hertz)
                    progress(float(done), f"{solution.method}, depth {solution.depth}")

        progress(0.0, "setting up")
        at_once = min(len(jobs), _MOST_JOBS, max(1, _JOB_POINTS // prod(self.media.maps.grid)))
        with side_by_side(at_once) as each:
            try:
                # High frequencies take longest, so they go first and the cores finish together.
                list(each(work, np.argsort(-hertz, kind="stable").tolist()))
            finally:
                # After an error or an interrupt, running jobs stop at their next batch.
                leaving.set()

    def _at_one_frequency(
        self, row: int, number: int, data: Any, fields: Any | None
    ) -> Iterator[Solution]:
        settings, (positions, sources) = self.settings, self.elements
        acoustics = self.media.read(row, settings.frequencies[number])
        place = (*self.media.maps.index(row), number)
        # A generator for each job makes the result independent of the order of the jobs.
        rng = np.random.default_rng([settings.seed, row, number])
        gains = np.ones(len(sources), data.dtype)
        if settings.random_amplitudes:
            gains *= recordings.random_amplitudes(rng, len(sources))
        record = np.empty((len(sources), len(positions)), data.dtype)
        for batch, solution, pressures in self._solve(acoustics, settings.tolerance, record):
            if fields is not None:
                fields[*place, batch] = (pressures().T * gains[batch]).T
            if self.picture is not None and row == number == batch.start == 0:
                # Imported here because matplotlib is slow to load.
                from selfcompose.ultrasound.pictures import draw_simulation

                draw_simulation(self.picture, acoustics, pressures()[0])
            yield solution
        record *= gains[:, None]
        if settings.snr is not None:
            far = recordings.far_pairs(positions, sources)
            record = recordings.with_noise(rng, record, far, settings.snr)
        # The field is singular at its own source, where a scanner records nothing either.
        record[np.arange(len(sources)), sources] = 0
        data[*place, ...] = record

    def _over_a_band(self, row: int, acoustics: Acoustics, pulse: Pulse, hertz: Values) -> Values:
        settings, (positions, sources) = self.settings, self.elements
        data = np.empty((len(hertz), len(sources), len(positions)), np.complex64)

        def job(frequency: float, record: Values) -> Iterator[Solution]:
            tolerance = settings.tolerance
            if not (tolerance or settings.depth or settings.uses_reference):
                faintness = 1 / float(pulse.strength(frequency))
                tolerance = DEFAULT_TOLERANCE * min(faintness, _MOST_RELAXATION)
            for _, solution, _ in self._solve(acoustics.at(frequency), tolerance, record):
                yield solution

        def progress(done: float, status: str) -> None:
            self.progress((row + done) / len(self.media.maps), status)

        jobs = [partial(job, *pair) for pair in zip(hertz.tolist(), data, strict=True)]
        self._run(jobs, hertz, progress)
        return data

    @torch.no_grad()
    def _solve(
        self, acoustics: Acoustics, tolerance: float | None, record: Values
    ) -> Iterator[tuple[slice, Solution, Callable[[], Values]]]:
        """Fill `record` with the pressure by (source, element), in SI units.

        Yields each batch of sources, its solution, and a function that gives its whole fields.
        """
        points, batch = acoustics.indices(self.elements.positions), slice(0)
        receiving = root_density(acoustics.density, points)
        sending = (acoustics.scale / receiving[self.elements.sources]).astype(record.real.dtype)

        def pressures(solution: Solution, batch: slice) -> Values:
            fields = (solution.field().numpy(force=True).T * sending[batch]).T
            return fields if acoustics.density is None else fields * acoustics.density**0.5

        solver = self._solver(acoustics, tolerance)
        for solution in solver.solve(points[self.elements.sources], points):
            assert solution.data is not None
            batch = slice(batch.stop, batch.stop + len(solution.data))
            record[batch] = solution.data.numpy(force=True) * sending[batch, None] * receiving
            yield batch, solution, partial(pressures, solution, batch)

    def _solver(self, acoustics: Acoustics, tolerance: float | None) -> Solver:
        settings = self.settings
        if settings.boundary == "impedance":
            # Imported here because SciPy's sparse solvers are slow to load.
            from selfcompose.ultrasound.waves.impedance import Impedance

            return Impedance(acoustics.wavenumber, acoustics.potential())
        sweeps = self.model.sweeps if self.model else None
        return WaveSolver(acoustics, sweeps, settings.method, tolerance, settings.depth)
