"""AFNO (Guibas et al., 2022): a transformer whose tokens mix by an MLP on each Fourier mode."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.composition import SelfComposing
from selfcompose.operators.backbones.architecture import Architecture, Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.attention import TransformerLayer
from selfcompose.operators.layers.patches import PatchEmbedding, PatchReadout
from selfcompose.operators.layers.pointwise import feed_forward

_BLOCKS = 4
_SHRINKAGE = 0.01


class FourierMixer(nn.Module):
    """All modes share the two complex, block-diagonal layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        size = width // _BLOCKS
        self.weights = nn.Parameter(torch.randn(2, _BLOCKS, size, size, 2) / (2 * size) ** 0.5)
        self.biases = nn.Parameter(0.02 * torch.randn(2, _BLOCKS, size, 1, 2))

    def forward(self, h: Tensor) -> Tensor:
        axes = tuple(range(2, h.ndim))
        spectrum = torch.fft.rfftn(h.to(self.weights.dtype), dim=axes, norm="ortho")
        modes = spectrum.flatten(2).unflatten(1, (_BLOCKS, -1))
        weights, biases = map(torch.view_as_complex, (self.weights, self.biases))
        modes = torch.view_as_complex(torch.view_as_real(weights[0] @ modes + biases[0]).relu())
        sparse = functional.softshrink(
            torch.view_as_real(weights[1] @ modes + biases[1]), _SHRINKAGE
        )
        spectrum = torch.view_as_complex(sparse).reshape(spectrum.shape)
        result: Tensor = torch.fft.irfftn(spectrum, h.shape[2:], dim=axes, norm="ortho")
        return h + result


class AFNO(Architecture):
    name: ClassVar[str] = "afno"
    tiny: ClassVar[Mapping[str, Any]] = {"width": 32, "layers": 1, "patch": 2}
    width: int = Field(128, ge=_BLOCKS, le=1024, multiple_of=_BLOCKS)
    layers: int = Field(6, ge=1, le=64)
    patch: int = Field(4, ge=1, le=64)

    def build(self, problem: Problem) -> SelfComposing:
        dims, width = problem.dims, self.width
        return Unshared(
            PatchEmbedding(problem.grid, problem.coefficients, width, self.patch),
            [
                TransformerLayer(
                    FourierMixer(width), feed_forward(dims, width, 4 * width, width), width
                )
                for _ in range(self.layers)
            ],
            PatchReadout(problem.grid, width, problem.outputs, self.patch),
        )
