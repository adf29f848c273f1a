"""A stack of speed maps, as `simulate` and `finetune` take it."""

from collections.abc import Sequence

import torch

from selfcompose.core.tensors import to_tensor
from selfcompose.io.maps import Maps, open_maps
from selfcompose.io.reading import Data
from selfcompose.ultrasound.waves.acoustics import Acoustics


class Media:
    """Reads each map when it is needed, after checking all, so that no long job fails late.

    Args:
        maps: The speeds.
        spacing: Between grid points, in metres.
        frequencies: Those in Hz that the maps must suit.
        background: The speed outside every map. If it is None, each map's border gives its own.
        device: Where the maps are put.
        attenuation: One map in dB/(cm MHz), or one for each map of speeds.
    """

    def __init__(
        self,
        maps: Maps,
        spacing: float,
        frequencies: Sequence[float],
        background: float | None,
        device: torch.device,
        attenuation: Data | None = None,
    ) -> None:
        self.maps, self._spacing, self._device, self._losses = maps, spacing, device, None
        if attenuation is not None:
            self._losses = open_maps(attenuation, ("attenuation", "alpha"), None, len(maps.grid))
            self._losses.require_match(maps)
        self._backgrounds: list[float] = []
        for row in range(len(maps)):
            found = background
            for frequency in {min(frequencies), max(frequencies)}:
                found = self._acoustics(row, frequency, found).background
            assert found is not None
            self._backgrounds.append(found)

    @property
    def background(self) -> float | list[float]:
        """One speed if all maps share it, and else one for each."""
        return self._backgrounds if len(set(self._backgrounds)) > 1 else self._backgrounds[0]

    @property
    def read_as(self) -> str:
        """How the array's axes were taken, for the user to see."""
        grid = "x".join(map(str, self.maps.grid))
        kind = "volume" if len(self.maps.grid) == 3 else "map"
        if self.maps.single:
            return f"one {kind} of {grid} points"
        plural = "s" if len(self.maps) > 1 else ""
        return f"a stack of {len(self.maps)} {kind}{plural} of {grid} points"

    def read(self, row: int, frequency: float) -> Acoustics:
        return self._acoustics(row, frequency, self._backgrounds[row])

    def _acoustics(self, row: int, frequency: float, background: float | None) -> Acoustics:
        speed = to_tensor(self.maps.read(row), self._device)
        loss = to_tensor(self._losses.read(row), self._device) if self._losses else None
        return Acoustics(speed, self._spacing, frequency, background, loss, self.maps.name(row))
