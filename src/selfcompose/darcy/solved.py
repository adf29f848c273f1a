"""What `solve` returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from selfcompose.core.errors import InputError, keyword
from selfcompose.io.arrays import Values

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(repr=False)
class Solved:
    """What `solve` returns. `np.asarray` of it gives the solution.

    The results are in double precision. They come as NumPy arrays in `arrays`, and as tensors in
    `solution`, `flux_x`, `flux_y`, `flux_z` and `effective`. Only the tensors need torch loaded.

    Attributes:
        arrays: What the output file would hold, if none was named: `sol`, and with cells `flux_x`,
            `flux_y` and in 3D `flux_z`. It holds `effective` whenever that was asked for.
        depth: The number of compositions that the slowest source took.
        residual: On nodes, the greatest norm of a residual, relative to that of its source. On
            cells, the greatest imbalance of a cell, relative to the greatest flow through a face.
        dims: The number of axes that were taken to be space.
        samples: The number of solutions.
        assumed: How the arrays and options were read, in words.
    """

    arrays: dict[str, Values]
    depth: int
    residual: float
    dims: int
    samples: int
    assumed: str
    _tensors: dict[str, Tensor] = field(default_factory=dict)

    @property
    def solution(self) -> Tensor:
        """The pressure, shaped like one map, or with a first axis if there is a stack."""
        return self._tensor("sol")

    @property
    def flux_x(self) -> Tensor:
        """The flow along x over the area, on each face across x. Faces are one more than cells."""
        return self._tensor("flux_x")

    @property
    def flux_y(self) -> Tensor:
        """The same along y."""
        return self._tensor("flux_y")

    @property
    def flux_z(self) -> Tensor:
        """The same along z."""
        return self._tensor("flux_z")

    @property
    def effective(self) -> Tensor:
        """The effective permeability along each axis, in the unit of the coefficient."""
        return self._tensor("effective")

    def summary(self) -> dict[str, Any]:
        """All but the maps, as the command prints it."""
        names = ("assumed", "dims", "samples", "depth", "residual")
        figures = {name: getattr(self, name) for name in names}
        effective = self.arrays.get("effective")
        return figures | ({} if effective is None else {"effective": effective.tolist()})

    def _array(self, key: str) -> Values:
        if key == "flux_z" and self.dims == 2:
            raise MissingResultError("a 2D grid has no flux along z")
        if key not in self.arrays:
            raise MissingResultError(
                f"this result has no '{key}'. Fluxes need {keyword('cells', True)}, the effective "
                f"permeability needs {keyword('effective', True)}, and maps that were written to "
                f"{keyword('output')} are not kept"
            )
        return self.arrays[key]

    def _tensor(self, key: str) -> Tensor:
        if key not in self._tensors:
            import torch

            self._tensors[key] = torch.from_numpy(self._array(key))
        return self._tensors[key]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array("sol"), dtype, copy=copy)

    def __repr__(self) -> str:
        text = f"{self.assumed}; depth {self.depth}, residual {self.residual:.2g}"
        if "effective" in self.arrays:
            text += f"; effective {', '.join(f'{k:.6g}' for k in self.arrays['effective'])}"
        return f"Solved({text})"


class MissingResultError(InputError, AttributeError):
    """A result was not asked for, or was not kept."""
