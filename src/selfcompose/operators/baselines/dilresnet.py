"""DilResNet, a residual network of dilated convolutions (Stachenfeld et al., 2022).

Dilation lets a block see far without ever leaving the full grid. We use GELU in the place of ReLU.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution, Readout

_DILATIONS = (1, 2, 4, 8, 4, 2, 1)
"""Of the convolutions in a block, as in Stachenfeld et al. A block sees 22 points each way."""


class DilatedBlock(nn.Sequential):
    """Seven convolutions, whose result is added to their input."""

    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        for dilation in _DILATIONS:
            convolution = Convolution(dims, width, width, dilation=dilation, bias=True)
            # With torch's smaller default weights, hardly any signal would pass seven layers.
            nn.init.kaiming_normal_(convolution.weight)
            self.extend([convolution, nn.GELU()])

    def forward(self, h: Tensor) -> Tensor:
        change: Tensor = super().forward(h)
        return h + change


class DilResNet(Architecture):
    """Residual blocks of dilated convolutions."""

    name: ClassVar[str] = "dilresnet"
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 1}
    width: int = Field(64, ge=1, le=1024)
    layers: int = Field(4, ge=1, le=64)
    """Blocks, each of seven convolutions."""

    def build(self, problem: Problem) -> SelfComposing:
        return Unshared(
            Convolution(problem.dims, problem.coefficients, self.width, bias=True),
            [DilatedBlock(problem.dims, self.width) for _ in range(self.layers)],
            Readout(problem.dims, self.width, problem.outputs),
        )
