"""FNO (Li et al., 2021): a spectral convolution beside a pointwise one, then an activation."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.composition import SelfComposing
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution, Pointwise, Readout, crop
from selfcompose.operators.layers.pointwise import with_coordinates
from selfcompose.operators.layers.spectral import SpectralConvolution, modes_on


class Margin:
    """Padding with zeros, so that the FFT does not join opposite sides of the domain.

    It spans the same share of the domain on any grid.
    """

    def __init__(self, grid: Sequence[int], cells: int) -> None:
        self.shares = [cells / size for size in grid]

    def add(self, fields: Tensor) -> Tensor:
        cells = [round(n * share) for n, share in zip(fields.shape[2:], self.shares, strict=True)]
        return functional.pad(fields, [side for count in cells[::-1] for side in (0, count)])

    def remove(self, fields: Tensor) -> Tensor:
        sizes = zip(fields.shape[2:], self.shares, strict=True)
        return crop(fields, [round(padded / (1 + share)) for padded, share in sizes])


class FourierLift(nn.Module):
    """Mixes the input with the coordinates, and adds the margin."""

    def __init__(self, dims: int, inputs: int, width: int, margin: Margin) -> None:
        super().__init__()
        self.mix, self.margin = Convolution(dims, inputs + dims, width, 1, bias=True), margin

    def forward(self, fields: Tensor) -> Tensor:
        return self.margin.add(self.mix(with_coordinates(fields)))


class FourierLayer(nn.Module):
    def __init__(self, width: int, modes: Sequence[int]) -> None:
        super().__init__()
        self.spectral = SpectralConvolution(width, width, modes)
        self.mix = Convolution(len(modes), width, width, 1, bias=True)

    def forward(self, h: Tensor) -> Tensor:
        return functional.gelu(self.spectral(h) + self.mix(h))


class FourierHead(nn.Module):
    """Removes the margin, and projects each point through one hidden layer."""

    def __init__(self, dims: int, width: int, hidden: int, outputs: int, margin: Margin) -> None:
        super().__init__()
        self.margin = margin
        self.layers = nn.Sequential(
            Pointwise(dims, width, hidden), nn.GELU(), Readout(dims, hidden, outputs)
        )

    def forward(self, h: Tensor) -> Tensor:
        solution: Tensor = self.layers(self.margin.remove(h))
        return solution


class FNOSelf(Architecture):
    """One Fourier layer, composed with itself. The default sizes are those of the paper's FNO."""

    name: ClassVar[str] = "fno-self"
    any_grid: ClassVar[bool] = True
    can_be_periodic: ClassVar[bool] = True
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8, "padding": 2}
    width: int = Field(32, ge=1, le=1024)
    modes: int | None = Field(None, ge=1)
    """By default 12, or 6 in three dimensions."""
    padding: int = Field(9, ge=0)
    """Cells of the training grid. A periodic domain needs none."""
    head: int = Field(128, ge=1)
    """The hidden channels of the projection."""

    def build(self, problem: Problem) -> SelfComposing:
        padding = 0 if self.periodic else self.padding
        margin = Margin(problem.grid, padding)
        most = self.modes or (6 if problem.dims == 3 else 12)
        modes = modes_on([size + padding for size in problem.grid], most)
        shape = (problem.dims, problem.inputs, self.width)
        return self._assemble(
            Convolution(*shape, 1, bias=True) if self.periodic else FourierLift(*shape, margin),
            modes,
            FourierHead(problem.dims, self.width, self.head, problem.outputs, margin),
        )

    def _assemble(self, lift: nn.Module, modes: list[int], head: nn.Module) -> SelfComposing:
        return SelfComposing(lift, FourierLayer(self.width, modes), head)


class FNO(FNOSelf):
    """The published FNO, in which each layer has weights of its own."""

    name: ClassVar[str] = "fno"
    layers: int = Field(4, ge=1, le=64)

    def _assemble(self, lift: nn.Module, modes: list[int], head: nn.Module) -> SelfComposing:
        return Unshared(lift, [FourierLayer(self.width, modes) for _ in range(self.layers)], head)
