"""UNet (Ronneberger, Fischer and Brox, 2015).

This is the common variant with batch normalisation and linear upsampling, whose parameter count is
the one in the paper's Table 1. It takes grids of any size.
"""

from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.core.resampling import resize
from selfcompose.operators.backbones.multilevel import Multilevel
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution, Readout

_NORMS = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
_POOLS = {1: nn.MaxPool1d, 2: nn.MaxPool2d, 3: nn.MaxPool3d}


def _two_convolutions(dims: int, inputs: int, middle: int, outputs: int) -> nn.Sequential:
    """Twice a convolution, a batch normalisation and a ReLU, between these numbers of channels."""
    layers = nn.Sequential()
    for given, made in ((inputs, middle), (middle, outputs)):
        layers.extend([Convolution(dims, given, made), _NORMS[dims](made), nn.ReLU()])
    return layers


class UShape(nn.Module):
    """One level of a UNet, and by recursion those below it.

    Args:
        dims: The grid's number of axes.
        inputs: Channels of the input.
        widths: Channels of this level and of each coarser one.
        outputs: Channels of the result. The coarsest level returns its own width instead.
        bridge: Makes the module on a level's skip connection, given that level's width.
    """

    def __init__(
        self,
        dims: int,
        inputs: int,
        widths: list[int],
        outputs: int,
        bridge: Callable[[int], nn.Module] = nn.Identity,
    ) -> None:
        super().__init__()
        width, *coarser = widths
        self.encode, self.bridge = _two_convolutions(dims, inputs, width, width), bridge(width)
        self.below: nn.Module | None = None
        if coarser:
            below = UShape(dims, width, coarser, width, bridge)
            self.below = nn.Sequential(_POOLS[dims](2, ceil_mode=True), below)
            self.decode = _two_convolutions(dims, 2 * width, width, outputs)

    def forward(self, h: Tensor) -> Tensor:
        h = self.encode(h)
        result: Tensor = self.bridge(h)
        if self.below is not None:
            result = self.decode(torch.cat([result, resize(self.below(h), h.shape[2:])], dim=1))
        return result


class UNet(Multilevel):
    """A UNet of up to five levels, as in the original."""

    name: ClassVar[str] = "unet"
    can_be_periodic: ClassVar[bool] = False
    most_levels: ClassVar[int] = 5
    width: int = Field(64, ge=1, le=1024)
    """Channels of the finest level."""

    def build(self, problem: Problem) -> SelfComposing:
        body = UShape(problem.dims, problem.coefficients, self.widths(problem), self.width)
        return Unshared(nn.Identity(), [body], Readout(problem.dims, self.width, problem.outputs))

    def widths(self, problem: Problem) -> list[int]:
        """The channels of each level. They double from one to the next, except to the last."""
        levels = self.levels_on(problem.grid)
        return [self.width * 2 ** min(level, max(levels - 2, 0)) for level in range(levels)]
