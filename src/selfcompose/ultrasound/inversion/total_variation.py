"""Minimise a quadratic that is diagonal in Fourier space, plus the image's total variation.

Total variation (Rudin, Osher and Fatemi, 1992) removes noise and keeps edges. The method is ADMM,
known for this problem as split Bregman (Goldstein and Osher, 2009).
"""

from math import pi

import torch
from torch import Tensor

_ITERATIONS = 30
"""Set by trial. Few are needed, since each call starts from the last call's result."""


def differences(image: Tensor) -> Tensor:
    """∇m, of shape (2, row, column)."""
    return torch.stack([image.roll(-1, axis) - image for axis in (0, 1)])


def minimise(
    curvature: Tensor,
    linear: Tensor,
    weight: float,
    image: Tensor,
    dual: Tensor,
    typical: float,
    shares: Tensor | float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Minimise ½ m·Cm - b·m + weight Σ shares |∇m| over the periodic image m.

    Args:
        curvature: C, as a multiplier of the image's real FFT.
        linear: The real FFT of b.
        weight: Of the total variation; 0 turns it off.
        image: Where to start, of shape (row, column).
        dual: The scaled dual variable of ∇m to start from, of shape (2, row, column).
        typical: A usual difference between neighbouring points. It sets ADMM's penalty, and so how
            fast the iteration converges, but not what it converges to.
        shares: Of the weight, at each point.

    Returns:
        The new image, and the new dual variable.
    """
    if not weight:
        return torch.fft.irfft2(linear / curvature, image.shape), dual
    rows, columns = torch.fft.fftfreq(len(image)), torch.fft.rfftfreq(image.shape[1])
    laplacian = 4 * ((pi * rows).sin()[:, None] ** 2 + (pi * columns).sin() ** 2)
    penalty = weight / typical
    inverse = 1 / (curvature + penalty * laplacian)
    for _ in range(_ITERATIONS):
        shifted = differences(image) + dual
        # The new dual is `shifted` projected onto a disc, and the shrunken gradient is the rest.
        dual = shifted / (torch.hypot(*shifted) / (typical * shares)).clamp(min=1)
        # The image's gradient is drawn towards the shrunken gradient less the dual.
        target = shifted - 2 * dual
        adjoint = sum(part.roll(1, axis) - part for axis, part in enumerate(target))
        spectrum = (linear + penalty * torch.fft.rfft2(adjoint)) * inverse
        image = torch.fft.irfft2(spectrum, image.shape)
    return image, dual
