"""The data set that `generate plates` writes."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from selfcompose.io.arrays import Values
from selfcompose.io.recipe import Recipe
from selfcompose.plates.elasticity import stretch
from selfcompose.plates.meshing import random_holes, triangulate


class Plates(Recipe):
    """A square plate with one to three round holes, pulled along x. Each has a mesh of its own.

    The holes depend on the seed alone, so another `resolution` meshes the same plates.
    """

    main: ClassVar[str] = "stress"
    on_meshes: ClassVar[bool] = True
    resolution: int = Field(32, ge=16, le=512)

    def sample(self, rng: np.random.Generator, index: int) -> dict[str, Values]:
        points, triangles = triangulate(random_holes(rng), self.resolution, rng)
        displacement, stress = (x.astype(np.float32) for x in stretch(points, triangles))
        return {
            "points": points,
            "triangle": triangles,
            "displacement": displacement,
            "stress": stress,
        }

    @property
    def points(self) -> int:
        return 2 * self.resolution**2
