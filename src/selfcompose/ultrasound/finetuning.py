"""`finetune`: train the wave model on maps of sound speed alone."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from selfcompose.core.progress import Progress, silent
from selfcompose.core.quantities import FREQUENCY, LENGTH, SPEED, Quantity, in_si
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
from selfcompose.ultrasound.learned.label_free import LabelFree
from selfcompose.ultrasound.model import WaveModel
from selfcompose.ultrasound.waves.acoustics import WATER

_DEFAULTS = {
    "depths": (1, 2, 3),
    "precision": "float32",
    "learning_rate": 3e-3,
    "weight_decay": 0.0,
}
_DEFAULT_MINUTES = 5.0


def finetune(
    speed: Data,
    output: PathLike,
    *,
    spacing: Quantity,
    frequency: Sequence[Quantity] = (250e3, 650e3),
    background: Quantity = WATER,
    model: WaveModel | PathLike | None = None,
    key: str | None = None,
    dims: int | None = None,
    resume: bool = False,
    device: str = "auto",
    progress: Progress = silent,
    **given: Any,
) -> Record:
    """Covers the range that the frequencies span. `given` are training settings, as for `fit`."""
    path, maps = Path(output), open_maps(speed, SPEED_KEYS, key, dims)
    group, folder = ProcessGroup.join(device), RunFolder(path, resume, Settings)
    settings, deeper = folder.settings(Settings.checked(given))
    if folder.record is None:
        budget = {} if settings.has_budget else {"minutes": _DEFAULT_MINUTES}
        settings = settings.with_defaults(_DEFAULTS | budget)
    network = deepcopy(load_wave_model(model, len(maps.grid), str(group.device)).network)
    task = LabelFree(
        maps,
        in_si("spacing", spacing, LENGTH),
        [in_si("frequency", value, FREQUENCY) for value in frequency],
        in_si("background", background, SPEED),
        settings.seed,
        group.device,
    )

    def save_model(trainer: Trainer[Any]) -> None:
        best = deepcopy(network)
        best.load_state_dict(trainer.publishable()[1][-1])
        save_wave_model(WaveModel(best), path / MODEL_FILE)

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
    return record
