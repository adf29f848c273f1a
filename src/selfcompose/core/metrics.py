"""Norms of batches of fields, shaped (sample, channel, *grid), real or complex."""

from collections.abc import Callable

import torch
from torch import Tensor

_BANDED_H1_CUTOFF = 20
"""The wavenumber from which the authors' published code gives a mode no extra weight."""


def l2_norm(fields: Tensor) -> Tensor:
    """The root mean square of each sample."""
    flat = fields.flatten(1)
    return torch.linalg.vector_norm(flat, dim=1) / flat.shape[1] ** 0.5


def h1_norm(fields: Tensor) -> Tensor:
    """The H1 norm by finite differences, on square cells and a longest side of length one."""
    cells = max(fields.shape[2:]) - 1
    slopes = [cells * l2_norm(fields.diff(dim=axis)) for axis in range(2, fields.ndim)]
    return torch.stack([l2_norm(fields), *slopes]).norm(dim=0)


def banded_h1_norm(fields: Tensor) -> Tensor:
    """The "H1" of the paper's Table 1, which counts wavenumbers below 20 only."""
    axes = range(2, fields.ndim)
    weight = torch.ones(fields.shape[2:], device=fields.device)
    for axis in axes:
        size = fields.shape[axis]
        index = torch.arange(size, device=fields.device)
        wavenumber = torch.minimum(index, size - index)
        wavenumber = wavenumber * (wavenumber < _BANDED_H1_CUTOFF)
        weight = weight + wavenumber.square().view(-1, *[1] * (fields.ndim - 1 - axis))
    return l2_norm(torch.fft.fftn(fields, dim=tuple(axes), norm="ortho") * weight.sqrt())


def relative_errors(
    fields: Tensor, truth: Tensor, norm: Callable[[Tensor], Tensor] = l2_norm
) -> Tensor:
    """Each sample's error, relative to the norm of its truth."""
    return norm(fields - truth) / norm(truth)
