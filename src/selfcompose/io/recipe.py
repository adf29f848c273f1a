"""What a generated data set must provide, so that `generate` can write it."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from selfcompose.core.config import Config
from selfcompose.io.arrays import Values


class Recipe(Config):
    """How to make the samples of one data set. Its fields are the options of `generate`."""

    main: ClassVar[str]
    """The array that a .npy file keeps."""
    on_meshes: ClassVar[bool] = False
    """A sample then holds `points` and `triangle` beside its fields, and gets a file of its own."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, index: int) -> dict[str, Values]:
        """The arrays of the sample with this number. All that is random must come from `rng`."""

    @property
    @abstractmethod
    def points(self) -> int:
        """The number of values in the largest array of one sample."""

    def notes(self) -> dict[str, float]:
        """Single numbers to store beside the samples."""
        return {}
