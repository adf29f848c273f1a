"""Where some rollouts start, and the true frames that follow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from selfcompose.core.tensors import to_tensor, widened
from selfcompose.operators.codec import Codec
from selfcompose.operators.data.samples import Item, Samples
from selfcompose.operators.data.trajectories import Trajectories
from selfcompose.operators.data.windows import Windows


@dataclass(frozen=True)
class Forecasts:
    codec: Codec
    windows: Windows
    starts: Samples
    """The inputs of the first step."""
    steps: int

    @classmethod
    def of(cls, codec: Codec, windows: Windows, steps: int) -> Forecasts:
        return cls(codec, windows, codec.aligned(windows.inputs()), steps)

    @classmethod
    def sampled(cls, codec: Codec, series: Trajectories, count: int, most_steps: int) -> Forecasts:
        """About `count` rollouts, as long as the trajectories allow for so many."""
        enough = min(count, len(Windows.of(series)) / 2)
        lengths = range(most_steps, 0, -1)
        steps = next(steps for steps in lengths if len(Windows.of(series, steps)) >= enough)
        return cls.of(codec, Windows.of(series, steps).spread(count), steps)

    def state(self, items: Sequence[Item], device: torch.device) -> Tensor:
        """Packed, as `TimeStepping` takes it."""
        arrays = [widened(to_tensor(array, device)) for array in self.starts.read(items)]
        return self.codec.coefficient(arrays).values

    def truth(self, items: Sequence[Item], step: int, device: torch.device) -> Tensor:
        """The packed frames after so many steps."""
        arrays = []
        for array in self.windows.targets(step):
            values = np.concatenate([array.read(slice(row, row + 1)) for row, _ in items])
            arrays.append(widened(to_tensor(values, device)))
        return self.codec.target(arrays)
