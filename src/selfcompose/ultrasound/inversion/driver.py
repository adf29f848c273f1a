"""`invert`: check the input, run the stages from where they stood, and write the image."""

import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, field_validator

from selfcompose.core.config import Config, Numbers
from selfcompose.core.errors import ConvergenceError, InputError, validating
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Length, Speed
from selfcompose.io.arrays import Array, Values, fingerprint
from selfcompose.io.checkpoint import read_tensors, write_tensors
from selfcompose.io.files import PathLike, exclusive, require_new
from selfcompose.io.maps import SPEED_KEYS, open_maps
from selfcompose.io.reading import Data, open_data
from selfcompose.io.writing import open_writer, require_writable
from selfcompose.ultrasound.inversion.quality import quality
from selfcompose.ultrasound.inversion.rays import ray_image
from selfcompose.ultrasound.inversion.recording import Recording, read_recording
from selfcompose.ultrasound.inversion.stages import Position, Stages
from selfcompose.ultrasound.recordings import MUTED_WITHIN
from selfcompose.ultrasound.waves.acoustics import require_plausible_speeds

MAX_SIDE = 2048
_MAX_WAVELENGTHS = 250
_MOST_UNEXPLAINED, _MOST_MISFIT = 0.1, 0.85


class Imaging(Config):
    """Each is a keyword of `invert`. docs/inversion.md explains them."""

    shape: Numbers = Field(min_length=2, max_length=2)
    spacing: Length
    min_speed: Speed = 1300.0
    max_speed: Speed = 1800.0
    tv: float = Field(1.0, ge=0)
    mute: Length = MUTED_WITHIN
    dead: Numbers = ()

    @field_validator("shape")
    @classmethod
    def _check_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        if min(shape) < 16 or max(shape) > MAX_SIDE:
            raise ValueError(f"each side must have from 16 to {MAX_SIDE} points")
        return shape


@dataclass(frozen=True)
class Inversion:
    speed: Values
    misfit: float
    """The residual's norm over the data's, averaged over the frequencies."""
    history: list[tuple[float, float]]
    dead: list[int]
    quality: dict[str, float]

    def summary(self) -> dict[str, Any]:
        return {
            "misfit": self.misfit,
            "solves": len(self.history),
            "dead": self.dead,
        } | self.quality


@torch.no_grad()
def invert(
    data: Data,
    output: PathLike | None = None,
    *,
    start: Data | None = None,
    truth: Data | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **given: Any,
) -> Inversion:
    """`given` are the fields of `Imaging`. With `output`, an interrupted call can be repeated."""
    with validating("inversion settings"):
        imaging = Imaging(**given)
    path = None if output is None else Path(output)
    if path:
        require_writable(path, overwrite)
        require_new(path.with_suffix(".png"), overwrite)
    recording = read_recording(open_data(data), imaging.mute, imaging.dead)
    stages = _stages(recording, imaging)
    first, true = (None if m is None else _speed_map(m, recording, imaging) for m in (start, truth))
    if true is not None and not np.ptp(true):
        raise InputError("the truth is uniform, so it has no range to measure PSNR against")
    folder = path and path.with_name(f".{path.name}.state")
    with exclusive(folder) if folder else nullcontext():
        parts = (
            recording.data,
            recording.elements,
            recording.frequencies,
            recording.sources,
            first,
        )
        arrays = [Array.of("", "", np.asarray(part)) for part in parts if part is not None]
        identity = f"{fingerprint(*arrays)} {recording.background} {imaging!r}"
        position, speed = _run(
            stages, first, folder and folder / "state.safetensors", identity, progress
        )
        visits = position.visits.values()
        scores = {} if true is None else quality(speed, true, recording.background)
        misfit = float(np.mean([visit.misfit for visit in visits]))
        result = Inversion(speed, misfit, position.history, recording.dead, scores)
        if path:
            _write(result, path, imaging, true)
    if folder:
        shutil.rmtree(folder)
    unexplained = np.mean([visit.unexplained for visit in visits])
    if not (unexplained < _MOST_UNEXPLAINED and misfit < _MOST_MISFIT):
        raise ConvergenceError(
            f"the image does not fit the data: {misfit:.0%} of them remain, and {unexplained:.0%} "
            "cannot be noise. Check that the image covers the tissue and that its speeds lie "
            "within the bounds, or give --start" + (f". The image is in {path}" if path else "")
        )
    return result


def _stages(recording: Recording, imaging: Imaging) -> Stages:
    bounds, width = (imaging.min_speed, imaging.max_speed), max(imaging.shape) * imaging.spacing
    if not bounds[0] < recording.background < bounds[1]:
        raise InputError(
            f"the background, {recording.background:g} m/s, must lie between "
            "--min-speed and --max-speed"
        )
    wavelength = recording.background / recording.frequencies[-1]
    stages = Stages(recording, imaging.shape, imaging.spacing, bounds, imaging.tv)
    if not 2 * imaging.spacing <= wavelength <= width / 4 or stages.inside.sum() < 16:
        raise InputError(
            f"an image {width:.3g} m wide with a spacing of {imaging.spacing:.3g} m does not "
            f"suit a wavelength of {wavelength:.3g} m in this ring; check the units (0.5mm)"
        )
    if stages.inside.any(axis=0).sum() * imaging.spacing > _MAX_WAVELENGTHS * wavelength:
        raise InputError(f"the image is limited to {_MAX_WAVELENGTHS} wavelengths a side")
    return stages


def _speed_map(data: Data, recording: Recording, imaging: Imaging) -> Values:
    maps = open_maps(data, SPEED_KEYS, None, 2)
    if len(maps) > 1 or maps.grid != imaging.shape:
        raise InputError(
            f"{maps.array} has shape {(*maps.lead, *maps.grid)}, not the image's {imaging.shape}"
        )
    speed = maps.read(0).astype(float)
    require_plausible_speeds(maps.name(0), torch.from_numpy(speed), recording.background)
    return speed


def _run(
    stages: Stages, start: Values | None, file: Path | None, identity: str, progress: Progress
) -> tuple[Position, Values]:
    tensors, header = read_tensors(file) if file and file.exists() else ({}, {})
    if header.get("identity") == identity:
        position = Position.model_validate(header["position"])
    else:
        start = (
            ray_image(stages.recording, stages.shape, stages.spacing) if start is None else start
        )
        position, tensors = stages.begin(start)
    for done in stages.run(position, tensors):
        if file:
            write_tensors(file, tensors, {"identity": identity, "position": position.model_dump()})
        frequency, misfit = position.history[-1]
        progress(done, f"{frequency / 1e3:g} kHz, misfit {misfit:.3f}")
    return position, stages.speed(position, tensors)


def _write(result: Inversion, path: Path, imaging: Imaging, truth: Values | None) -> None:
    # Imported here because matplotlib is slow to load.
    from selfcompose.ultrasound.inversion.pictures import draw_inversion

    with open_writer(path, "speed", overwrite=True) as writer:
        writer.put("speed", result.speed)
        writer.note("spacing", imaging.spacing)
    draw_inversion(path.with_suffix(".png"), result.speed, result.history, truth)
