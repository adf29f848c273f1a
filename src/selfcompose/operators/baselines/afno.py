"""AFNO, the adaptive Fourier neural operator (Guibas et al., 2022).

It is a vision transformer in which attention is replaced by a small MLP that acts on each Fourier
mode of the tokens. The paper does not give the size of its AFNO, so the defaults are our choice.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from selfcompose.core.composition import SelfComposing
from selfcompose.operators.backbones.architecture import Architecture
from selfcompose.operators.backbones.problem import Problem
from selfcompose.operators.backbones.variants import Unshared
from selfcompose.operators.layers.attention import TransformerLayer
from selfcompose.operators.layers.patches import PatchEmbedding, PatchReadout
from selfcompose.operators.layers.pointwise import feed_forward
from selfcompose.operators.layers.spectral import real_inverse_fft

_BLOCKS = 4
"""Groups of channels, each with an MLP of its own, like the heads of attention. Our choice."""
_SHRINKAGE = 0.01
"""The soft threshold that makes the spectrum sparse. It is the value of Guibas et al."""
_BIAS_SCALE = 0.02
"""The standard deviation of the initial biases, as is usual in vision transformers."""
_EXPANSION = 4
"""The hidden width of a feed-forward layer over the tokens' width, as is usual in transformers."""


class FourierMixer(nn.Module):
    """Mixes the tokens by two complex, block-diagonal layers, which all modes share."""

    def __init__(self, width: int) -> None:
        super().__init__()
        size = width // _BLOCKS
        # Shaped (layer, block, output, input, real or imaginary part).
        self.weights = nn.Parameter(torch.randn(2, _BLOCKS, size, size, 2) / (2 * size) ** 0.5)
        self.biases = nn.Parameter(_BIAS_SCALE * torch.randn(2, _BLOCKS, size, 1, 2))

    def forward(self, h: Tensor) -> Tensor:
        axes = tuple(range(2, h.ndim))
        spectrum = torch.fft.rfftn(h.to(self.weights.dtype), dim=axes, norm="ortho")
        modes = spectrum.flatten(2).unflatten(1, (_BLOCKS, -1))
        weights, biases = map(torch.view_as_complex, (self.weights, self.biases))
        # Both activations act on the real and the imaginary part separately.
        hidden = torch.view_as_real(weights[0] @ modes + biases[0]).relu()
        mixed = torch.view_as_real(weights[1] @ torch.view_as_complex(hidden) + biases[1])
        sparse = functional.softshrink(mixed, _SHRINKAGE)
        spectrum = torch.view_as_complex(sparse).reshape(spectrum.shape)
        # The MLP does not keep the spectrum Hermitian, and then `irfftn` is undefined on CUDA.
        # These two steps are what it does on the CPU.
        if len(axes) > 1:
            spectrum = torch.fft.ifftn(spectrum, dim=axes[:-1], norm="ortho")
        return h + real_inverse_fft(spectrum, h.shape[-1], norm="ortho")


class AFNO(Architecture):
    """A transformer on patches whose tokens mix in Fourier space."""

    name: ClassVar[str] = "afno"
    tiny: ClassVar[Mapping[str, Any]] = {"width": 32, "layers": 1, "patch": 2}
    width: int = Field(128, ge=_BLOCKS, le=1024, multiple_of=_BLOCKS)
    """Channels of each token."""
    layers: int = Field(6, ge=1, le=64)
    patch: int = Field(4, ge=1, le=64)
    """Points along each axis of the patch that one token stands for."""

    def build(self, problem: Problem) -> SelfComposing:
        dims, width = problem.dims, self.width
        return Unshared(
            PatchEmbedding(problem.grid, problem.coefficients, width, self.patch),
            [
                TransformerLayer(
                    FourierMixer(width), feed_forward(dims, width, _EXPANSION * width, width), width
                )
                for _ in range(self.layers)
            ],
            PatchReadout(problem.grid, width, problem.outputs, self.patch),
        )
