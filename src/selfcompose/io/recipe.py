"""What a generated set provides."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from selfcompose.core.config import Config
from selfcompose.io.arrays import Values


class Recipe(Config):
    """Its fields are the options of `generate`."""

    main: ClassVar[str]
    """The array that a .npy file keeps."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, index: int) -> dict[str, Values]: ...

    @property
    @abstractmethod
    def points(self) -> int:
        """In the largest array of one sample."""

    def notes(self) -> dict[str, float]:
        """Single numbers to store beside the samples."""
        return {}
