"""`simulate`: from maps of sound speed to what an array of elements records.

This file reads, checks and writes. `jobs.py` has each map and frequency solved by `solver.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from selfcompose.core.devices import pick_device
from selfcompose.core.errors import InputError, keyword, validating
from selfcompose.core.limits import SIMULATED_ELEMENTS
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Quantity
from selfcompose.io.arrays import Values
from selfcompose.io.files import PathLike, require_new
from selfcompose.io.maps import SPEED_KEYS, open_maps, read_positions
from selfcompose.io.reading import Data, require_not_an_input
from selfcompose.io.writing import Writer, open_writer
from selfcompose.ultrasound.checkpoint import load_wave_model
from selfcompose.ultrasound.jobs import Elements, Jobs, Settings
from selfcompose.ultrasound.media import Media
from selfcompose.ultrasound.model import WaveModel
from selfcompose.ultrasound.solver import Method, require_solver_settings
from selfcompose.ultrasound.synthesis import Pulse
from selfcompose.ultrasound.waves.acoustics import ring_positions
from selfcompose.ultrasound.waves.solution import Solution

_RING_ELEMENTS = 256
"""The default ring is that of OpenBreastUS, which the paper uses."""
_RING_RADIUS = 0.1106
"""Its radius in metres."""
_SINGLE_PRECISION_OUTPUT = 1e-6
"""The tightest tolerance whose results still fit in single precision."""


@dataclass(repr=False)
class Simulation:
    """What `simulate` returns.

    Attributes:
        read_as: How the speed was read, like "a stack of 5 maps of 64x64 points".
        background: The speed outside the map in m/s, as given or as read from the border. It is a
            list, with one for each map, if the maps of a stack differ in it.
        arrays: What the output file would hold, if none was named: `data`, `frequencies`,
            `elements`, `sources`, `background`, `spacing`, `dims`, and if asked for, `field`. With
            `traces`, the first two give way to `traces`, `time` and `pulse`.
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

    def _note(self, solution: Solution) -> None:
        self.methods.add(solution.method)
        self.depth = max(self.depth, solution.depth)
        self.residual = max(self.residual, solution.residual)

    def __repr__(self) -> str:
        speeds = dict.fromkeys([np.min(self.background), np.max(self.background)])
        key = "traces" if "traces" in self.arrays else "data"
        data = f", {key} {self.arrays[key].shape}" if self.arrays else ""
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
    frequency: Quantity | Sequence[Quantity] | None = None,
    traces: bool = False,
    pulse: Quantity | None = None,
    duration: Quantity | None = None,
    background: Quantity | None = None,
    attenuation: Data | None = None,
    density: Data | None = None,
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
        traces: Whether to record a pulse against time, in place of single frequencies.
        pulse: The centre frequency of that pulse, which is a sine under a Gaussian envelope with a
            bandwidth of 70 %. The slowest tissue needs four points per wavelength at it.
        duration: The length of the traces, in seconds or like "200us".
        background: The speed outside the map, in m/s. By default it is read from each map's
            border, and a map whose border shows no one medium is refused.
        attenuation: In dB/(cm MHz). It is one map on the same grid, or one for each in the stack.
        density: The mass density, likewise. Only its ratio to that on the border counts.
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
            With `traces` it is real.
        seed: Of the noise and the amplitudes.
        picture: A `.png`, `.pdf` or `.svg` file in which to draw the first map and its first field
            or traces.
        overwrite: Whether files that exist may be replaced.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        progress: Called with the fraction done and a short status.

    Returns:
        The arrays, and how they were found. `arrays["data"]` is the complex field at each element,
        shaped (frequency, source, element), and `arrays["traces"]` is shaped (source, element,
        time). For a stack, a sample axis comes first.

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
        scan = Settings(**{name: given[name] for name in Settings.model_fields})
    solved_by = "reference" if scan.uses_reference else scan.method
    require_solver_settings(solved_by, scan.tolerance, scan.depth)
    for path in (output, picture):
        require_not_an_input(path, speed, attenuation, density, elements)
    drawn = None if picture is None else _picture_path(picture, overwrite)
    maps = open_maps(speed, SPEED_KEYS, key, scan.dims)
    array = _array(scan, elements, len(maps.grid))
    place = pick_device(device)
    media = Media(
        maps, scan.spacing, scan.frequencies, scan.background, place, attenuation, density
    )
    wave_model = None if scan.uses_reference else load_wave_model(model, len(maps.grid), device)
    result = Simulation(media.read_as, media.background)
    jobs = Jobs(scan, media, array, wave_model, drawn, result._note, progress)
    main = "traces" if scan.traces else "field" if scan.fields else "data"
    with open_writer(output, main, overwrite) as writer:
        _write_scanner(writer, jobs)
        (_write_traces if scan.traces else _write_data)(writer, jobs)
    if wave_model and "sweeps" in result.methods:
        result.learned = wave_model.sweeps.is_trained
    if output is None:
        result.arrays = writer.arrays
    return result


def _array(scan: Settings, elements: Data | None, dims: int) -> Elements:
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
    return Elements(positions, np.array(sources))


def _picture_path(picture: PathLike, overwrite: bool) -> Path:
    path = Path(picture)
    require_new(path, overwrite)
    if path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path}: a picture is a .png, .pdf or .svg file")
    return path


def _write_scanner(writer: Writer, jobs: Jobs) -> None:
    media = jobs.media
    if isinstance(media.background, list):
        writer.put("background", np.array(media.background))
    else:
        writer.note("background", media.background)
    writer.note("spacing", jobs.settings.spacing)
    writer.note("dims", len(media.maps.grid))
    writer.put("elements", jobs.elements.positions)
    writer.put("sources", jobs.elements.sources)


def _write_data(writer: Writer, jobs: Jobs) -> None:
    scan, maps, (positions, sources) = jobs.settings, jobs.media.maps, jobs.elements
    writer.put("frequencies", np.array(scan.frequencies))
    double = scan.uses_reference or (scan.tolerance or 1) < _SINGLE_PRECISION_OUTPUT
    dtype = np.complex128 if double else np.complex64
    lead = (*maps.lead, len(scan.frequencies), len(sources))
    jobs.fill_data(
        writer.create("data", (*lead, len(positions)), dtype),
        writer.create("field", (*lead, *maps.grid), dtype) if scan.fields else None,
    )


def _write_traces(writer: Writer, jobs: Jobs) -> None:
    scan, (positions, sources) = jobs.settings, jobs.elements
    assert scan.pulse
    assert scan.duration
    pulse = Pulse(scan.pulse)
    time = pulse.times(scan.duration)
    writer.put("time", time)
    writer.put("pulse", pulse.signal(time))
    shape = (*jobs.media.maps.lead, len(sources), len(positions), len(time))
    jobs.fill_traces(writer.create("traces", shape, np.float32), pulse, time)
