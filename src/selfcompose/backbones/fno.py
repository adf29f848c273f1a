"""FNO: a spectral convolution beside a pointwise one, then an activation."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.backbones.architecture import Architecture, Problem
from selfcompose.core.composition import SelfComposing, Unshared
from selfcompose.layers.convolution import Convolution, Pointwise, Readout, crop
from selfcompose.layers.spectral import SpectralConvolution


class Margin:
    """Zeros after each axis keep opposite walls apart. They span the same length on any grid."""

    def __init__(self, grid: Sequence[int], cells: int) -> None:
        self.shares = [cells / size for size in grid]

    def add(self, fields: Tensor) -> Tensor:
        cells = [round(n * share) for n, share in zip(fields.shape[2:], self.shares, strict=True)]
        return functional.pad(fields, [side for count in cells[::-1] for side in (0, count)])

    def remove(self, fields: Tensor) -> Tensor:
        sizes = zip(fields.shape[2:], self.shares, strict=True)
        return crop(fields, [round(padded / (1 + share)) for padded, share in sizes])


class FourierLift(nn.Module):
    def __init__(self, dims: int, inputs: int, width: int, margin: Margin) -> None:
        super().__init__()
        self.mix, self.margin = Convolution(dims, inputs + dims, width, 1, bias=True), margin

    def forward(self, fields: Tensor) -> Tensor:
        axes = [torch.arange(size).to(fields) / size for size in fields.shape[2:]]
        coordinates = torch.stack(torch.meshgrid(axes, indexing="ij"))
        coordinates = coordinates.expand(len(fields), *coordinates.shape)
        return self.margin.add(self.mix(torch.cat([fields, coordinates], dim=1)))


class FourierLayer(nn.Module):
    def __init__(self, width: int, modes: Sequence[int]) -> None:
        super().__init__()
        self.spectral = SpectralConvolution(width, width, modes)
        self.mix = Convolution(len(modes), width, width, 1, bias=True)

    def forward(self, h: Tensor) -> Tensor:
        return functional.gelu(self.spectral(h) + self.mix(h))


class FourierHead(nn.Module):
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
    name: ClassVar[str] = "fno-self"
    any_grid: ClassVar[bool] = True
    width: int = Field(32, ge=1, le=1024)
    modes: int | None = Field(None, ge=1)
    """By default 12, or 6 in three dimensions."""
    padding: int = Field(9, ge=0)
    """Cells of the training grid; 0 makes the domain periodic."""
    head: int = Field(128, ge=1)

    def build(self, problem: Problem) -> SelfComposing:
        margin = Margin(problem.grid, self.padding)
        # A mode that the training grid lacks would stay untrained, and spoil finer grids.
        most = self.modes or (6 if problem.dims == 3 else 12)
        modes = [min(most, (size + self.padding) // 2) for size in problem.grid]
        return self._assemble(
            FourierLift(problem.dims, problem.coefficients, self.width, margin),
            modes,
            FourierHead(problem.dims, self.width, self.head, problem.outputs, margin),
        )

    def _assemble(self, lift: nn.Module, modes: list[int], head: nn.Module) -> SelfComposing:
        return SelfComposing(lift, FourierLayer(self.width, modes), head)


class FNO(FNOSelf):
    name: ClassVar[str] = "fno"
    layers: int = Field(4, ge=1, le=64)

    def _assemble(self, lift: nn.Module, modes: list[int], head: nn.Module) -> SelfComposing:
        return Unshared(lift, [FourierLayer(self.width, modes) for _ in range(self.layers)], head)
