"""What is stored of a solver: the cycle's weights and the equation's shapes, but never its code."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from selfcompose.core.config import Config
from selfcompose.core.errors import validating
from selfcompose.equations.cycle import LearnedCycle
from selfcompose.equations.inputs import Argument
from selfcompose.equations.layout import Layout
from selfcompose.equations.system import Pattern
from selfcompose.io.arrays import reading
from selfcompose.io.checkpoint import FORMAT_VERSION, write_tensors
from selfcompose.io.files import PathLike

type Width = Annotated[int, Field(ge=1, le=1024)]
type Sweeps = Annotated[int, Field(ge=1, le=64)]


class Header(Config):
    """All that is needed to build the cycle, and to read the inputs of a solve."""

    format: int = FORMAT_VERSION
    kind: Literal["equation"] = "equation"
    layout: Layout
    arguments: tuple[Argument, ...]
    pattern: Pattern
    width: Width
    sweeps: Sweeps

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.pattern.reach) == len(self.pattern.periodic) == len(self.layout.grid) <= 3:
            raise ValueError("the pattern must have one entry for each of the grid's 1 to 3 axes")
        return self

    def untrained(self, seed: int = 0) -> LearnedCycle:
        """The classical cycle, made without using up the caller's random numbers."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = LearnedCycle(
                self.pattern.reach, self.layout.channels, self.width, self.sweeps
            )
        return network.float()


def save_cycle(header: Header, weights: dict[str, Tensor], path: PathLike) -> None:
    write_tensors(Path(path), weights, header.model_dump(mode="json"))


def cycle_from(
    path: Path, tensors: dict[str, Tensor], fields: dict[str, Any]
) -> tuple[Header, LearnedCycle]:
    """From the contents of the checkpoint at `path`."""
    with validating(str(path)):
        header = Header(**fields)
    # On the meta device, a header that asks for a huge network takes no memory.
    with reading(str(path)):
        with torch.device("meta"):
            network = header.untrained()
        network.load_state_dict(tensors, assign=True)
    return header, network.float()
