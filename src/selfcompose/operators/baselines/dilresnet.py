"""DilResNet (Stachenfeld et al., 2022): residual blocks of dilated convolutions."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from selfcompose.core.composition import SelfComposing
from selfcompose.operators.backbones.architecture import Architecture, Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.convolution import Convolution, Readout

_DILATIONS = (1, 2, 4, 8, 4, 2, 1)


class DilatedBlock(nn.Sequential):
    def __init__(self, dims: int, width: int) -> None:
        super().__init__()
        for dilation in _DILATIONS:
            convolution = Convolution(dims, width, width, dilation=dilation, bias=True)
            # With smaller weights, nothing of the input would come through seven layers.
            nn.init.kaiming_normal_(convolution.weight)
            self.extend([convolution, nn.GELU()])

    def forward(self, h: Tensor) -> Tensor:
        change: Tensor = super().forward(h)
        return h + change


class DilResNet(Architecture):
    name: ClassVar[str] = "dilresnet"
    tiny: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 1}
    width: int = Field(64, ge=1, le=1024)
    layers: int = Field(4, ge=1, le=64)

    def build(self, problem: Problem) -> SelfComposing:
        return Unshared(
            Convolution(problem.dims, problem.coefficients, self.width, bias=True),
            [DilatedBlock(problem.dims, self.width) for _ in range(self.layers)],
            Readout(problem.dims, self.width, problem.outputs),
        )
