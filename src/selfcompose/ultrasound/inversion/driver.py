"""`invert`: check the input, run the stages from where they stood, and write the image."""

import json
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from selfcompose.core.devices import pick_device
from selfcompose.core.errors import ConvergenceError, InputError, validating
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import Quantity
from selfcompose.io.arrays import Array, Values, fingerprint
from selfcompose.io.files import PathLike, exclusive, require_new, write_text
from selfcompose.io.maps import SPEED_KEYS, open_maps
from selfcompose.io.reading import Data, require_not_an_input
from selfcompose.io.writing import open_writer, require_writable
from selfcompose.ultrasound.inversion.diagnosis import diagnose
from selfcompose.ultrasound.inversion.rays import ray_image
from selfcompose.ultrasound.inversion.recording import Recording
from selfcompose.ultrasound.inversion.report import make_report
from selfcompose.ultrasound.inversion.settings import Imaging, open_recording, set_up
from selfcompose.ultrasound.inversion.stages import Stages, to_contrast, to_speed
from selfcompose.ultrasound.inversion.state import State, load_state
from selfcompose.ultrasound.waves.acoustics import index_per_decibel, require_plausible_speeds


@dataclass(frozen=True)
class Inversion:
    """The image that `invert` found, and how well it fits.

    Attributes:
        speed: The sound speed in m/s, of the requested shape.
        attenuation: In dB/(cm MHz), if it was asked for.
        spacing: Between the image's points, in metres.
        background: The speed of the water around the tissue, in m/s.
        misfit: This image's residual over the data, in norm, averaged over the frequencies.
        history: The frequency in Hz and the misfit of each step.
        dead: The elements that were left out, whether you named them or they had failed.
        corrections: A sentence for each flaw of the scan that was found and mended.
        report: The fit by frequency and by element, what was left out and why, the calibration and
            the coverage, as in the report's file.
        quality: If a truth was given, `psnr` in dB, `ssim`, and `rmse` and `rmse_in_tissue` in m/s.
    """

    speed: Values
    attenuation: Values | None
    spacing: float
    background: float
    misfit: float
    history: list[tuple[float, float]]
    dead: list[int]
    corrections: list[str]
    report: dict[str, Any]
    quality: dict[str, float]

    def summary(self) -> dict[str, Any]:
        """The figures that the command line prints.

        Returns:
            `misfit`, `solves` (the number of steps), `background`, `shape`, `spacing`,
            `frequencies`, `dead`, `corrections`, a sentence each on the `calibration` and the
            `coverage`, and the entries of `quality`.
        """
        return {
            "misfit": self.misfit,
            "solves": len(self.history),
            "background": self.background,
            "shape": list(self.speed.shape),
            "spacing": self.spacing,
            "frequencies": self.report["fit"]["frequencies"],
            "dead": self.dead,
            "corrections": self.corrections,
            "calibration": self.report["calibration"]["statement"],
            "coverage": self.report["coverage"]["statement"],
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
    shape: Sequence[int] | str | None = None,
    spacing: Quantity | None = None,
    water: Data | None = None,
    frequency: Quantity | Sequence[Quantity] | None = None,
    attenuation: bool = False,
    background: Quantity | None = None,
    start: Data | None = None,
    truth: Data | None = None,
    min_speed: Quantity = 1300.0,
    max_speed: Quantity = 1800.0,
    tv: float = 1.0,
    mute: Quantity | None = None,
    dead: Sequence[int] | str = (),
    overwrite: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> Inversion:
    """Image sound speed and attenuation from a scanner's records, by full-waveform inversion.

    Quantities are numbers in SI units, or text with a unit, like `"0.5mm"`.

    Args:
        data: A file or a dictionary, like those of `simulate`, with `elements` in metres, shaped
            (element, 2), and `sources`, the number of each source's element. Its records are either
            `traces`, shaped (source, element, time), with `time` in seconds; or complex `data`,
            shaped (frequency, source, element), with `frequencies` in Hz. It may hold `background`,
            and `measured`, booleans shaped (source, element). A MATLAB file may instead hold
            `full_dataset` (time, receiver, transmitter), `time` and `transducerPositionsXY`.
        output: A file for `speed` and `attenuation`, with the numbers `spacing` and `background`.
            A picture and a report are written beside it, with the suffixes `.png` and
            `.report.json`. If the call is interrupted, the same call goes on from where it stood.
        shape: The image's number of points on each of its two axes. Its centre is at the origin. By
            default it covers the elements.
        spacing: Between the image's points, in metres. It is at most half the shortest wavelength,
            and by default about a quarter.
        water: A scan of water alone by the same scanner, to calibrate it from. Without one, it is
            calibrated from the paths of `data` that miss the tissue.
        frequency: Those to invert, in Hz. By default they are picked from the usable band of
            `traces`, or are all those of `data`.
        attenuation: Whether to return an image of the attenuation too.
        background: The water's speed in m/s, if you measured it. The ring's size is then fitted
            to the data, whereas by default the water's speed is.
        start: Speeds in m/s to start from, of the image's shape, as an array or a file. By default
            they come from travel times, which needs two frequencies about 50 kHz apart.
        truth: The true speeds in m/s, of the image's shape, to score the image against.
        min_speed: The lowest speed that the image may take, in m/s.
        max_speed: The highest speed that the image may take, in m/s.
        tv: Scales the total variation, whose weight follows the noise. More gives a smoother
            image, and 0 turns it off.
        mute: Pairs of elements nearer than this, in metres, are left out. By default that is a
            quarter of the scanner's width, and at most 50 mm.
        dead: The numbers of elements to leave out, from 0. Those that are silent or give only
            noise are found without being named.
        overwrite: Replace the files if they exist. No input is ever replaced.
        device: Where to solve the waves: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA if any.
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
    path, place = None if output is None else Path(output), pick_device(device)
    if path:
        for written in (path, *side_files(path)):
            require_not_an_input(written, data, water, start, truth)
        _require_free(path, overwrite)
        if attenuation and path.suffix.lower() == ".npy":
            raise InputError(f"{path} can hold only the speed; for the attenuation too, use .h5")

    recording, imaging = open_recording(data, water, imaging)
    stages, imaging = set_up(recording, imaging, place)
    first = None if start is None else _speed_map(start, recording, imaging)
    true = None if truth is None else _speed_map(truth, recording, imaging)
    if true is not None and not np.ptp(true):
        raise InputError("the truth is uniform, so it has no range to measure PSNR against")

    folder = path and path.with_name(f".{path.name}.state")
    with torch.no_grad(), exclusive(folder) if folder else nullcontext():
        state = _run(stages, imaging, first, folder and folder / "state.safetensors", progress)
        fault = diagnose(stages, state)
        result = _result(stages, state, true, fault)
        if path:
            _write(result, stages, path, true, overwrite)
    if folder:
        shutil.rmtree(folder)
    if fault:
        raise ConvergenceError(fault + (f". The image is in {path}" if path else ""))
    return result


def side_files(output: Path) -> tuple[Path, Path]:
    """The picture and the report that go with an image."""
    return output.with_suffix(".png"), output.with_suffix(".report.json")


def _require_free(path: Path, overwrite: bool) -> None:
    require_writable(path, overwrite)
    for other in side_files(path):
        require_new(other, overwrite)


def _speed_map(data: Data, recording: Recording, imaging: Imaging) -> Values:
    maps = open_maps(data, SPEED_KEYS, None, 2)
    if len(maps) > 1 or maps.grid != imaging.shape:
        raise InputError(
            f"{maps.array} has shape {(*maps.lead, *maps.grid)}, not the image's {imaging.shape}"
        )
    speed = maps.read(0).astype(float)
    require_plausible_speeds(maps.name(0), torch.from_numpy(speed), recording.scanner.background)
    return speed


def _run(
    stages: Stages, imaging: Imaging, start: Values | None, file: Path | None, progress: Progress
) -> State:
    """Go on from the state in `file` if it is this inversion's, and save each step there."""
    identity = _identity(stages.recording, imaging, start) if file else ""
    state = load_state(file, identity) if file else None
    if state is None:
        state = _first_state(stages, start)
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
    stated, scanner = recording.screened.scanner, recording.scanner
    parts = [recording.data, stated.layout.elements, stated.frequencies, stated.sources, start]
    if scanner.calibration.found_from == "water":
        parts.append(recording.gains.receivers.round(6))
    arrays = [Array.of("", "", part) for part in parts if part is not None]
    settings = [str(round(scanner.background, 6)), repr(imaging), *recording.screened.corrections]
    return " ".join([fingerprint(*arrays), *settings, *["attenuation"] * imaging.attenuation])


def _first_state(stages: Stages, start: Values | None) -> State:
    domain, background = stages.domain, stages.recording.scanner.background
    if start is not None:
        return stages.begin(domain.padded(to_contrast(start, background)), is_outlined=False)
    speed, is_outlined = ray_image(stages.recording, domain.shape, domain.spacing)
    return stages.begin(to_contrast(speed, background), is_outlined)


def _result(stages: Stages, state: State, truth: Values | None, fault: str | None) -> Inversion:
    domain, background = stages.domain, stages.scanner(state).background
    speed = to_speed(stages.contrast(state)[domain.image], background).clip(*stages.bounds)
    attenuation, scores = None, {}
    if stages.wants_loss:
        # The loss is the imaginary part of the refractive index's square.
        loss = domain.embedded(stages.descent(state).loss.numpy(), state.block)[domain.image]
        index = loss * speed / background / 2
        attenuation = (index / index_per_decibel(background)).astype(np.float32)
    if truth is not None:
        # Imported here because scikit-image is slow to load.
        from selfcompose.ultrasound.inversion.quality import quality

        # The fitted speed of the water is never exactly the truth's, which its border shows.
        border = np.concatenate([truth[[0, -1]].ravel(), truth[:, [0, -1]].ravel()])
        scores = quality(
            speed.astype(np.float32), truth, border[np.abs(border - background).argmin()]
        )
    report = make_report(stages, state, fault)
    return Inversion(
        speed=speed.astype(np.float32),
        attenuation=attenuation,
        spacing=domain.spacing,
        background=background,
        misfit=state.misfit,
        history=state.history,
        dead=sorted(stages.recording.screened.failed),
        corrections=report["corrections"],
        report=report,
        quality=scores,
    )


def _write(
    result: Inversion, stages: Stages, path: Path, truth: Values | None, overwrite: bool
) -> None:
    # Imported here because matplotlib is slow to load.
    from selfcompose.ultrasound.inversion.pictures import draw_inversion

    # Any of the files may have appeared while the inversion ran.
    _require_free(path, overwrite)
    with open_writer(path, "speed", overwrite) as writer:
        writer.put("speed", result.speed)
        if result.attenuation is not None:
            writer.put("attenuation", result.attenuation)
        writer.note("spacing", result.spacing)
        writer.note("background", result.background)
    picture, report = side_files(path)
    write_text(report, json.dumps(result.report, indent=1))
    images = (result.speed, result.attenuation, truth)
    draw_inversion(picture, *images, result.history, result.report, stages.recording)
