"""`simulate`: from maps of sound speed to what an array of elements records."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from threading import Event, Lock
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from selfcompose.core.config import Config, Numbers
from selfcompose.core.devices import pick_device
from selfcompose.core.errors import InputError, validating
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Frequencies, Length, Speed
from selfcompose.core.tensors import to_tensor
from selfcompose.core.threads import side_by_side
from selfcompose.io.arrays import Values
from selfcompose.io.files import PathLike, require_new
from selfcompose.io.maps import SPEED_KEYS, Maps, open_maps, read_positions
from selfcompose.io.reading import Data
from selfcompose.io.writing import Writer, open_writer
from selfcompose.ultrasound.checkpoint import load_wave_model
from selfcompose.ultrasound.model import TOLERANCES, Medium, WaveModel
from selfcompose.ultrasound.recordings import far_pairs, random_amplitudes, with_noise
from selfcompose.ultrasound.waves import reference
from selfcompose.ultrasound.waves.acoustics import WATER, Acoustics, ring_positions
from selfcompose.ultrasound.waves.scattering import Scatterer
from selfcompose.ultrasound.waves.solution import Solution, Solver

MAX_ELEMENTS = 8192
_MOST_JOBS, _JOB_POINTS = 4, 2**21
"""Limits on the maps and frequencies that are solved at once, for the sake of memory."""


class Scan(Config):
    """Each is a keyword of `simulate`. docs/ultrasound.md explains them."""

    spacing: Length
    frequency: Frequencies
    background: Speed = WATER
    key: str | None = None
    dims: Literal[2, 3] | None = None

    ring: int = Field(256, ge=1, le=MAX_ELEMENTS)
    radius: Length = 0.1106
    sources: Numbers | None = Field(None, min_length=1)
    fields: bool = False

    tolerance: float | None = Field(None, ge=TOLERANCES[0], le=TOLERANCES[1])
    depth: int | None = Field(None, ge=1, le=1000)
    method: Literal["learned", "reference"] = "learned"
    boundary: Literal["open", "impedance"] = "open"
    device: str = "auto"

    snr: float | None = None
    random_amplitudes: bool = False
    seed: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.depth is not None and (self.tolerance is not None or not self.is_learned):
            raise ValueError("a depth goes with neither a tolerance nor a reference solver")
        return self

    @property
    def is_learned(self) -> bool:
        return self.method == "learned" and self.boundary == "open"


@dataclass
class Simulation:
    """Depth and residual are the greatest over all maps, frequencies and sources."""

    arrays: dict[str, Values] = field(default_factory=dict)
    """The datasets of the output file, when none was named."""
    methods: set[str] = field(default_factory=set)
    depth: int = 0
    residual: float = 0.0

    def add(self, solution: Solution) -> None:
        self.methods.add(solution.method)
        self.depth = max(self.depth, solution.depth)
        self.residual = max(self.residual, solution.residual)

    def summary(self) -> dict[str, Any]:
        method = " and ".join(sorted(self.methods))
        return {"method": method, "depth": self.depth, "residual": self.residual}


def simulate(
    speed: Data,
    output: PathLike | None = None,
    *,
    elements: Data | None = None,
    attenuation: Data | None = None,
    model: WaveModel | PathLike | None = None,
    picture: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **given: Any,
) -> Simulation:
    """`given` are the fields of `Scan`. With `output`, results are streamed there."""
    with validating("simulation settings"):
        scan = Scan(**given)
    maps = open_maps(speed, SPEED_KEYS, scan.key, scan.dims)
    positions, sources = _geometry(scan, elements, len(maps.grid))
    media = _media(scan, maps, attenuation)
    for row in range(len(maps)):
        # Every map is checked before any is solved.
        for frequency in {min(scan.frequency), max(scan.frequency)}:
            media(row, frequency).indices(positions)
    if picture is not None:
        require_new(Path(picture), overwrite)
        if Path(picture).suffix.lower() not in (".png", ".pdf", ".svg"):
            raise InputError(f"{picture}: a picture is a .png, .pdf or .svg file")
    make_solver = _solvers(scan, model, len(maps.grid))
    with open_writer(output, "field" if scan.fields else "data", overwrite) as writer:
        data, fields = _create_datasets(writer, scan, maps, positions, sources)
        drawn = None if picture is None else Path(picture)
        result = _Jobs(scan, maps, media, make_solver, positions, sources, data, fields, drawn).run(
            progress
        )
    if output is None:
        result.arrays = writer.arrays
    return result


@dataclass
class _Jobs:
    """One for each map and frequency. They run side by side, and fill the datasets."""

    scan: Scan
    maps: Maps
    media: Callable[[int, float], Acoustics]
    make_solver: Callable[[Acoustics], Solver]
    positions: Values
    sources: Values
    data: Any
    fields: Any
    picture: Path | None

    def run(self, progress: Progress) -> Simulation:
        # High frequencies take longest, so they go first and the cores finish together.
        numbers = np.argsort(self.scan.frequency)[::-1].tolist()
        jobs = list(product(range(len(self.maps)), numbers))
        result, solved, reporting, leaving = Simulation(), 0, Lock(), Event()

        def work(job: tuple[int, int]) -> None:
            nonlocal solved
            for count, solution in self._solve(*job):
                if leaving.is_set():
                    return
                with reporting:
                    result.add(solution)
                    solved += count
                    progress(solved / len(self.sources) / len(jobs), f"depth {solution.depth}")

        at_once = min(len(jobs), _MOST_JOBS, max(1, _JOB_POINTS // prod(self.maps.grid)))
        with side_by_side(at_once) as each:
            try:
                list(each(work, jobs))
            finally:
                leaving.set()
        return result

    @torch.no_grad()
    def _solve(self, row: int, number: int) -> Iterator[tuple[int, Solution]]:
        """Yields each batch's size and solution."""
        scan, sources, rng = (
            self.scan,
            self.sources,
            np.random.default_rng([self.scan.seed, row, number]),
        )
        acoustics, place = self.media(row, scan.frequency[number]), (*self.maps.index(row), number)
        solver, points = self.make_solver(acoustics), acoustics.indices(self.positions)
        gains = np.full(len(sources), acoustics.scale, self.data.dtype)
        if scan.random_amplitudes:
            gains *= random_amplitudes(rng, len(sources))
        record = np.empty((len(sources), len(points)), self.data.dtype)
        solver.expect(len(sources))
        for start in range(0, len(sources), solver.batch):
            part = slice(start, min(start + solver.batch, len(sources)))
            solution = solver.solve(points[sources[part]])
            record[part] = solution.at(points).numpy(force=True) * gains[part, None]
            if self.fields is not None:
                values = solution.field().numpy(force=True)
                self.fields[*place, part] = (values.T * gains[part]).T
            if self.picture is not None and row == number == start == 0:
                _draw(self.picture, acoustics, solution)
            yield part.stop - start, solution
        if scan.snr is not None:
            record = with_noise(rng, record, far_pairs(self.positions, sources), scan.snr)
        record[np.arange(len(sources)), sources] = 0
        self.data[*place, ...] = record


def _geometry(scan: Scan, elements: Data | None, dims: int) -> tuple[Values, Values]:
    if elements is None:
        positions = ring_positions(scan.ring, scan.radius, dims)
    elif scan.model_fields_set & {"ring", "radius"}:
        raise InputError("give --elements, or --ring and --radius, not both")
    else:
        positions = read_positions(elements, dims)
    if len(positions) > MAX_ELEMENTS:
        raise InputError(f"there are {len(positions):,} elements; the limit is {MAX_ELEMENTS:,}")
    sources = scan.sources or range(len(positions))
    if min(sources) < 0 or max(sources) >= len(positions):
        raise InputError(f"sources are numbers of elements, from 0 to {len(positions) - 1}")
    return positions, np.array(sources)


def _media(scan: Scan, maps: Maps, attenuation: Data | None) -> Callable[[int, float], Acoustics]:
    device, losses = pick_device(scan.device), None
    if attenuation is not None:
        losses = open_maps(attenuation, ("attenuation", "alpha"), None, len(maps.grid))
        losses.require_match(maps)

    def medium(row: int, frequency: float) -> Acoustics:
        speed = to_tensor(maps.read(row), device)
        loss = to_tensor(losses.read(row), device) if losses else None
        return Acoustics(speed, scan.spacing, frequency, scan.background, loss, maps.name(row))

    return medium


def _solvers(
    scan: Scan, model: WaveModel | PathLike | None, dims: int
) -> Callable[[Acoustics], Solver]:
    if scan.is_learned:
        network = load_wave_model(model, dims, scan.device).network
        return lambda acoustics: Medium(network, acoustics, scan.tolerance, scan.depth)
    if scan.boundary == "impedance":
        # Imported here because SciPy's sparse solvers are slow to load.
        from selfcompose.ultrasound.waves.impedance import Impedance

        return lambda a: Impedance(a.wavenumber, a.potential(torch.complex128))
    tolerance = reference.residual_for(scan.tolerance)
    return lambda a: reference.Reference(
        Scatterer(a.wavenumber, a.potential(torch.complex128)), tolerance
    )


def _create_datasets(
    writer: Writer, scan: Scan, maps: Maps, positions: Values, sources: Values
) -> tuple[Any, Any]:
    writer.note("background", scan.background)
    writer.note("spacing", scan.spacing)
    writer.put("frequencies", np.array(scan.frequency))
    writer.put("elements", positions)
    writer.put("sources", sources)
    single = scan.is_learned and (scan.tolerance or 1) >= 1e-6
    lead, dtype = (*maps.lead, len(scan.frequency), len(sources)), "c8" if single else "c16"
    data = writer.create("data", (*lead, len(positions)), dtype)
    return data, writer.create("field", (*lead, *maps.grid), dtype) if scan.fields else None


def _draw(path: Path, acoustics: Acoustics, solution: Solution) -> None:
    # Imported here because matplotlib is slow to load.
    from selfcompose.ultrasound.pictures import draw_simulation

    values = solution.field()[0].numpy(force=True) * acoustics.scale
    draw_simulation(path, acoustics.speed.numpy(force=True), values, acoustics.frequency)
