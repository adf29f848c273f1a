"""`invert`: check the input, run the stages from where they stood, and write the image."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field, field_validator

from selfcompose.core.config import Config, Numbers
from selfcompose.core.errors import ConvergenceError, InputError, keyword, validating
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Length, Quantity, Speed
from selfcompose.io.arrays import Array, Values, fingerprint
from selfcompose.io.files import PathLike, exclusive, require_new
from selfcompose.io.maps import SPEED_KEYS, open_maps
from selfcompose.io.reading import Data, open_data, require_not_an_input
from selfcompose.io.writing import open_writer, require_writable
from selfcompose.ultrasound.inversion.diagnosis import diagnose
from selfcompose.ultrasound.inversion.domain import MAX_SIDE, MAX_WAVELENGTHS, Domain
from selfcompose.ultrasound.inversion.rays import ray_image
from selfcompose.ultrasound.inversion.recording import Recording, read_recording
from selfcompose.ultrasound.inversion.stages import Stages, to_contrast, to_speed
from selfcompose.ultrasound.inversion.state import State, load_state
from selfcompose.ultrasound.recordings import MUTED_WITHIN
from selfcompose.ultrasound.waves.acoustics import require_plausible_speeds

_LEAST_SIDE = 16
"""Points on a side of the image. SSIM's window alone takes 11."""


class Imaging(Config):
    """The settings of `invert`, checked and in SI units. Its docstring explains each."""

    shape: Numbers = Field(min_length=2, max_length=2)
    spacing: Length
    min_speed: Speed
    max_speed: Speed
    tv: float = Field(ge=0)
    mute: Length
    dead: Numbers
    background: Speed | None = Field(repr=False)

    @field_validator("shape")
    @classmethod
    def _check_shape(cls, shape: tuple[int, ...]) -> tuple[int, ...]:
        if min(shape) < _LEAST_SIDE or max(shape) > MAX_SIDE:
            raise ValueError(f"each side must have from {_LEAST_SIDE} to {MAX_SIDE} points")
        return shape


@dataclass(frozen=True)
class Inversion:
    """The image that `invert` found, and how well it fits.

    Attributes:
        speed: The sound speed in m/s, of the requested shape.
        spacing: Between the image's points, in metres.
        background: The speed of the water around the tissue, in m/s.
        misfit: This image's residual over the data, in norm, averaged over the frequencies.
        history: The frequency in Hz and the misfit of each step.
        dead: The elements that were left out, whether you named them or they had failed.
        corrections: A sentence for each flaw of the scan that was found and mended.
        quality: If a truth was given, `psnr` in dB, `ssim`, and `rmse` and `rmse_in_tissue` in m/s.
    """

    speed: Values
    spacing: float
    background: float
    misfit: float
    history: list[tuple[float, float]]
    dead: list[int]
    corrections: list[str]
    quality: dict[str, float]

    def summary(self) -> dict[str, Any]:
        """The figures that the command line prints.

        Returns:
            `misfit`, `solves` (the number of steps), `background`, `dead`, `corrections`, and the
            entries of `quality`.
        """
        return {
            "misfit": self.misfit,
            "solves": len(self.history),
            "background": self.background,
            "dead": self.dead,
            "corrections": self.corrections,
        } | self.quality

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        return np.array(self.speed, dtype, copy=copy)

    def __repr__(self) -> str:
        rows, columns = self.speed.shape
        parts = [
            f"{rows} x {columns} points at {1e3 * self.spacing:g} mm",
            f"{self.speed.min():.0f} to {self.speed.max():.0f} m/s",
            f"misfit {self.misfit:.2%} after {len(self.history)} steps",
        ]
        if self.quality:
            parts.append(f"PSNR {self.quality['psnr']:.1f} dB")
        if self.dead:
            parts.append(f"dead elements: {len(self.dead)}")
        return f"Inversion({'; '.join(parts + self.corrections)})"


def invert(
    data: Data,
    output: PathLike | None = None,
    *,
    shape: Sequence[int] | str,
    spacing: Quantity,
    background: Quantity | None = None,
    start: Data | None = None,
    truth: Data | None = None,
    min_speed: Quantity = 1300.0,
    max_speed: Quantity = 1800.0,
    tv: float = 1.0,
    mute: Quantity = MUTED_WITHIN,
    dead: Sequence[int] | str = (),
    overwrite: bool = False,
    progress: Progress = silent,
) -> Inversion:
    """Image the sound speed from what a ring of elements recorded, by full-waveform inversion.

    Quantities are numbers in SI units, or text with a unit, like `"0.5mm"`.

    Args:
        data: A file or a dictionary, as `simulate` makes them. It holds `data`, complex and shaped
            (frequency, source, element); `frequencies` in Hz; `elements` in metres, shaped
            (element, 2); and `sources`, the number of each source's element. It may hold
            `background`, and `measured`, booleans shaped (source, element).
        output: A file for `speed`, with the attributes `spacing` and `background`. A picture is
            written beside it, with the suffix `.png`. If the call is interrupted, the same call
            goes on from where it stood.
        shape: The image's number of points on each of its two axes. Its centre is at the origin.
        spacing: Between the image's points, in metres. At most half the shortest wavelength.
        background: The water's speed in m/s. By default it is the one in `data`, or else 1500.
        start: Speeds in m/s to start from, of the image's shape, as an array or a file. By default
            they come from travel times, which needs two frequencies about 50 kHz apart.
        truth: The true speeds in m/s, of the image's shape, to score the image against.
        min_speed: The lowest speed that the image may take, in m/s.
        max_speed: The highest speed that the image may take, in m/s.
        tv: Scales the total variation, whose weight follows the noise. More gives a smoother
            image, and 0 turns it off.
        mute: Pairs of elements nearer than this, in metres, are left out.
        dead: The numbers of elements to leave out, from 0. Those that are silent or give only
            noise are found without being named.
        overwrite: Replace the output and its picture if they exist. No input is ever replaced.
        progress: Called after each step with the fraction done and a short status.

    Returns:
        An `Inversion`, whose `speed` is the image in m/s.

    Raises:
        InputError: If the scan or a setting cannot be right. The message names the cause.
        ConvergenceError: If the image cannot be trusted. It is written to `output` all the same.

    Example:
        ```python
        import numpy as np

        import selfcompose

        x, y = np.indices((40, 40)) - 19.5
        truth = 1500 + 40 * np.exp(-((np.hypot(x, y) / 9) ** 4))
        scan = selfcompose.simulate(
            truth, spacing="1mm", frequency=["250kHz", "300kHz"], ring=48, radius="28mm"
        )
        image = selfcompose.invert(scan.arrays, shape=(40, 40), spacing="1mm", mute="10mm")
        print(image, np.abs(image.speed - truth).max())
        ```
    """
    given = {name: value for name, value in locals().items() if name in Imaging.model_fields}
    with validating("inversion settings"):
        imaging = Imaging(**given)
    path = None if output is None else Path(output)
    if path:
        for written in (path, path.with_suffix(".png")):
            require_not_an_input(written, data, start, truth)
        _require_free(path, overwrite)

    recording = read_recording(open_data(data), imaging.mute, imaging.dead, imaging.background)
    stages = _stages(recording, imaging)
    first = None if start is None else _speed_map(start, recording, imaging)
    true = None if truth is None else _speed_map(truth, recording, imaging)
    if true is not None and not np.ptp(true):
        raise InputError("the truth is uniform, so it has no range to measure PSNR against")

    folder = path and path.with_name(f".{path.name}.state")
    with torch.no_grad(), exclusive(folder) if folder else nullcontext():
        state = _run(stages, imaging, first, folder and folder / "state.safetensors", progress)
        fault = diagnose(stages, state)
        result = _result(stages, state, true)
        if path:
            _write(result, path, true, overwrite)
    if folder:
        shutil.rmtree(folder)
    if fault:
        raise ConvergenceError(fault + (f". The image is in {path}" if path else ""))
    return result


def _require_free(path: Path, overwrite: bool) -> None:
    require_writable(path, overwrite)
    require_new(path.with_suffix(".png"), overwrite)


def _stages(recording: Recording, imaging: Imaging) -> Stages:
    """Set up the inversion, once the settings are known to suit the scan."""
    if not imaging.min_speed < recording.background < imaging.max_speed:
        raise InputError(
            f"the background, {recording.background:g} m/s, must lie between the bounds "
            f"{keyword('min_speed')} and {keyword('max_speed')}"
        )
    width = max(imaging.shape) * imaging.spacing
    wavelength = recording.background / recording.frequencies[-1]
    if not 2 * imaging.spacing <= wavelength <= width / 4:
        raise InputError(
            f"an image {width:.3g} m wide with a spacing of {imaging.spacing:.3g} m is too small "
            f"or too coarse for a wavelength of {wavelength:.3g} m. It must cover 4 wavelengths, "
            f"with 2 points in each; check {keyword('shape')} and the units (0.5mm)"
        )
    domain = Domain(recording, imaging.shape, imaging.spacing)
    interior = domain.interior[domain.image]
    if interior.sum() < _LEAST_SIDE:
        raise InputError(
            "the image does not cover the inside of the ring. It is centred on the origin of "
            "'elements', and must lie a wavelength or more inside them; check their geometry"
        )
    if interior.any(axis=0).sum() * imaging.spacing > MAX_WAVELENGTHS * wavelength:
        raise InputError(f"the image is limited to {MAX_WAVELENGTHS} wavelengths a side")
    return Stages(recording, domain, (imaging.min_speed, imaging.max_speed), imaging.tv)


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
    stages: Stages, imaging: Imaging, start: Values | None, file: Path | None, progress: Progress
) -> State:
    """Go on from the state in `file` if it is this inversion's, and save each step there."""
    identity = _identity(stages.recording, imaging, start) if file else ""
    state = load_state(file, identity) if file else None
    if state is None:
        state = stages.begin(_starting_contrast(stages, start))
    for _ in stages.run(state):
        if file:
            state.save(file, identity)
        frequency, misfit = state.history[-1]
        progress(state.done, f"{frequency / 1e3:g} kHz, misfit {misfit:.3f}")
    return state


def _identity(recording: Recording, imaging: Imaging, start: Values | None) -> str:
    """A text that changes whenever the data or the settings do.

    Saved states hold it, so a change to its form, or to the fields of `Imaging`, discards them.
    """
    parts = [recording.data, recording.elements, recording.frequencies, recording.sources, start]
    arrays = [Array.of("", "", part) for part in parts if part is not None]
    return " ".join(
        [fingerprint(*arrays), str(recording.background), repr(imaging), *recording.corrections]
    )


def _starting_contrast(stages: Stages, start: Values | None) -> Values:
    recording, domain = stages.recording, stages.domain
    if start is None:
        return to_contrast(ray_image(recording, domain.shape, domain.spacing), recording.background)
    return domain.padded(to_contrast(start, recording.background))


def _result(stages: Stages, state: State, truth: Values | None) -> Inversion:
    recording, domain = stages.recording, stages.domain
    speed = to_speed(stages.contrast(state)[domain.image], recording.background).astype(np.float32)
    scores = {}
    if truth is not None:
        # Imported here because scikit-image is slow to load.
        from selfcompose.ultrasound.inversion.quality import quality

        scores = quality(speed, truth, recording.background)
    return Inversion(
        speed=speed,
        spacing=domain.spacing,
        background=recording.background,
        misfit=state.misfit,
        history=state.history,
        dead=recording.dead,
        corrections=recording.corrections,
        quality=scores,
    )


def _write(result: Inversion, path: Path, truth: Values | None, overwrite: bool) -> None:
    # Imported here because matplotlib is slow to load.
    from selfcompose.ultrasound.inversion.pictures import draw_inversion

    # Either file may have appeared while the inversion ran.
    _require_free(path, overwrite)
    with open_writer(path, "speed", overwrite) as writer:
        writer.put("speed", result.speed)
        writer.note("spacing", result.spacing)
        writer.note("background", result.background)
    draw_inversion(path.with_suffix(".png"), result.speed, result.spacing, result.history, truth)
