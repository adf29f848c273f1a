"""The data sets that `generate breasts` and `generate usct` write."""

from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field

from selfcompose.core.quantities import Frequency, Length
from selfcompose.io.arrays import Values
from selfcompose.io.recipe import Recipe
from selfcompose.ultrasound.phantoms import DENSITIES, breast_phantom
from selfcompose.ultrasound.solver import WaveSolver
from selfcompose.ultrasound.waves.acoustics import WATER, Acoustics, ring_positions
from selfcompose.ultrasound.waves.sources import point_fields

_RING_SHARE = 110.6 / 240
"""The ring's radius over the map's side, as in OpenBreastUS."""
_TOLERANCE = 1e-4
"""The reference solver then stops at a residual of 1e-7, the precision of the stored fields."""


class Breasts(Recipe):
    """Phantoms of the four densities in turn. A smaller grid holds a smaller breast."""

    main: ClassVar[str] = "speed"
    resolution: int = Field(480, ge=16, le=2048)
    spacing: Length = Field(5e-4, ge=5e-5, le=5e-3)
    dims: Literal[2, 3] = 2

    def sample(self, rng: np.random.Generator, index: int) -> dict[str, Values]:
        density = DENSITIES[index % len(DENSITIES)]
        return {"speed": breast_phantom(rng, density, self.resolution, self.spacing, self.dims)}

    @property
    def points(self) -> int:
        return int(self.resolution**self.dims)

    def notes(self) -> dict[str, float]:
        return {"spacing": self.spacing}


class Ultrasound(Breasts):
    """Each phantom with the fields of a ring of sources, in water and in the phantom."""

    main: ClassVar[str] = "field"
    frequency: Frequency = 5e5
    sources: int = Field(8, ge=1, le=1024)

    def sample(self, rng: np.random.Generator, index: int) -> dict[str, Values]:
        return self.with_fields(super().sample(rng, index)["speed"])

    def with_fields(self, speed: Values) -> dict[str, Values]:
        """The arrays of the sample that has this map."""
        acoustics = Acoustics(torch.from_numpy(speed), self.spacing, self.frequency, WATER)
        points = acoustics.indices(ring_positions(self.sources, self.radius, self.dims))
        solver = WaveSolver(acoustics, None, "reference", _TOLERANCE)
        total = torch.cat([solution.field() for solution in solver.solve(points)])
        in_water = point_fields(points, solver.scatterer.grid, acoustics.wavenumber, total)
        source, field = ((acoustics.scale * x).to(torch.complex64) for x in (in_water, total))
        return {"speed": speed, "source": source.numpy(), "field": field.numpy()}

    @property
    def radius(self) -> float:
        return _RING_SHARE * self.resolution * self.spacing

    @property
    def points(self) -> int:
        return super().points * self.sources

    def notes(self) -> dict[str, float]:
        return super().notes() | {"frequency": self.frequency}
