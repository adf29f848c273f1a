"""`finetune`: train the wave model on maps of sound speed alone."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Literal

from selfcompose.core.errors import InputError, keyword
from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import FREQUENCY, LENGTH, SPEED, Quantity, as_list, in_si
from selfcompose.io.arrays import fingerprint
from selfcompose.io.checkpoint import MODEL_FILE
from selfcompose.io.files import PathLike
from selfcompose.io.maps import SPEED_KEYS, open_maps
from selfcompose.io.reading import Data
from selfcompose.training.distributed import ProcessGroup
from selfcompose.training.folder import RunFolder
from selfcompose.training.launch import train
from selfcompose.training.pictures import draw_history
from selfcompose.training.record import Record
from selfcompose.training.settings import Settings
from selfcompose.training.trainer import Trainer
from selfcompose.ultrasound.checkpoint import load_wave_model, save_wave_model
from selfcompose.ultrasound.label_free import LabelFree
from selfcompose.ultrasound.media import Media
from selfcompose.ultrasound.model import WaveModel

_DEFAULTS = {
    "depths": (1, 2, 3),
    "precision": "float32",
    "learning_rate": 3e-3,
    "weight_decay": 0.0,
}
"""A breast takes about three compositions, and so few weights need no decay.

The rate is well below the 2e-2 that trained the shipped weights, so as to refine and not undo them.
"""
_DEFAULT_MINUTES = 5.0
"""About as long as the shipped weights were trained."""
_EACH_ITS_OWN = "border"
"""Stands for the background in a run's fingerprint, if the maps differ in it."""


class Finetuning(Record):
    """What `finetune` returns: the record of the run, and how the maps were taken.

    Its `errors` are the fields' relative errors at each depth, and `untrained_error` is that at the
    first depth before the run.
    """

    read_as: str
    """How the speed was read, like "a stack of 5 maps of 64x64 points"."""
    background: float | list[float]
    """The speed outside the maps in m/s. It is a list, with one for each, if they differ in it."""


def finetune(
    speed: Data,
    output: PathLike,
    *,
    spacing: Quantity,
    frequency: Quantity | Sequence[Quantity] = (250e3, 650e3),
    background: Quantity | None = None,
    model: WaveModel | PathLike | None = None,
    key: str | None = None,
    dims: int | None = None,
    depths: int | Sequence[int] | str | None = None,
    minutes: float | None = None,
    epochs: int | None = None,
    clock: Literal["wall", "processor"] | None = None,
    target_error: float | None = None,
    min_gain: float | None = None,
    every_depth: bool | None = None,
    optimizer: Literal["soap", "adamw", "adam"] | None = None,
    schedule: Literal["linear", "one-cycle"] | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    accumulate: int | None = None,
    precision: Literal["float32"] | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str = "auto",
    progress: Progress = silent,
) -> Finetuning:
    """Tune the wave model's sweeps to your own media, so that they need fewer compositions.

    It needs no fields, since the equation's residual tells each answer's error. A setting that is
    left out takes the default given here, or on resuming, the run's own.

    Args:
        speed: Sound speed in m/s, as an array or a file. It is one map shaped (x, y), one volume
            shaped (x, y, z), or a stack of either along the first axis.
        output: The run's folder. Pass it as the `model` of `simulate`, or to `load`.
        spacing: Between the maps' points, in metres or like "0.5mm".
        frequency: One or several, in Hz or like "500kHz". Training covers the range they span.
        background: The speed outside the maps, in m/s. By default it is that of each map's border.
        model: The weights to start from: an earlier run, a checkpoint, a `WaveModel`, or
            "untrained". By default they are the shipped ones.
        key: The name of the speed, if its file holds several arrays.
        dims: 3 if the maps are volumes. Three axes are otherwise a stack of 2D maps.
        depths: The number of compositions in each stage, like "1-3", which is the default.
        minutes: The budget of the whole run; 5 by default.
        epochs: The budget in hundreds of steps, in place of `minutes`.
        clock: Whether minutes are `wall` time, as by default, or `processor` time.
        target_error: Stop once the validation error is this low.
        min_gain: Stop deepening when a stage lowers the error by less than this share.
        every_depth: Whether the shallower depths stay in the loss, as they do by default.
        optimizer: `soap` by default.
        schedule: Of the learning rate; `linear` by default.
        learning_rate: At its peak; 3e-3 by default.
        weight_decay: 0 by default.
        accumulate: Split each step into so many parts, to save memory; 1 by default.
        precision: Only `float32`, since torch has no complex FFT in bfloat16.
        seed: Of the random cases; 0 by default.
        resume: Go on with the run in `output`, or give a finished one greater `depths`.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for CUDA when there is one.
        progress: Called with the fraction done and a short status.

    Returns:
        The record of the run, with the validation error at each depth in `errors`.

    Example:
        ```python
        import numpy as np

        import selfcompose

        speed = np.full((24, 24), 1500.0)
        speed[6:18, 6:18] = 1420
        run = selfcompose.finetune(speed, "tuned", spacing="0.5mm", depths=1, minutes=0.01)
        model = selfcompose.load("tuned")
        ```
    """
    asked = Settings.checked({k: v for k, v in locals().items() if k in Settings.model_fields})
    if precision not in (None, "float32"):
        raise InputError(f"the wave model trains only with {keyword('precision', 'float32')}")
    step = in_si("spacing", spacing, LENGTH)
    hertz = [in_si("frequency", value, FREQUENCY) for value in as_list(frequency) or [""]]
    band = min(hertz), max(hertz)
    path, maps = Path(output), open_maps(speed, SPEED_KEYS, key, dims)
    group, folder = ProcessGroup.join(device), RunFolder(path, resume, Settings)
    settings, deeper = folder.settings(asked)
    if folder.record is None:
        budget = {} if settings.has_budget else {"minutes": _DEFAULT_MINUTES}
        settings = settings.with_defaults(_DEFAULTS | budget)
    network = deepcopy(load_wave_model(model, len(maps.grid), str(group.device)))
    media = Media(maps, step, band, _background(background, folder.record), group.device)
    shared = _EACH_ITS_OWN if isinstance(media.background, list) else media.background
    task = LabelFree(
        media, band, settings.seed, f"{fingerprint(maps.array)} {step} {band} {shared}"
    )

    def save_model(trainer: Trainer[Any]) -> None:
        best = deepcopy(network)
        best.load_state_dict(trainer.publishable()[1][-1])
        save_wave_model(best, path / MODEL_FILE)

    with folder.claimed(group):
        record = train(
            network,
            task,
            settings,
            group,
            folder=folder,
            deeper=deeper,
            save_model=save_model,
            progress=progress,
        ).record
        if group.is_main:
            draw_history(record, path)
    return Finetuning(**dict(record), read_as=media.read_as, background=media.background)


def _background(given: Quantity | None, resumed: Record | None) -> float | None:
    """The one that was given, or else that of a resumed run, which ends its fingerprint."""
    if given is None and resumed is not None:
        _, has_one, saved = resumed.fingerprint.rpartition(" ")
        given = saved if has_one and saved != _EACH_ITS_OWN else None
    return None if given is None else in_si("background", given, SPEED)
