"""The image that minimises a quadratic, diagonal in Fourier space, plus its total variation."""

from math import pi

import torch
from torch import Tensor

_ITERATIONS = 30
_TYPICAL_STEP = 0.01
"""Of the contrast between neighbouring points. It sets the pace of the splitting, not its limit."""


def minimise(
    curvature: Tensor, pull: Tensor, weight: float, image: Tensor, dual: Tensor
) -> tuple[Tensor, Tensor]:
    """½ m·Cm - pull·m + weight Σ|∇m|, by ADMM from an image and its dual. Returns both."""
    if not weight:
        return torch.fft.irfft2(pull / curvature, image.shape), dual
    rows, columns = torch.fft.fftfreq(len(image)), torch.fft.rfftfreq(image.shape[1])
    laplacian = 4 * ((pi * rows).sin()[:, None] ** 2 + (pi * columns).sin() ** 2)
    penalty = weight / _TYPICAL_STEP
    inverse = 1 / (curvature + penalty * laplacian)
    for _ in range(_ITERATIONS):
        slopes = torch.stack([image.roll(-1, axis) - image for axis in (0, 1)]) + dual
        dual = slopes / (torch.hypot(*slopes) / _TYPICAL_STEP).clamp(min=1)
        wanted = slopes - 2 * dual
        divergence = sum(part.roll(1, axis) - part for axis, part in enumerate(wanted))
        image = torch.fft.irfft2(
            (pull + penalty * torch.fft.rfft2(divergence)) * inverse, image.shape
        )
    return image, dual
