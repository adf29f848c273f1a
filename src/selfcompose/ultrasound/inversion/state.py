"""All that an interrupted inversion needs to go on, and the file that holds it."""

from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from selfcompose.io.checkpoint import read_tensors, write_tensors
from selfcompose.ultrasound.inversion.descent import FrequencyFit
from selfcompose.ultrasound.inversion.domain import Block
from selfcompose.ultrasound.inversion.relations import Relations
from selfcompose.ultrasound.inversion.scanner import Calibration


class State(BaseModel):
    """Where an inversion stands between two solves."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    block: Block
    """The rectangle around the support, on which the tensors lie."""
    tensors: dict[str, Tensor] = Field(exclude=True)
    """Those of `Descent`; the image and the loss `before` this sweep and after the `best`; and the
    `senders`, `receivers`, `echoes` and `by_element` of each frequency's last `Evaluation`."""
    calibration: Calibration | None = None
    """The scanner's, once it has changed from the recording's."""
    relations: Relations = Field(default_factory=Relations)
    stage: Literal["locating", "sweeping", "checking", "finished"] = "locating"
    """`Stages` explains each."""
    step: int = 0
    """The number of solves since the support last changed."""
    fits: dict[int, FrequencyFit] = {}
    """By the frequency's number."""
    history: list[tuple[float, float]] = []
    """The frequency in Hz and the misfit of every step."""
    changes: list[float] = []
    """How far each sweep moved the image, over the change at which the sweeps stop."""
    streak_level: float | None = None
    """If cycles may be skipped, the contrast above which that is taken to have happened."""
    widened: bool = False
    """Whether the support proved too small, and became the whole ring."""
    done: float = 0.0
    """The share of the work that has been reported as done."""

    @property
    def misfit(self) -> float:
        """The residual's norm over the data's, averaged over the frequencies."""
        return fmean(fit.misfit for fit in self.fits.values())

    def save(self, path: Path, identity: str) -> None:
        """`identity` is a text that changes whenever the data or the settings do."""
        write_tensors(path, self.tensors, {"identity": identity, "state": self.model_dump()})


def load_state(path: Path, identity: str) -> State | None:
    """The state in a file, or None if there is none for the inversion with this identity."""
    if not path.exists():
        return None
    tensors, header = read_tensors(path)
    if header.get("identity") != identity:
        return None
    if header["format"] == 1:
        return _from_format_1(tensors, header["position"])
    return State(**header["state"], tensors=tensors)


def _from_format_1(tensors: dict[str, Tensor], stored: dict[str, Any]) -> State:
    """Format 1 holds the same numbers under other names, and marks the stage with two flags."""
    stage = "checking" if stored["finished"] else "sweeping" if stored["focused"] else "locating"
    fits = {
        number: fit | {"safety_factor": fit["caution"]} for number, fit in stored["visits"].items()
    }
    renamed = {name.replace("pull", "linear"): tensor for name, tensor in tensors.items()}
    return State.model_validate(stored | {"stage": stage, "fits": fits, "tensors": renamed})
