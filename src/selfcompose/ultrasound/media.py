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
        density: Likewise, in any unit.
    """

    def __init__(
        self,
        maps: Maps,
        spacing: float,
        frequencies: Sequence[float],
        background: float | None,
        device: torch.device,
        attenuation: Data | None = None,
        density: Data | None = None,
    ) -> None:
        self.maps, self._spacing, self._device = maps, spacing, device
        self._losses = self._beside(attenuation, ("attenuation", "alpha"))
        self._densities = self._beside(density, ("density", "rho"))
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

    def _beside(self, data: Data | None, keys: tuple[str, ...]) -> Maps | None:
        """Another property's maps, which go with the speeds."""
        if data is None:
            return None
        maps = open_maps(data, keys, None, len(self.maps.grid))
        maps.require_match(self.maps)
        return maps

    def _acoustics(self, row: int, frequency: float, background: float | None) -> Acoustics:
        speed, name = to_tensor(self.maps.read(row), self._device), self.maps.name(row)
        loss, density = (
            to_tensor(maps.read(row), self._device) if maps else None
            for maps in (self._losses, self._densities)
        )
        return Acoustics(speed, self._spacing, frequency, background, loss, name, density)
