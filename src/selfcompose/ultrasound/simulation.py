"""`simulate`: from maps of sound speed to what an array of elements records.

This file reads, checks and writes. Each map and frequency is solved by `solver.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from threading import Event, Lock
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field

from selfcompose.core.config import Config, Numbers
from selfcompose.core.devices import pick_device
from selfcompose.core.errors import InputError, keyword, validating
from selfcompose.core.limits import SIMULATED_ELEMENTS
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Frequencies, Length, Quantity, Speed
from selfcompose.core.threads import side_by_side
from selfcompose.io.arrays import Values
from selfcompose.io.files import PathLike, require_new
from selfcompose.io.maps import SPEED_KEYS, open_maps, read_positions
from selfcompose.io.reading import Data, require_not_an_input
from selfcompose.io.writing import Writer, open_writer
from selfcompose.ultrasound import recordings
from selfcompose.ultrasound.checkpoint import load_wave_model
from selfcompose.ultrasound.media import Media
from selfcompose.ultrasound.model import WaveModel
from selfcompose.ultrasound.solver import Method, WaveSolver, require_solver_settings
from selfcompose.ultrasound.waves.acoustics import Acoustics, ring_positions
from selfcompose.ultrasound.waves.solution import Solution, Solver

_RING_ELEMENTS = 256
"""The default ring is that of OpenBreastUS, which the paper uses."""
_RING_RADIUS = 0.1106
"""Its radius in metres."""
_MOST_JOBS = 4
"""The maps and frequencies that are solved at once. Each needs its own memory."""
_JOB_POINTS = 2**21
"""The points in all of those together, for the same reason."""
_SINGLE_PRECISION_OUTPUT = 1e-6
"""The tightest tolerance whose results still fit in single precision."""


class _Scan(Config):
    """The keywords of `simulate` that are plain values, once checked and in SI units."""

    spacing: Length
    frequency: Frequencies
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

    @property
    def uses_reference(self) -> bool:
        return self.method == "reference" or self.boundary == "impedance"


@dataclass(repr=False)
class Simulation:
    """What `simulate` returns.

    Attributes:
        read_as: How the speed was read, like "a stack of 5 maps of 64x64 points".
        background: The speed outside the map in m/s, as given or as read from the border. It is a
            list, with one for each map, if the maps of a stack differ in it.
        arrays: What the output file would hold, if none was named: `data`, `frequencies`,
            `elements`, `sources`, `background`, `spacing`, `dims`, and if asked for, `field`.
        methods: The solvers whose answers these are: `sweeps`, `factorisation` or `reference`.
        learned: Whether learned weights took part. Only the sweeps have any.
        depth: The most compositions that any source took.
        residual: The greatest relative residual, as a root mean square over a batch of sources.
    """

    read_as: str
    background: float | list[float]
    arrays: dict[str, Values] = field(default_factory=dict)
    methods: set[str] = field(default_factory=set)
    learned: bool = False
    depth: int = 0
    residual: float = 0.0

    def summary(self) -> dict[str, Any]:
        """All but the arrays, as the command prints it."""
        return {
            "read_as": self.read_as,
            "background": self.background,
            "method": " and ".join(sorted(self.methods)),
            "learned": self.learned,
            "depth": self.depth,
            "residual": self.residual,
        }

    def __repr__(self) -> str:
        speeds = dict.fromkeys([np.min(self.background), np.max(self.background)])
        data = f", data {self.arrays['data'].shape}" if self.arrays else ""
        return (
            f"Simulation({self.read_as}, background {' to '.join(f'{c:g}' for c in speeds)} m/s"
            f"{data}, by {self.summary()['method']} with{'' if self.learned else ' no'} learned "
            f"weights, depth {self.depth}, residual {self.residual:.2g})"
        )


def simulate(
    speed: Data,
    output: PathLike | None = None,
    *,
    spacing: Quantity,
    frequency: Quantity | Sequence[Quantity],
    background: Quantity | None = None,
    attenuation: Data | None = None,
    key: str | None = None,
    dims: int | None = None,
    ring: int | None = None,
    radius: Quantity | None = None,
    elements: Data | None = None,
    sources: Sequence[int] | str | None = None,
    fields: bool = False,
    method: Method = "auto",
    tolerance: float | None = None,
    depth: int | None = None,
    model: WaveModel | PathLike | None = None,
    boundary: Literal["open", "impedance"] = "open",
    snr: float | None = None,
    random_amplitudes: bool = False,
    seed: int = 0,
    picture: PathLike | None = None,
    overwrite: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> Simulation:
    """Simulate what an array of ultrasound elements records, as each sends in turn.

    Args:
        speed: Sound speed in m/s, as an array or a file. It is one map shaped (x, y), one volume
            shaped (x, y, z), or a stack of either along the first axis.
        output: A file to stream the results to, which is `.h5`, `.npz`, `.mat`, `.pt` or `.npy`.
            Without one they are returned in `arrays`.
        spacing: Between the map's points, in metres or like "0.5mm".
        frequency: One or several, in Hz or like "500kHz". The slowest tissue needs four points per
            wavelength.
        background: The speed outside the map, in m/s. By default it is read from each map's
            border, and a map whose border shows no one medium is refused.
        attenuation: In dB/(cm MHz). It is one map on the same grid, or one for each in the stack.
        key: The name of the speed, if its file holds several arrays.
        dims: 3 if the maps are volumes. Three axes are otherwise a stack of 2D maps, unless their
            shape leaves that in doubt, which is refused.
        ring: The number of elements on a ring around the map's centre; 256 by default.
        radius: The ring's, in metres or like "110.6mm", which is the default.
        elements: In place of a ring, coordinates in metres from the map's centre, shaped
            (element, axis), as an array or a file.
        sources: The elements that send, counted from 0. By default all do.
        fields: Whether to keep the whole fields too, shaped (frequency, source, *grid).
        method: `auto` takes the learned sweeps for under ten sources and in 3D, and otherwise a
            factorisation, which has no learned weights. `learned` takes the sweeps for any number
            of sources. Both leave 2D media far from soft tissue to the factorisation. `reference`
            is a classical solver in double precision.
        tolerance: On each field's relative L2 error, from 1e-9 to 0.5. It is 1e-3 by default, or
            1e-7 for the reference. It is tightened as far as receivers in shadow need.
        depth: A fixed number of compositions in its place, with no promise on the error.
        model: The sweeps' weights: a run of `finetune`, a checkpoint, a `WaveModel`, or
            "untrained". By default they are the shipped ones.
        boundary: With `open`, waves leave the map for good. With `impedance`, its edge obeys
            du/dn = iku, as in the paper's equation 47; that has only a reference solver.
        snr: Adds noise to the data, so many decibels below their mean power.
        random_amplitudes: Gives each source a random complex amplitude, as a real scanner does.
        seed: Of the noise and the amplitudes.
        picture: A `.png`, `.pdf` or `.svg` file in which to draw the first map and its first field.
        overwrite: Whether files that exist may be replaced.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        progress: Called with the fraction done and a short status.

    Returns:
        The arrays, and how they were found. `arrays["data"]` is the complex field at each element,
        shaped (frequency, source, element). For a stack, a sample axis comes first.

    Example:
        ```python
        import numpy as np

        import selfcompose

        speed = np.full((64, 64), 1480.0)
        speed[20:44, 20:44] = 1430
        scan = selfcompose.simulate(
            speed, spacing="0.5mm", frequency="500kHz", ring=8, radius="20mm"
        )
        assert scan.arrays["data"].shape == (1, 8, 8)
        assert scan.background == 1480
        ```
    """
    given = locals()
    with validating("simulation settings"):
        scan = _Scan(**{name: given[name] for name in _Scan.model_fields})
    solved_by = "reference" if scan.uses_reference else scan.method
    require_solver_settings(solved_by, scan.tolerance, scan.depth)
    for path in (output, picture):
        require_not_an_input(path, speed, attenuation, elements)
    drawn = None if picture is None else _picture_path(picture, overwrite)
    maps = open_maps(speed, SPEED_KEYS, key, scan.dims)
    array = _array(scan, elements, len(maps.grid))
    media = Media(
        maps, scan.spacing, scan.frequency, scan.background, pick_device(device), attenuation
    )
    wave_model = None if scan.uses_reference else load_wave_model(model, len(maps.grid), device)
    result = Simulation(media.read_as, media.background)
    with open_writer(output, "field" if scan.fields else "data", overwrite) as writer:
        datasets = _create_datasets(writer, scan, media, array)
        _Jobs(scan, media, array, wave_model, datasets, drawn).run(result, progress)
    if output is None:
        result.arrays = writer.arrays
    return result


class _Array(NamedTuple):
    positions: Values
    """In metres, shaped (element, axis)."""
    sources: Values
    """The numbers of the elements that send."""


class _Datasets(NamedTuple):
    """Arrays in memory or in the output file, to be filled by assigning to slices."""

    data: Any
    fields: Any | None


@dataclass
class _Jobs:
    """One job for each map and frequency. They run side by side, and fill the datasets."""

    scan: _Scan
    media: Media
    array: _Array
    model: WaveModel | None
    datasets: _Datasets
    picture: Path | None

    def run(self, result: Simulation, progress: Progress) -> None:
        maps, frequencies = self.media.maps, np.array(self.scan.frequency)
        # High frequencies take longest, so they go first and the cores finish together.
        jobs = list(product(range(len(maps)), np.argsort(frequencies)[::-1].tolist()))
        solved = np.zeros(len(frequencies))
        reporting, leaving = Lock(), Event()

        def work(job: tuple[int, int]) -> None:
            for count, solution in self._solve(*job):
                if leaving.is_set():
                    return
                with reporting:
                    result.methods.add(solution.method)
                    result.depth = max(result.depth, solution.depth)
                    result.residual = max(result.residual, solution.residual)
                    solved[job[1]] += count
                    shares = solved / (len(maps) * len(self.array.sources))
                    # The time for a source grows about in proportion to its frequency.
                    done = float(np.average(shares, weights=frequencies))
                    progress(done, f"{solution.method}, depth {solution.depth}")

        progress(0.0, "setting up")
        at_once = min(len(jobs), _MOST_JOBS, max(1, _JOB_POINTS // prod(maps.grid)))
        with side_by_side(at_once) as each:
            try:
                list(each(work, jobs))
            finally:
                # After an error or an interrupt, running jobs stop at their next batch.
                leaving.set()
        if self.model and "sweeps" in result.methods:
            result.learned = self.model.sweeps.is_trained

    @torch.no_grad()
    def _solve(self, row: int, number: int) -> Iterator[tuple[int, Solution]]:
        """Solve one map at one frequency, and yield each batch's size and solution."""
        scan, (positions, sources), (data, fields) = self.scan, self.array, self.datasets
        acoustics = self.media.read(row, scan.frequency[number])
        place, points = (*self.media.maps.index(row), number), acoustics.indices(positions)
        # A generator for each job makes the result independent of the order of the jobs.
        rng = np.random.default_rng([scan.seed, row, number])
        gains = np.full(len(sources), acoustics.scale, data.dtype)
        if scan.random_amplitudes:
            gains *= recordings.random_amplitudes(rng, len(sources))
        record, batch = np.empty((len(sources), len(points)), data.dtype), slice(0)
        for solution in self._solver(acoustics).solve(points[sources], points):
            assert solution.data is not None
            batch = slice(batch.stop, batch.stop + len(solution.data))
            record[batch] = solution.data.numpy(force=True) * gains[batch, None]
            if fields is not None:
                fields[*place, batch] = (solution.field().numpy(force=True).T * gains[batch]).T
            if self.picture is not None and row == number == batch.start == 0:
                # Imported here because matplotlib is slow to load.
                from selfcompose.ultrasound.pictures import draw_simulation

                draw_simulation(self.picture, acoustics, solution.field()[0] * acoustics.scale)
            yield len(solution.data), solution
        if scan.snr is not None:
            far = recordings.far_pairs(positions, sources)
            record = recordings.with_noise(rng, record, far, scan.snr)
        # The field is singular at its own source, where a scanner records nothing either.
        record[np.arange(len(sources)), sources] = 0
        data[*place, ...] = record

    def _solver(self, acoustics: Acoustics) -> Solver:
        scan = self.scan
        if scan.boundary == "impedance":
            # Imported here because SciPy's sparse solvers are slow to load.
            from selfcompose.ultrasound.waves.impedance import Impedance

            return Impedance(acoustics.wavenumber, acoustics.potential())
        sweeps = self.model.sweeps if self.model else None
        return WaveSolver(acoustics, sweeps, scan.method, scan.tolerance, scan.depth)


def _array(scan: _Scan, elements: Data | None, dims: int) -> _Array:
    if elements is None:
        positions = ring_positions(scan.ring or _RING_ELEMENTS, scan.radius or _RING_RADIUS, dims)
    elif scan.ring or scan.radius:
        raise InputError(
            f"give {keyword('elements')}, or {keyword('ring')} and {keyword('radius')}, not both"
        )
    else:
        positions = read_positions(elements, dims)
    if len(positions) > SIMULATED_ELEMENTS:
        raise InputError(
            f"there are {len(positions):,} elements; the limit is {SIMULATED_ELEMENTS:,}"
        )
    sources = scan.sources or range(len(positions))
    if min(sources) < 0 or max(sources) >= len(positions):
        raise InputError(f"sources are numbers of elements, from 0 to {len(positions) - 1}")
    return _Array(positions, np.array(sources))


def _picture_path(picture: PathLike, overwrite: bool) -> Path:
    path = Path(picture)
    require_new(path, overwrite)
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path}: a picture is a .png, .pdf or .svg file")
    return path


def _create_datasets(writer: Writer, scan: _Scan, media: Media, array: _Array) -> _Datasets:
    grid = media.maps.grid
    if isinstance(media.background, list):
        writer.put("background", np.array(media.background))
    else:
        writer.note("background", media.background)
    writer.note("spacing", scan.spacing)
    writer.note("dims", len(grid))
    writer.put("frequencies", np.array(scan.frequency))
    writer.put("elements", array.positions)
    writer.put("sources", array.sources)
    double = scan.uses_reference or (scan.tolerance or 1) < _SINGLE_PRECISION_OUTPUT
    dtype = np.complex128 if double else np.complex64
    lead = (*media.maps.lead, len(scan.frequency), len(array.sources))
    return _Datasets(
        writer.create("data", (*lead, len(array.positions)), dtype),
        writer.create("field", (*lead, *grid), dtype) if scan.fields else None,
    )
